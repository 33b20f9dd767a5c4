"""The first pass: each chunk of a raw file becomes a part, a small store that a crash does not lose.

A part has `labels`, `counts` [rows, 13], and `values` and `present` [26, rows].
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.formats.blocks import Cells
from datamodules.core.formats.delimited import split_rows, whole_records
from datamodules.core.formats.layout import SAMPLE_ROWS, Layout, find_layout
from datamodules.core.formats.lines import Block
from datamodules.core.formats.reader import format_of
from datamodules.core.prepare.chunks import Chunk, cut_into_chunks
from datamodules.core.prepare.parts import Part, count_rows, rows_of
from datamodules.core.prepare.steps import Step
from datamodules.core.sources.files import MissingMember
from datamodules.core.storage.store import StoreWriter
from datamodules.core.threads import cores
from datamodules.criteo.columns import CriteoColumns
from datamodules.criteo.days import day_of
from datamodules.criteo.reader import Parsed, parse_cells, parse_rows, typed_blocks
from datamodules.criteo.schema import CATEGORICAL, split_by_time

_ROW_BYTES = 256
"""About the size of a row as text."""


@dataclass(frozen=True)
class Log:
    """Parsed rows, in the order of time."""

    parts: list[Part]
    is_labelled: bool
    last_source: Any = None
    rows_before_last_day: int = 0

    def __len__(self) -> int:
        return count_rows(self.parts)

    def split_by_time(self, held_out: Sequence[str]) -> dict[str, "Log"]:
        ranges = split_by_time(len(self), held_out, self.rows_before_last_day or None)
        if not all(ranges.values()):
            raise DataError(
                f"{self.last_source} has too few rows to split into training, validation and test."
            )
        return {split: replace(self, parts=rows_of(self.parts, rows)) for split, rows in ranges.items()}


@dataclass(frozen=True)
class _Job:
    source_number: int
    chunk: Chunk
    columns: CriteoColumns
    layout: Layout | None
    """Only for a text file."""
    threads: int


def _layout_of(source: Any, columns: CriteoColumns) -> Layout | None:
    return find_layout(source, columns) if format_of(source) in ("delimited", "text") else None


def has_labels(source: Any, columns: CriteoColumns) -> bool:
    """This reads only the first rows."""
    layout = _layout_of(source, columns)
    if layout:
        return "label" in layout.header.places
    first_block = next(typed_blocks(source, columns, SAMPLE_ROWS), None)
    return first_block is not None and "label" in first_block.columns


def read_log(sources: Sequence[Any], columns: CriteoColumns, step: Step) -> Log:
    try:
        jobs = _jobs(sources, columns, step)
    except MissingMember:
        if step.split != "test":
            raise
        return Log([], is_labelled=False)  # a tar need not have a test file
    parts: list[list[Part]] = [[] for _ in sources]
    for job, found in zip(jobs, step.workers.map("parsing", _run, jobs), strict=True):
        parts[job.source_number] += found

    rows_of_day: dict[int | None, int] = {}
    for source, own in zip(sources, parts, strict=True):
        day = day_of(source)
        rows_of_day[day] = rows_of_day.get(day, 0) + count_rows(own)
    for source in sources:
        if not rows_of_day[day_of(source)]:
            raise DataError(f"{source} has no rows.")
    rows_before_last_day = 0 if None in rows_of_day else sum(list(rows_of_day.values())[:-1])
    all_parts = [part for own in parts for part in own]
    return Log(
        all_parts, _is_labelled(dict(zip(sources, parts, strict=True))), sources[-1], rows_before_last_day
    )


def _is_labelled(parts: Mapping[Any, Sequence[Part]]) -> bool:
    examples = {own[0].store.meta["is_labelled"]: source for source, own in parts.items() if own}
    if len(examples) > 1:
        raise DataError(
            f"{examples[True]} has labels, and {examples[False]} has none. Name that with predict."
        )
    return True in examples


def _jobs(sources: Sequence[Any], columns: CriteoColumns, step: Step) -> list[_Job]:
    scratch = step.scratch.below(columns.labels, columns.delimiter)
    threads = max(1, cores() // len(sources))
    jobs = []
    for number, source in enumerate(sources):
        layout = _layout_of(source, columns)
        for chunk in cut_into_chunks(source, scratch, whole=layout is None):
            jobs.append(_Job(number, chunk, columns, layout, threads if chunk.stop is None else 1))
    return jobs


def _run(job: _Job) -> list[Part]:
    layout = job.layout
    if layout is None:

        def write_cells(writer: StoreWriter, cells: Cells) -> None:
            _write(writer, [parse_cells(cells)], is_labelled="label" in cells.columns)

        blocks = typed_blocks(job.chunk.file, job.columns, rows=job.chunk.part_bytes // _ROW_BYTES)
        return job.chunk.write_parts(blocks, write_cells, job.threads)

    def write_lines(writer: StoreWriter, blocks: Iterable[Block]) -> None:
        parsed = [parse_rows(split_rows(block, layout)) for block in whole_records(iter(blocks), layout)]
        _write(writer, parsed, is_labelled="label" in layout.header.places)

    return job.chunk.write_text_parts(write_lines, job.threads, layout.header.first_line)


def _write(writer: StoreWriter, blocks: Sequence[Parsed], is_labelled: bool) -> None:
    rows = sum(len(block.labels) for block in blocks)
    writer.meta |= {"rows": rows, "is_labelled": is_labelled}
    if not rows:
        return
    writer.append("labels", np.concatenate([block.labels for block in blocks]))
    writer.append("counts", np.concatenate([block.counts for block in blocks]))
    for name, dtype in (("values", np.uint32), ("present", np.bool_)):
        by_column = np.empty((len(CATEGORICAL), rows), dtype)
        np.concatenate([getattr(block, name).T for block in blocks], axis=1, out=by_column)
        writer.append(name, by_column)
