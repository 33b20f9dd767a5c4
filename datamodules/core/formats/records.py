"""Files of records with named fields: JSON lines and Parquet."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from datamodules.core.console import progress
from datamodules.core.errors import DataError, bad_line
from datamodules.core.sources.files import RawFile, read_blocks, reading


def file_kind(file: RawFile) -> str:
    """`json`, `parquet` or `plain`, by the file's name."""
    name = file.name.lower().removesuffix(".gz")
    if name.endswith((".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz")):
        raise DataError(f"{file} is packed in a way that is not read. Unpack it, or use gzip.")
    if name.endswith((".xlsx", ".xls", ".ods")):
        raise DataError(f"{file} is a spreadsheet. Save it as CSV in UTF-8.")
    if name.endswith((".jsonl", ".ndjson", ".json")):
        return "json"
    return "parquet" if name.endswith(".parquet") else "plain"


def json_records(file: RawFile, size: int | None = None) -> Iterator[dict[int, dict[str, Any]]]:
    """Blocks of records, by their line numbers."""
    for block in read_blocks(file, size):
        records = {}
        for number, line in enumerate(block.decode().split("\n"), block.first_line):
            if not line.strip():
                continue
            try:
                records[number] = record = json.loads(line)
                if not isinstance(record, dict):
                    raise ValueError("it is not an object")
                if "\\ud" in line or "\\uD" in line:
                    json.dumps(record, ensure_ascii=False).encode()  # half a surrogate pair is not text
            except (ValueError, RecursionError) as error:
                raise bad_line(file, number, f"this is not one JSON record a line: {error}.") from None
        if records:
            yield records


def parquet_batches(file: RawFile, rows: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Batches, each with the number of its first row."""
    with file.open() as stream, reading(file, pa.ArrowException):
        first, table = (
            1,
            pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True),
        )
        with progress(file.name, table.metadata.num_rows, unit="row") as bar:
            for batch in table.iter_batches(rows):
                yield first, batch
                first += len(batch)
                bar.update(len(batch))
