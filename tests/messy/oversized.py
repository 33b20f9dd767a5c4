"""Feeds every reader files past the limits, with 1 GB of memory to spare. It prints each refusal."""

import gzip
import resource
import tarfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from datamodules import (
    CriteoDataModule,
    DataError,
    DialogDataModule,
    LanguageModelDataModule,
    MindDataModule,
    TableDataModule,
)
from tests.criteo import files as criteo
from tests.mind import files as mind
from tests.table_formats import CODECS, as_arrow, as_parquet, as_xlsx, as_zip, parts_of

HUGE, MEGABYTE = 4 << 30, 1 << 20


def long_line(path, head, unit):
    """Sparse, so that it takes no disk."""
    with path.open("wb") as file:
        file.write(head + unit.strip() * MEGABYTE)
        file.truncate(HUGE // 8)
    return path


def bomb(path, head, unit):
    path = path.with_name(f"{path.name}.gz")
    path.write_bytes(gzip.compress(head) + gzip.compress(unit * (MEGABYTE // len(unit))) * (HUGE // MEGABYTE))
    return path


def behaviours(make, folder):
    path = mind.write_generated(folder)["root"] / "train" / "behaviors.tsv"
    rows = path.read_bytes()
    path.unlink()
    make(path, rows, b"\n" if make is bomb else b"a")
    return MindDataModule(root=folder)


def clicks(make, folder):
    rows = (criteo.write_generated(folder)["root"] / "train.txt").read_bytes()
    return CriteoDataModule(root=make(folder / "log.txt", rows, b"\n" if make is bomb else b"a"))


def in_a_zip(folder):
    with zipfile.ZipFile(folder / "train.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("dialogues_train.txt", bytes(200 * MEGABYTE))
    return DialogDataModule(root=folder)


def in_a_tar(folder):
    (item := tarfile.TarInfo("train.txt")).size = HUGE
    bomb(folder / "dac.tar", item.tobuf(), b"\n")
    return CriteoDataModule(root=folder)


READERS = {
    "mind": behaviours,
    "criteo": clicks,
    "csv": lambda make, folder: TableDataModule(
        train=make(folder / "a.csv", b"text,label\n" + b"a,b\n" * 9000, b"a,b\n")
    ),
    "text": lambda make, folder: LanguageModelDataModule(train=make(folder / "a.txt", b"", b"a\n")),
    "records": lambda make, folder: LanguageModelDataModule(train=make(folder / "a.jsonl", b"", b"\n")),
    "dialogues": lambda make, folder: DialogDataModule(train=make(folder / "a.txt", b"", b"\n")),
    "chat": lambda make, folder: DialogDataModule(train=make(folder / "a.jsonl", b"", b"\n")),
}

ROWS = 2048
"""So many texts of a megabyte are twice the memory that there is."""


def packed(codec, head, unit):
    return CODECS[codec](head) + CODECS[codec](unit * (MEGABYTE // len(unit))) * ROWS


def one_text_many_times():
    return pa.DictionaryArray.from_arrays(np.zeros(ROWS, np.int32), ["a" * MEGABYTE])


def table_of(texts):
    return pa.table({"text": texts, "label": ["a"] * len(texts)})


def parquet_dictionary(short_rows_first=0):
    numbers = np.repeat(np.int32([0, 1]), [short_rows_first, ROWS * 4])
    texts = pa.DictionaryArray.from_arrays(numbers, ["b", "a" * (MEGABYTE // 4)])
    return as_parquet(table_of(texts), store_schema=False)


def parquet_list_in_one_row():
    lists = pa.ListArray.from_arrays([0] * 2000 + [ROWS], one_text_many_times())
    return as_parquet(pa.table({"text": ["a"] * 2000, "label": lists}), store_schema=False)


def repeated_chunks():
    """It takes a megabyte here."""
    return table_of(pa.chunked_array([pa.array(["a" * MEGABYTE], pa.large_string())] * ROWS))


def arrow_zeros(new_writer):
    """One batch. Its zeros take no memory, as nothing writes to them."""
    offsets = pa.py_buffer(np.arange(ROWS + 1, dtype=np.int64) * MEGABYTE)
    texts = pa.LargeStringArray.from_buffers(ROWS, offsets, pa.py_buffer(np.zeros(ROWS * MEGABYTE, np.uint8)))
    return as_arrow(table_of(texts), new_writer, compression="zstd", rows=ROWS)


def arrow_views():
    one = pa.array(["a" * MEGABYTE], pa.string_view())
    _, view, text = one.buffers()
    texts = pa.Array.from_buffers(one.type, ROWS, [None, pa.py_buffer(view.to_pybytes()[:16] * ROWS), text])
    return as_arrow(table_of(texts), rows=ROWS)


def xlsx_with(rows, shared_text=b"a"):
    parts = parts_of(as_xlsx([{"text": "a", "label": "b"}]))
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet] = parts[sheet].replace(b"</sheetData>", rows + b"</sheetData>")
    parts["xl/sharedStrings.xml"] = b"<sst>" + (b"<si><t>" + shared_text + b"</t></si>") * 4 + b"</sst>"
    return as_zip(parts)


def xlsx_shared_text():
    row = b'<row r="%d"><c r="A%d" t="s"><v>0</v></c></row>'
    return xlsx_with(b"".join(row % (n, n) for n in range(3, ROWS)), shared_text=b"a" * MEGABYTE)


SWELLING = {
    **{
        f"rows.csv{codec}": lambda c=codec: packed(c, b"text,label\n", b"a" * 99 + b",b\n")
        for codec in CODECS
    },
    "array.json.zst": lambda: packed(".zst", b"[", b" "),
    "rows.parquet.zst": lambda: packed(".zst", b"PAR1", b" "),
    "dictionary.parquet": parquet_dictionary,
    "late.parquet": lambda: parquet_dictionary(short_rows_first=5000),
    "list.parquet": parquet_list_in_one_row,
    "pages.parquet": lambda: as_parquet(repeated_chunks(), use_dictionary=False, compression="zstd"),
    "prefixes.parquet": lambda: as_parquet(
        repeated_chunks(), use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY", data_page_size=1 << 24
    ),
    "dictionary.arrow": lambda: as_arrow(table_of(one_text_many_times()), rows=ROWS),
    "views.arrow": arrow_views,
    "file.arrow": lambda: arrow_zeros(pa.ipc.new_file),
    "stream.arrow": lambda: arrow_zeros(pa.ipc.new_stream),
    "spaces.xlsx": lambda: xlsx_with(b" " * (100 * MEGABYTE)),
    "shared.xlsx": xlsx_shared_text,
}
"""Small tables that stand for gigabytes."""
OTHER_TABLES = {
    "far.xlsx": lambda: xlsx_with(b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'),
    "long.json": lambda: b'[{"label": "a", "text": "' + b"a" * (150 * MEGABYTE) + b'"}]',
}

if __name__ == "__main__":
    cases = {
        f"{name}-{make.__name__}": (read, make)
        for name, read in READERS.items()
        for make in (long_line, bomb)
    }
    modules = {}
    for name, (read, *make) in (cases | {"zip-bomb": (in_a_zip,), "tar-bomb": (in_a_tar,)}).items():
        Path(name).mkdir()
        modules[name] = read(*make, Path(name))
    for name, content in (SWELLING | OTHER_TABLES).items():
        Path(name).write_bytes(content())
        modules[name] = TableDataModule(train=name)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + (1 << 30),) * 2)
    for name, data in modules.items():
        start = time.perf_counter()
        try:
            data.prepare_data()
        except DataError as error:
            print(f"{name} after {time.perf_counter() - start:.1f} s: {error}", flush=True)
