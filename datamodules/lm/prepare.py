"""Learns the vocabulary from the training tokens, and writes each split's ids.

A split's store has `tokens`, and `ends`: the place after each document's last token.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from datamodules.core.errors import DataError, quote
from datamodules.core.prepare.steps import Step
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.vocabulary import Vocabulary, id_dtype
from datamodules.lm.excerpts import Excerpt, PartRuns
from datamodules.lm.parts import TokenisedFiles, end_id


def fit_vocabulary(
    training: Excerpt, file: RawFile | None, min_count: int, max_size: int | None, step: Step
) -> Vocabulary:
    """The tokeniser's own, or else that of `file`, or else a learnt one."""
    tokenizer = step.tokenizer
    fixed = tokenizer.fixed_vocabulary
    if fixed:  # with no start symbol, as that would never be scored
        return Vocabulary(fixed.symbols, {"end": end_id(tokenizer), "unknown": fixed.unknown})
    if file:
        return Vocabulary.read(file, tokenizer.special)
    counts = step.workers.map("counting", _counts, training.by_part())
    return tokenizer.fit(counts, min_count, max_size)


def _counts(runs: PartRuns) -> tuple[pa.Array, np.ndarray]:
    distinct = runs.part.string_array("distinct")
    return distinct, np.bincount(runs.codes(), minlength=len(distinct))


def write_split(excerpt: Excerpt, fitted: Store, writer: StoreWriter, step: Step) -> None:
    encode = partial(_encode, fitted=fitted)
    for tokens, unknown_count in step.workers.map(f"writing {step.split}", encode, excerpt.by_part()):
        writer.append("tokens", tokens)
        writer.count(f"{step.split} tokens outside the vocabulary", unknown_count)
    for ends in excerpt.document_ends():
        writer.append("ends", ends)
    writer.meta["drops_last_separator"] = excerpt.files.drops_last_separator
    if step.split == "predict":
        _write_input_rows(excerpt.files, writer)


def _encode(runs: PartRuns, fitted: Store) -> tuple[np.ndarray, int]:
    """The ids, and how many tokens were outside the vocabulary."""
    codes = runs.codes()
    if "distinct" not in runs.part:
        return codes, 0
    vocabulary = Vocabulary.load(fitted)
    distinct = runs.part.string_array("distinct")
    ids = vocabulary.find(distinct)
    is_unknown = ids < 0
    unknown_count = int(np.count_nonzero(is_unknown.take(codes))) if is_unknown.any() else 0
    if unknown_count and vocabulary.unknown is None:
        symbol = distinct[codes[is_unknown.take(codes).argmax()]]
        raise DataError(
            f"The held-out text has {quote(symbol)}, which the training text's alphabet lacks. "
            "To read it as unknown, train with closed_alphabet=False."
        )
    ids = np.where(is_unknown, vocabulary.unknown or 0, ids).astype(id_dtype(vocabulary.size))
    return ids.take(codes), unknown_count


def _write_input_rows(files: TokenisedFiles, writer: StoreWriter) -> None:
    """For each stored document, its number in the input. That counts the documents with no token too."""
    ends = np.concatenate([files.document_ends(part) for part in range(len(files.parts))])
    writer.append("input_row", np.flatnonzero(np.diff(ends, prepend=0)))
    writer.meta["input_rows"] = len(ends)
