"""Raw formats, files as people save them, and bad input."""

import gzip
import hashlib
import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import CriteoDataModule, DataError
from datamodules.core.formats.numerals import Spans, read_hex, read_integers
from datamodules.core.prepare import chunks
from datamodules.core.sources.download import Download
from datamodules.criteo.variants import VARIANTS
from tests.criteo.files import assert_same, everything, read_plainly, table, tsv, write_generated
from tests.server import serve

NAMES = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
LONG_NAMES = [name.replace("I", "integer_feature_").replace("C", "categorical_feature_") for name in NAMES]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "PART_BYTES", 3000)
    return table(write_generated(tmp_path / "clean")["root"] / "train.txt")


def read(root, **options):
    return everything(CriteoDataModule(root=root, cache_dir="cache", **options))


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name).parent


def parquet(rows, names=LONG_NAMES):
    columns = [[cell or None for cell in column] for column in zip(*rows, strict=True)]
    arrays = [
        pa.array(c, pa.string()).cast(pa.int32() if n < 14 else pa.string()) for n, c in enumerate(columns)
    ]
    pq.write_table(pa.table(arrays, names), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def tar(folder, name, members=("test.txt", "train.txt")):
    Path(name).parent.mkdir(exist_ok=True)
    with tarfile.open(name, "w:gz") as archive:
        for member in members:
            archive.add(folder / member, f"./{member}")
    return Path(name)


@given(
    st.lists(
        st.text("0123456789abcfFgG-:/`@ é\x10", max_size=10) | st.from_regex("[0-9a-fA-F]{8}", fullmatch=True)
    )
)
def test_the_fast_number_readers_agree_with_python(cells):
    spans = Spans.of(pa.array(cells, pa.string()))
    for cell, *found in zip(cells, *read_hex(spans), *read_integers(spans), strict=True):
        digits = cell.removeprefix("-")
        assert found[1] == (len(cell) == 8 and set(cell) <= set("0123456789abcdefABCDEF"))
        assert found[3] == (digits.isdigit() and len(digits) <= 8)
        assert not found[1] or found[0] == int(cell, 16)
        assert not found[3] or found[2] == int(cell)


SPELLINGS = {
    "CSV with CRLF and a byte-order mark": lambda rows: "\ufeff" + tsv(rows, ",").replace("\n", "\r\n"),
    "header": lambda rows: tsv([NAMES, *rows], ","),
    "Spark's header": lambda rows: tsv([[f"_c{n}" for n in range(40)], *rows], ";"),
    "header from 0": lambda rows: tsv(
        [["y", *(f"int_{n}" for n in range(13)), *(f"cat_{n}" for n in range(26))], *rows]
    ),
    "label under another name": lambda rows: tsv([["is_click", *NAMES[1:]], *rows], ","),
    "row ids and a header": lambda rows: tsv(
        [["Id", *NAMES], *([str(n), *r] for n, r in enumerate(rows))], ","
    ),
    "row ids alone": lambda rows: tsv([[str(n), *row] for n, row in enumerate(rows)]),
    "label last": lambda rows: tsv([[*row[1:], row[0]] for row in (LONG_NAMES, *rows)], ","),
    "floats": lambda rows: tsv(
        [[*(cell and f"{cell}.0" for cell in row[:14]), *row[14:]] for row in rows], ","
    ),
    "title, blank rows, upper case": lambda rows: (
        "Click log\n\n" + tsv(rows).upper().replace("\n", "\n\n")[:-2]
    ),
    "quotes and spaces": lambda rows: tsv([[f'"{cell}"' for cell in row] for row in rows], ", "),
    "spaces": lambda rows: tsv(rows, " , "),
    "trailing separator": lambda rows: tsv([[*row, ""] for row in rows], ","),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them(rows, spelling):
    assert_same(read(write("saved/train.csv", SPELLINGS[spelling](rows))), read_plainly(rows, 60))


def test_gzip_parquet_and_tar_give_the_same_rows(rows, tmp_path):
    roots = [
        write("a/train.txt.gz", gzip.compress(tsv(rows).encode())),
        write("b/dac/train.parquet", parquet(rows)).parent,
        tar(tmp_path / "clean", "c/dac.tar.gz").parent,
        tar(tmp_path / "clean", "d/mine.tgz", ["train.txt"]),
    ]
    for root in roots:
        assert_same(read(root), read_plainly(rows, 60))
    assert len(CriteoDataModule(root=roots[2]).predict_dataloader().dataset) == 9


def test_kaggle_is_downloaded(rows, tmp_path, monkeypatch):
    content = tar(tmp_path / "clean", "dac.tar.gz").read_bytes()
    with serve({"dac.tar.gz": content}) as server:
        source = Download("dac.tar.gz", (f"{server.url}/good/dac.tar.gz",), len(content))
        monkeypatch.setitem(VARIANTS, "kaggle", replace(VARIANTS["kaggle"], downloads=[source]))
        assert_same(read(None), read_plainly(rows, 60))


def test_terabyte_days_are_listed_downloaded_and_read_from_that_layout(rows, monkeypatch):
    days = {
        "day=2015-02-15": {"part-10": rows[20:50], "part-9": rows[:20]},
        "day=2015-03-10": {"part-0": rows[50:]},
    }
    files = {}
    for day, parts in days.items():
        listing = [{"path": f"data/{day}/_SUCCESS", "size": 0}]
        for name, some in parts.items():
            path, content = f"data/{day}/{name}.parquet", parquet(some)
            files[f"datasets/criteo/CriteoClickLogs/resolve/main/{path}"] = content
            listing.append(
                {"path": path, "size": len(content), "lfs": {"oid": hashlib.sha256(content).hexdigest()}}
            )
        files[f"api/datasets/criteo/CriteoClickLogs/tree/main/data/{day}"] = json.dumps(listing).encode()
    with serve(files) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/good")
        assert_same(read(None, variant="terabyte", days=[0, 23]), read_plainly(rows, 50))
        with pytest.raises(DataError, match="Could not list data/day=2015-02-16"):
            read(None, variant="terabyte", days=[0, 1])
    assert_same(read("cache/downloads/criteo", variant="terabyte", days=[0, 23]), read_plainly(rows, 50))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        (39, "a\tb", "the row has 41 fields, not 40"),
        (20, "68fd1e6g", "C7 is '68fd1e6g', which is not eight hex digits"),
        (14, "68fd1e", "C1 is '68fd1e', which is not eight hex digits"),
        (14, "168fd1e64", "C1 is '168fd1e64'"),
        (3, "1x", "I3 is '1x', which is not a number"),
        (3, "inf", "I3 is inf, and not a whole number"),
        (3, "0.25", "I3 is 0.25, and not a whole number"),
        (3, "1.000", "I3 is '1.000'. Is that a decimal or a thousands point"),
        (0, "2", "the label is 2, and not 0 or 1"),
        (0, "", "the label is empty"),
    ],
)
def test_a_bad_cell_is_named_with_its_line(rows, column, cell, cause, packed):
    rows[54][column] = cell
    content = tsv([NAMES, *rows]).encode()
    root = write("bad/train.txt" + ".gz" * packed, gzip.compress(content) if packed else content)
    with pytest.raises(DataError, match=f"train.txt(.gz)?, line 56: {cause}"):
        read(root)
    assert not list(Path("cache").glob("stores/*"))


