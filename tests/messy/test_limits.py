import random
import re
from pathlib import Path

import pyarrow as pa
import pytest

from datamodules import TableDataModule
from datamodules.core.formats import arrow_files
from datamodules.core.sources.files import RawFile
from tests.helpers import run_python
from tests.messy.oversized import READERS, SWELLING
from tests.table_formats import as_arrow, as_parquet


def test_files_past_the_limits_are_refused_under_a_memory_cap():
    output = run_python(
        Path(__file__).with_name("oversized.py"), ARROW_DEFAULT_MEMORY_POOL="system", MALLOC_ARENA_MAX=2
    )
    bombs = [*(f"{name}-bomb" for name in (*READERS, "zip", "tar")), *SWELLING]
    causes = dict.fromkeys(bombs, "unpacks to over 200 times")
    causes |= {f"{name}-long_line": r", line \d+: .* 64 MB" for name in READERS}
    causes |= {"far.xlsx": "spans over 20,000,000 cells", "long.json": ", line 1: .* 64 MB"}
    for name, cause in causes.items():
        assert re.search(rf"^{name} after .*{cause}", output, re.MULTILINE), f"{name}:\n{output}"


@pytest.mark.parametrize("kind", ["dictionary.parquet", "prefixes.parquet", "zstd.arrow"])
def test_long_texts_with_copies_are_within_the_limits(kind, tmp_path):
    draw = random.Random(0)
    texts = [draw.randbytes(2000).hex() for _ in range(600)] * 5
    table = pa.table({"text": texts, "label": ["a", "b"] * 1500})
    contents = {
        "dictionary.parquet": as_parquet(table, compression="zstd"),
        "prefixes.parquet": as_parquet(table, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
        "zstd.arrow": as_arrow(table, compression="zstd", rows=3000),
    }
    (tmp_path / kind).write_bytes(contents[kind])
    data = TableDataModule(train=kind)
    assert len(data.train_dataloader().dataset) + len(data.val_dataloader().dataset) == 3000


def test_long_parquet_rows_come_fewer_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow_files, "_BATCH_BYTES", 100_000)
    texts = [f"{number:>10000}" for number in range(100)]
    (tmp_path / "a.parquet").write_bytes(as_parquet(pa.table({"text": texts})))
    tables = list(arrow_files.parquet_tables(RawFile(tmp_path / "a.parquet"), 1000, lambda names: names))
    assert max(table.nbytes for table in tables) <= 100_000
    assert pa.concat_tables(tables)["text"].to_pylist() == texts


def test_a_line_of_ten_megabytes_is_read(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,label\n" + "a,x\nb,y\n" * 20 + "word " * 2_000_000 + ",x\n")
    assert (
        sum(
            TableDataModule(train=path).report.get(f"{s} rows cut to max_length", 0) for s in ("train", "val")
        )
        == 1
    )
