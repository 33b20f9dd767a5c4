import re
from pathlib import Path

from datamodules import TableDataModule
from tests.helpers import run_python
from tests.messy.oversized import READERS


def test_files_past_the_limits_are_refused_under_a_memory_cap():
    output = run_python(
        Path(__file__).with_name("oversized.py"), ARROW_DEFAULT_MEMORY_POOL="system", MALLOC_ARENA_MAX=2
    )
    for name in READERS:
        assert re.search(rf"^{name}-long_line after .*, line \d+: .* 64 MB", output, re.MULTILINE), output
    for name in [*READERS, "zip", "tar"]:
        assert re.search(rf"^{name}-bomb after .*: .* unpacks to over 200 times", output, re.MULTILINE), (
            output
        )


def test_a_line_of_ten_megabytes_is_read(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,label\n" + "a,x\nb,y\n" * 20 + "word " * 2_000_000 + ",x\n")
    assert (
        sum(
            TableDataModule(train=path).report.get(f"{s} rows cut to max_length", 0) for s in ("train", "val")
        )
        == 1
    )
