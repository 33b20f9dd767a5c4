"""Parquet and Arrow files, read as Arrow tables of bounded size."""

import io
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from datamodules.core.console import progress
from datamodules.core.formats.arrow_sizes import (
    ARROW_MAGIC,
    arrow_sizes,
    decoded_size,
    open_parquet,
    parquet_sizes,
)
from datamodules.core.sources.archives import require_ratio
from datamodules.core.sources.files import RawFile, reading

Choose = Callable[[list[str]], Sequence[str]]
"""From the names of a file's columns to those that are wanted."""

_BATCH_BYTES = 1 << 27
_DAMAGE = (pa.ArrowException, UnicodeError, struct.error, OverflowError)


@contextmanager
def seekable(file: RawFile) -> Iterator[tuple[IO[bytes], int]]:
    """The file's bytes, and the packed size that its limit goes by. A packed file is unpacked to the disk."""
    with file.open() as stream:
        if stream.seekable() and not file.member:
            size = stream.seek(0, io.SEEK_END)
            stream.seek(0)
            yield stream, size
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            size = copy.tell()
            copy.seek(0)
            yield copy, min(size, file.packed_size or size)


def parquet_tables(file: RawFile, rows: int, choose: Choose) -> Iterator[pa.Table]:
    with seekable(file) as (stream, packed_size), reading(file, *_DAMAGE):
        metadata = pq.read_metadata(stream)
        wanted = list(choose(metadata.schema.to_arrow_schema().names))
        size = _total(file, parquet_sizes(stream, metadata, wanted), packed_size)
        if size > _BATCH_BYTES:  # long rows come fewer at a time
            rows = min(rows, max(metadata.num_rows * _BATCH_BYTES // size, 1))
        batches = open_parquet(stream, metadata).iter_batches(rows, columns=wanted)
        with progress(file.name, metadata.num_rows, unit="row") as bar:
            for table in _within_limit(file, batches, packed_size):
                for column in table.columns:
                    if not all(map(_is_ascii, column.chunks)):
                        column.validate(full=True)  # Parquet does not check that its texts are UTF-8
                yield table
                bar.update(len(table))


def arrow_tables(file: RawFile, rows: int, choose: Choose) -> Iterator[pa.Table]:
    """Of an Arrow file or stream. Feather and the files of `datasets` are those."""
    with seekable(file) as (stream, packed_size), reading(file, *_DAMAGE):
        has_footer = stream.read(len(ARROW_MAGIC)) == ARROW_MAGIC
        _total(file, arrow_sizes(stream, has_footer), packed_size)
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if has_footer else pa.ipc.open_stream(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader
        wanted = list(choose(reader.schema.names))
        checked = (_validated(batch.select(wanted)) for batch in batches)
        for table in _within_limit(file, checked, packed_size):
            for start in range(0, len(table), rows):
                yield table.slice(start, rows)


def _total(file: RawFile, sizes: Iterable[int], packed_size: int) -> int:
    """Their sum. The file is refused as soon as that passes the limit."""
    total = 0
    for size in sizes:
        total += size
        require_ratio(file, total, packed_size)
    return total


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """An Arrow file's buffers are used as they are, so damaged offsets would point anywhere."""
    batch.validate(full=True)
    return batch


def _within_limit(file: RawFile, batches: Iterable[pa.RecordBatch], packed_size: int) -> Iterator[pa.Table]:
    """The batches with their dictionaries decoded, for as long as they stay within the limit of size."""
    total = 0
    for batch in batches:
        total += sum(map(decoded_size, batch.columns))
        require_ratio(file, total, packed_size)
        yield pa.table(list(map(_decoded, batch.columns)), names=batch.schema.names)


def _decoded(column: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(column.type):
        return column
    values = column.dictionary
    if pa.types.is_string_view(values.type):  # as Polars writes categories. Arrow cannot take from views
        values = values.cast(pa.large_string())
    return values.take(column.indices)


def _is_ascii(column: pa.Array) -> bool:
    """Far quicker than validating each of many short texts."""
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return is_text and np.frombuffer(column.buffers()[2] or b"", np.uint8).max(initial=0) < 128
