import io

import pytest
from lightning.pytorch.utilities import rank_zero_only
from tqdm import tqdm

from datamodules.core import console
from tests.contract.corpora import CASES


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("name", ["mind", "criteo", "lm-shuffled", "table", "dialog-flat"])
def test_preparing_shows_progress_on_rank_0_only(name, rank, tmp_path, monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(console, "tqdm", lambda **options: tqdm(**options | {"delay": 0, "file": terminal}))
    monkeypatch.setattr(rank_zero_only, "rank", rank)
    CASES[name].build(tmp_path / "raw", cache_dir=tmp_path / "cache").prepare_data()
    bars = [line for line in terminal.getvalue().split("\r") if "%|" in line and "checking" not in line]
    assert bool(bars) == (rank == 0)
