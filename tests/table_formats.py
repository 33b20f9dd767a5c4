"""Writes one table in each format and codec that is read."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from functools import partial

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

CODECS = {
    ".gz": partial(gzip.compress, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": partial(pa.compress, codec="zstd", asbytes=True),
}


def as_csv(records, delimiter=",", encoding="utf-8"):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode(encoding)


def as_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def as_json_array(records, indent=1):
    return json.dumps(records, indent=indent, ensure_ascii=False).encode()


def _table(records):
    return records if isinstance(records, pa.Table) else pa.Table.from_pylist(records)


def as_parquet(records, **options):
    sink = io.BytesIO()
    pq.write_table(_table(records), sink, **options)
    return sink.getvalue()


def as_arrow(records, new_writer=pa.ipc.new_file, compression=None, rows=10):
    sink = io.BytesIO()
    table = _table(records)
    with new_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=rows)
    return sink.getvalue()


def as_xlsx(records, edit=lambda workbook: None):
    """It holds no date, so the same records give the same bytes."""
    workbook = openpyxl.Workbook()
    workbook.active.append(list(records[0]))
    for record in records:
        workbook.active.append(list(record.values()))
    edit(workbook)
    dated = io.BytesIO()
    workbook.save(dated)
    parts = parts_of(dated.getvalue())
    del parts["docProps/core.xml"]
    return as_zip(parts)


def parts_of(zipped):
    with zipfile.ZipFile(io.BytesIO(zipped)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def as_zip(parts):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return sink.getvalue()


FORMATS = {
    ".csv": as_csv,
    ".jsonl": as_json_lines,
    ".json": as_json_array,
    ".parquet": as_parquet,
    ".arrow": partial(as_arrow, new_writer=pa.ipc.new_stream),
    ".feather": partial(as_arrow, compression="lz4"),
    ".ipc": as_arrow,
    ".xlsx": as_xlsx,
}


def in_format(records, ending):
    """The bytes of a file whose name ends so, such as `.parquet` or `.csv.gz`."""
    plain, _, codec = ending.rpartition(".")
    if f".{codec}" in CODECS:
        return CODECS[f".{codec}"](FORMATS[plain](records))
    return FORMATS[ending](records)
