"""Turns tables into a store. Each split has `tokens`, and may have `types`, `labels` and `features`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow.compute as pc

from datamodules.core.errors import DataError
from datamodules.core.sampling.randomness import derive_key, random_bits
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.paths import Files
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import StoreWriter
from datamodules.core.text.huggingface import HuggingFaceTokenizer
from datamodules.core.text.tokenizers import Pieces, Tokenizer, make_tokenizer
from datamodules.core.threads import cores, map_ahead
from datamodules.table.margins import refuse_units_and_totals
from datamodules.table.reader import Cells, Reader, Transform
from datamodules.table.values import Classes, is_fractional, read_numbers

Splits = dict[str, list[Cells]]


@dataclass(frozen=True)
class StoreOptions:
    """The options that shape the store."""

    text: list[str]
    label: str | None
    task: str | None
    numeric: list[str]
    columns: Sequence[str] | None
    quoted: bool | None
    tokenizer: str
    max_length: int
    min_count: int
    val_share: float
    split_seed: int


def prepare(writer: StoreWriter, files: Files, options: StoreOptions, transform: Transform | None) -> None:
    splits, label = _read(writer, files, options, transform), options.label
    task = label and (
        options.task or ("regression" if is_fractional(splits["train"], label) else "classification")
    )
    classes = Classes(splits["train"], label) if label and task == "classification" else None

    def labels(blocks: list[Cells]) -> np.ndarray:
        return np.concatenate([classes.encode(c) if classes else read_numbers(c, str(label)) for c in blocks])

    if "val" not in splits:
        strata = labels(splits["train"]) if label else np.zeros(sum(len(c.lines) for c in splits["train"]))
        held = _hold_out(strata, classes is not None, options, files["train"][0])
        splits |= {"val": _where(splits["train"], held), "train": _where(splits["train"], ~held)}
        writer.count("training rows held out for validation", held.sum())

    sizes: dict[str, Any] = {"task": task, "classes": classes.names if classes else []}
    if classes:
        writer.append_strings("vocabulary.classes", classes.names)
        writer.count("labels read as another spelling of the same class", classes.respelt)
    for split, blocks in splits.items():
        arrays = {}
        if label and (split in ("train", "val") or (split == "test" and _has_labels(blocks, label))):
            arrays["labels"] = labels(blocks)
        if options.numeric:
            columns = [
                np.stack([read_numbers(cells, name) for name in options.numeric], 1) for cells in blocks
            ]
            arrays["features"] = np.concatenate(columns)
        for name, array in arrays.items():
            writer.append(f"{split}.{name}", array)
            if split == "train" and array.dtype.kind == "f":  # what a model needs to standardise them
                spread = array.std(0, dtype=np.float64)
                sizes[name] = {
                    "mean": array.mean(0, np.float64).tolist(),
                    "std": np.where(spread, spread, 1).tolist(),
                }
    writer.meta["sizes"] = sizes | {"vocabulary": _write_tokens(writer, splits, options)}


def _read(writer: StoreWriter, files: Files, options: StoreOptions, transform: Transform | None) -> Splits:
    splits: Splits = {}
    label = [options.label] if options.label else []
    for split, sources in files.items():
        needed = label if split in ("train", "val") else []
        required, optional = [*options.text, *options.numeric, *needed], label if split == "test" else []
        reader = Reader(required, optional, options.columns, options.quoted, transform, writer.count)
        splits[split] = []
        for file in sources:
            if not (blocks := list(reader.read(file))):
                raise DataError(f"{file} has no rows.")
            if options.label and all(options.label in cells.columns for cells in blocks):
                refuse_units_and_totals(blocks, options.text[0], options.label)
            splits[split] += blocks
    return splits


def _has_labels(blocks: Sequence[Cells], label: str) -> bool:
    """A test split has labels in all rows, or in none."""
    filled = [label in c.columns and pc.any(pc.not_equal(c.columns[label], "")).as_py() for c in blocks]
    if any(filled) and not all(filled):
        raise blocks[filled.index(False)].error(0, f"there is no {label!r}, though other test rows have one.")
    return all(filled)


def _hold_out(strata: np.ndarray, classes: bool, options: StoreOptions, file: RawFile) -> np.ndarray:
    """Take rows at even steps along the labels, and at random among equal ones. Each class keeps a row."""
    order = np.lexsort((random_bits(derive_key("split", options.split_seed), np.arange(len(strata))), strata))
    turn = derive_key("turn", options.split_seed) / 2**64
    chosen = np.diff(np.floor(np.arange(len(strata) + 1) * options.val_share + turn)) > 0
    if classes:
        firsts = np.flatnonzero(np.diff(strata[order], prepend=-1))
        chosen[firsts[np.logical_and.reduceat(chosen, firsts)]] = False
    if chosen.all() or not chosen.any():
        raise DataError(
            f"{file}: a share of {options.val_share} cannot be held out of these {len(strata)} rows. Give a "
            "validation file or another val_share. With mostly unique labels, try task='regression'."
        )
    return chosen[np.argsort(order)]


def _where(blocks: Sequence[Cells], keep: np.ndarray) -> list[Cells]:
    masks = np.split(keep, list(accumulate(len(cells.lines) for cells in blocks))[:-1])
    return [cells.where(mask) for cells, mask in zip(blocks, masks, strict=True) if mask.any()]


def _write_tokens(writer: StoreWriter, splits: Splits, options: StoreOptions) -> int:
    tokenizer = make_tokenizer(options.tokenizer, options.min_count)

    def split_texts(cells: Cells) -> list[Pieces]:
        return [tokenizer.split(cells.columns[name]) for name in options.text]

    for split in ["train", *(split for split in splits if split != "train")]:
        if isinstance(tokenizer, HuggingFaceTokenizer):
            texts = ([cells.columns[name] for name in options.text] for cells in splits[split])
            encoded = (part for columns in texts for part in tokenizer.truncated(columns, options.max_length))
        else:
            pieces = list(map_ahead(split_texts, splits[split], cores(), cores()))
            if split == "train":
                tokenizer.fit(column for block in pieces for column in block)
            encoded = (_joined(tokenizer, block, options.max_length) for block in pieces)
        for tokens, types, cut in encoded:
            writer.append_ragged(f"{split}.tokens", tokens)
            if types is not None:
                writer.append(f"{split}.types", types)
            writer.count(f"{split} rows cut to max_length", cut)
            writer.count(
                f"{split} tokens outside the vocabulary", np.count_nonzero(tokens.values == tokenizer.unknown)
            )
        empty = sum(np.count_nonzero(pc.equal(c.columns[options.text[0]], "")) for c in splits[split])
        writer.count(f"{split} rows with an empty text, which are kept", empty)
    writer.append_strings("vocabulary.tokens", tokenizer.symbols)
    writer.meta["pad"] = tokenizer.pad
    return len(tokenizer.symbols)


def _joined(
    tokenizer: Tokenizer, columns: Sequence[Pieces], limit: int
) -> tuple[Ragged, np.ndarray | None, int]:
    """One or two texts a row as one run of words, and which text each is from. The longer is cut first."""
    first, second = tokenizer.encode(columns[0]), tokenizer.encode(columns[-1])
    lengths = np.stack([first.lengths, second.lengths * (len(columns) > 1)], 1)
    kept = np.minimum(lengths, np.maximum(limit - lengths[:, ::-1], [(limit + 1) // 2, limit // 2]))
    starts = np.stack([first.offsets[:-1], second.offsets[:-1] + len(first.values)], 1)
    places = Ragged.ranges(starts.ravel(), kept.ravel())
    tokens = Ragged(np.concatenate([first.values, second.values])[places.values], places.offsets[::2])
    types = (places.values >= len(first.values)).astype(np.uint8) if len(columns) > 1 else None
    return tokens, types, int(np.count_nonzero(lengths.sum(1) > limit))
