"""Parquet and Arrow files, read as Arrow tables of bounded size."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from datamodules.core.console import progress
from datamodules.core.sources.archives import require_ratio
from datamodules.core.sources.files import RawFile, reading

Choose = Callable[[list[str]], Sequence[str]]
"""From the names of a file's columns to those that are wanted."""

_LARGEST_UNMEASURED_BATCH = 1 << 28


@contextmanager
def seekable(file: RawFile) -> Iterator[IO[bytes]]:
    with file.open() as stream:
        yield stream if stream.seekable() else io.BytesIO(stream.read())


def parquet_tables(file: RawFile, rows: int, choose: Choose) -> Iterator[pa.Table]:
    with seekable(file) as stream, reading(file, pa.ArrowException, UnicodeError):
        metadata = pq.read_metadata(stream)
        wanted = list(choose(metadata.schema.to_arrow_schema().names))
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
        require_ratio(file, sum(chunk.total_uncompressed_size for chunk in chunks), file.packed_size)
        parquet = pq.ParquetFile(
            stream,
            metadata=metadata,
            read_dictionary=sorted({chunk.path_in_schema for chunk in chunks if _may_swell(chunk, rows)}),
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        with progress(file.name, metadata.num_rows, unit="row") as bar:
            for table in _within_limit(file, parquet.iter_batches(rows, columns=wanted)):
                yield table
                bar.update(len(table))


def _may_swell(chunk: pq.ColumnChunkMetaData, rows: int) -> bool:
    """Whether a column of texts could be a few long ones, many times over. It is then measured first."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.has_dictionary_page or "." in chunk.path_in_schema:
        return False
    dictionary_bytes = chunk.data_page_offset - chunk.dictionary_page_offset
    is_mostly_dictionary = 2 * dictionary_bytes > chunk.total_compressed_size
    largest_batch = chunk.total_uncompressed_size * min(rows, chunk.num_values)
    is_very_compressed = chunk.total_uncompressed_size > 8 * chunk.total_compressed_size
    is_repetitive = chunk.total_uncompressed_size < 1000 * chunk.num_values
    return largest_batch > _LARGEST_UNMEASURED_BATCH and (
        is_very_compressed or (is_mostly_dictionary and is_repetitive)
    )


def arrow_tables(file: RawFile, rows: int, choose: Choose) -> Iterator[pa.Table]:
    """Of an Arrow file or stream. Feather and the files of `datasets` are those."""
    with seekable(file) as stream, reading(file, pa.ArrowException, UnicodeError):
        has_footer = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if has_footer else pa.ipc.open_stream(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader
        wanted = list(choose(reader.schema.names))
        for table in _within_limit(file, (_validated(batch.select(wanted)) for batch in batches)):
            for start in range(0, len(table), rows):
                yield table.slice(start, rows)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """An Arrow file's buffers are used as they are, so damaged offsets would point anywhere."""
    batch.validate(full=True)
    return batch


def _within_limit(file: RawFile, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The batches with their dictionaries decoded, for as long as they stay within the limit of size."""
    packed_size = file.packed_size
    total = 0
    for batch in batches:
        total += sum(map(_decoded_size, batch.columns))
        require_ratio(file, total, packed_size)
        columns = [
            column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            for column in batch.columns
        ]
        table = pa.table(columns, names=batch.schema.names)
        table.validate(full=True)  # Parquet does not check that its texts are UTF-8
        yield table


def _decoded_size(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return column.nbytes
    lengths = pc.binary_length(column.dictionary).take(column.indices)
    return pc.sum(lengths, min_count=0).as_py()
