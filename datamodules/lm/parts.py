"""Splits a split's text into parts, once and in parallel. Finished parts outlive a crash.

A part has `codes`, which index its `distinct` strings unless the tokeniser's vocabulary is fixed, and `ends`,
the place after each document's last code. Each row of `blocks` is a file's number, and how many codes and
documents one block of that file gave.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa

from datamodules.core.errors import DataError
from datamodules.core.prepare.chunks import grouped
from datamodules.core.prepare.parts import Scratch, write_parts
from datamodules.core.prepare.steps import Step
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.tokenizers import Tokenizer
from datamodules.core.text.vocabulary import id_dtype
from datamodules.core.threads import cores
from datamodules.lm.reader import DOCUMENT_END, GOES_ON, Reader, Segments

PART_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True)
class TokenisedFiles:
    """The parts of some files. A place counts tokens from the start of the first."""

    sources: Sequence[Any]
    parts: Sequence[Store]
    part_bounds: np.ndarray
    """[parts + 1]"""
    file_bounds: np.ndarray
    """[sources + 1]"""
    file_documents: np.ndarray
    """[sources], how many documents each has."""
    eos: bool
    """Whether the end symbol follows each document."""
    drops_last_separator: bool
    """Whole files get the end symbol between them. That after the last is in its part, but has no place."""

    @property
    def size(self) -> int:
        return int(self.file_bounds[-1])

    def document_ends(self, part: int) -> np.ndarray:
        """The places at which a part's documents end. That of a document with no token repeats the last."""
        return np.minimum(self.parts[part].array("ends") + self.part_bounds[part], self.size)


class _Job(NamedTuple):
    sources: list[Any]
    scratch: Scratch
    part_bytes: int
    threads: int


def tokenise(sources: Sequence[Any], reader: Reader, eos: bool, step: Step) -> TokenisedFiles:
    jobs = _jobs(sources, reader, step.scratch.below(reader.key(), eos, PART_BYTES))
    run = partial(_run, reader=reader, eos=eos)
    parts = []
    file_sizes = np.zeros(len(sources), np.int64)
    file_documents = np.zeros(len(sources), np.int64)
    files_before = 0
    for (job_parts, report), job in zip(step.workers.map("tokenising", run, jobs), jobs, strict=True):
        for part in job_parts:
            numbers, sizes, documents = part.array("blocks").T
            np.add.at(file_sizes, files_before + numbers, sizes)
            np.add.at(file_documents, files_before + numbers, documents)
        for what, number in report.items():
            step.count(what, number)
        parts += job_parts
        files_before += len(job.sources)

    drops_last_separator = bool(eos and parts and parts[-1].meta["ends_whole_file"])
    size = int(file_sizes.sum()) - drops_last_separator
    has_text = any(part.meta["has_text"] for part in parts)
    if not size or not (has_text or reader.column.keeps_every_row):
        raise DataError(f"The {step.split} split is empty: {sources[0]} has no text.")
    if eos and file_documents.sum() > drops_last_separator:
        _require_end_token(reader.tokenizer)
    return TokenisedFiles(
        sources=sources,
        parts=parts,
        part_bounds=np.cumsum([0, *(part.meta["codes"] for part in parts)]),
        file_bounds=np.minimum(np.append(0, np.cumsum(file_sizes)), size),
        file_documents=file_documents,
        eos=eos,
        drops_last_separator=drops_last_separator,
    )


def end_id(tokenizer: Tokenizer) -> int:
    """Of a fixed vocabulary. If it has no end token, its start token comes before the text's first."""
    assert tokenizer.fixed_vocabulary
    special = tokenizer.fixed_vocabulary.special
    end = special["end"]
    return (special["start"] or 0) if end is None else end


def _require_end_token(tokenizer: Tokenizer) -> None:
    if tokenizer.fixed_vocabulary and tokenizer.fixed_vocabulary.special["end"] is None:
        raise DataError(
            "The tokeniser has no end or separator token to put after each document. "
            "Give it an eos_token, or set eos=False."
        )


def _jobs(sources: Sequence[Any], reader: Reader, scratch: Scratch) -> list[_Job]:
    """Small files share a job, and a large one has its own, with as many threads as there are spare cores."""
    is_one_text = reader.is_one_text(sources)
    groups = [list(sources)] if is_one_text else list(grouped(sources, _size_of, PART_BYTES))
    threads = max(1, cores() // len(groups))
    return [
        _Job(group, scratch.below([_version_of(source) for source in group]), PART_BYTES, threads)
        for group in groups
    ]


def _size_of(source: Any) -> int:
    return source.packed_size if isinstance(source, RawFile) else PART_BYTES


def _version_of(source: Any) -> Any:
    """Where nothing would show an edit, as for data in memory, no earlier run's parts are used."""
    if isinstance(source, RawFile) and (isinstance(source.path, Path) or source.path.version):
        return [str(source), source.stamp(), source.encoding]
    return uuid4().hex


def _run(job: _Job, reader: Reader, eos: bool) -> tuple[list[Store], Counter[str]]:
    """The parts, and what the reader has to report."""
    report: Counter[str] = Counter()
    segments = reader.segments(job.sources, count=lambda what, number: report.update({what: number}))
    groups = grouped(segments, lambda block: block.texts.nbytes, job.part_bytes)
    write = partial(_write_part, tokenizer=reader.tokenizer, eos=eos)
    return [part.store for part in write_parts(job.scratch, groups, write, job.threads)], report


def _write_part(writer: StoreWriter, blocks: Sequence[Segments], tokenizer: Tokenizer, eos: bool) -> None:
    distinct, rows = tokenizer.split_blocks([(block.context, block.texts) for block in blocks])
    if tokenizer.fixed_vocabulary:
        marks = [0, end_id(tokenizer)]
    else:
        marks = [len(distinct), len(distinct) + 1]
        end = tokenizer.special["end"]
        distinct = pa.concat_arrays([distinct, pa.array([tokenizer.special.get("start", end), end])])
        writer.append_strings("distinct", distinct)

    # Each text may get the start symbol before it and the end symbol after it: [texts, 2].
    ends = np.concatenate([block.ends for block in blocks])
    starts_a_line = np.append(not blocks[0].context, ends[:-1] != GOES_ON)
    is_marked = np.column_stack([starts_a_line & ("start" in tokenizer.special), (ends != GOES_ON) & eos])
    places = np.column_stack([rows.offsets[:-1], rows.offsets[1:]])[is_marked]
    inserted = np.broadcast_to(marks, is_marked.shape)[is_marked]
    codes = np.insert(rows.values.astype(id_dtype(len(distinct))), places, inserted)
    text_stops = rows.offsets[1:] + np.cumsum(is_marked.sum(axis=1))

    last_texts = np.cumsum([len(block.ends) for block in blocks]) - 1
    block_sizes = np.diff(text_stops[last_texts], prepend=0)
    block_documents = [np.count_nonzero(block.ends == DOCUMENT_END) for block in blocks]
    block_sources = [block.source for block in blocks]

    writer.append("codes", codes)
    writer.append("ends", text_stops[ends == DOCUMENT_END])
    writer.append("blocks", np.column_stack([block_sources, block_sizes, block_documents]))
    writer.meta |= {
        "rows": len(ends),
        "codes": len(codes),
        "has_text": len(rows.values) > 0,
        "ends_whole_file": blocks[-1].ends_whole_file,
    }
