"""The first pass: each chunk of a raw file becomes a part, a small store that a crash does not lose.

A part has `labels`, `counts` [rows, 13], and `values` and `present` [26, rows].
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from datamodules.core.formats.delimited import Layout, find_layout, split_rows, whole_records
from datamodules.core.formats.records import file_kind, parquet_batches
from datamodules.core.prepare.chunks import Chunk, cut_into_chunks
from datamodules.core.prepare.jobs import Workers
from datamodules.core.prepare.parts import Part
from datamodules.core.sources.files import Block, RawFile
from datamodules.core.storage.store import StoreWriter
from datamodules.core.threads import cores
from datamodules.criteo.reader import CriteoColumns, Parsed, parse_batch, parse_rows
from datamodules.criteo.schema import CATEGORICAL

_ROW_BYTES = 256
"""About the size of a row as text."""


@dataclass(frozen=True)
class _Job:
    chunk: Chunk
    labelled: bool
    layout: Layout | None
    """None for Parquet."""
    threads: int


def parse_files(
    files: Sequence[RawFile], labelled: bool, scratch: Path, workers: Workers
) -> dict[RawFile, list[Part]]:
    jobs, threads = [], max(1, cores() // max(len(files), 1))
    for file in files:
        parquet = file_kind(file) == "parquet"
        layout = None if parquet else find_layout(file, CriteoColumns(labelled))
        chunks = cut_into_chunks(file, scratch / ("labelled" if labelled else "unlabelled"), whole=parquet)
        jobs += [_Job(chunk, labelled, layout, threads if chunk.stop is None else 1) for chunk in chunks]
    parts: dict[RawFile, list[Part]] = {file: [] for file in files}
    for job, found in zip(jobs, workers.map("parsing", _run, jobs), strict=True):
        parts[job.chunk.file] += found
    return parts


def _run(job: _Job) -> list[Part]:
    chunk, layout = job.chunk, job.layout
    if layout is None:
        batches = parquet_batches(chunk.file, chunk.part_bytes // _ROW_BYTES)
        return chunk.write_parts(
            batches,
            lambda writer, found: _write(writer, [parse_batch(chunk.file, *found, job.labelled)]),
            job.threads,
        )

    def write(writer: StoreWriter, blocks: Iterable[Block]) -> None:
        _write(
            writer, [parse_rows(split_rows(block, layout)) for block in whole_records(iter(blocks), layout)]
        )

    return chunk.write_text_parts(write, job.threads, layout.first_line)


def _write(writer: StoreWriter, blocks: Sequence[Parsed]) -> None:
    writer.meta["rows"] = rows = sum(len(block.labels) for block in blocks)
    if rows:
        writer.append("labels", np.concatenate([block.labels for block in blocks]))
        writer.append("counts", np.concatenate([block.counts for block in blocks]))
        for name, dtype in (("values", np.uint32), ("present", np.bool_)):
            columns = np.empty((len(CATEGORICAL), rows), dtype)
            writer.append(name, np.concatenate([getattr(block, name).T for block in blocks], 1, out=columns))