def test_bad_files(rows, tmp_path):
    packed, archive = (
        gzip.compress(tsv(rows * 20).encode()),
        tar(tmp_path / "clean", "dac.tar.gz").read_bytes(),
    )
    wrong_hex = [*rows[:30], [*rows[30][:39], "xyz"], *rows[31:]]
    cases = {
        "a/train.txt": (tsv([rows[0][:20], *rows]), "line 1: the row has 20 fields"),
        "b/train.txt": (tsv([row[1:] for row in rows]), "line 1: the row has 39 fields"),
        "c/train.txt": (tsv(rows)[:-30], "line 70: the row has 3. fields"),
        "d/train.txt": (tsv(rows[:3]), "too few rows"),
        "e/train.txt": ("", "is empty"),
        "f/train.txt.gz": (packed[: len(packed) // 2], "train.txt.gz: it is cut short"),
        "g/dac.tar.gz": (archive[:-4], "dac.tar.gz/train.txt: it is cut short"),
        "h/train.parquet": (parquet(rows)[:-9], "train.parquet: it is cut short"),
        "i/train.parquet": (parquet(wrong_hex), "row 31: C26 is 'xyz'"),
        "j/day_0": (tsv(rows), "--data.variant terabyte"),
    }
    for name, (content, message) in cases.items():
        with pytest.raises(DataError, match=message):
            read(write(name, content))
    with pytest.raises(DataError, match="Day 1 is missing"):
        read("j", variant="terabyte")
