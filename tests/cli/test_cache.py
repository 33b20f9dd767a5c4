import re

import pytest

from datamodules import TableDataModule
from datamodules.cli import main
from datamodules.core.storage.cache import exclusive, scratch_folder
from tests.dialog.files import save
from tests.helpers import Tiny, run_python


@pytest.fixture
def cache(tmp_path, capsys):
    def run(*flags):
        capsys.readouterr()
        main(["cache", "--cache_dir", str(tmp_path), *flags])
        return capsys.readouterr().out

    return run


def test_stores_are_listed_with_their_sizes_and_removed_by_name(cache, tmp_path):
    large, small = (Tiny(count=count, cache_dir=tmp_path).store("train").folder for count in (250_000, 5))
    assert re.search(rf"2\.0 MB .* {large.name}\n", cache())
    assert cache("--remove", large.name) == f"Removed {large.name} (2.0 MB)\n"
    assert (large.exists(), small.exists()) == (False, True)
    with pytest.raises(SystemExit):
        cache("--remove", small.name, "../stores")
    assert small.exists()


def test_raw_files_survive_wherever_they_lie_in_the_cache(cache, tmp_path):
    lines = ["text,label", *(f"w{number},{number % 2}" for number in range(40))]
    places = [
        "work/table/a.csv",
        "stores/mine/a.csv",
        "stores/mine-0123456789abcdef/a.csv",
        "downloads/x/a.csv",
    ]
    own = [save(tmp_path / place, lines) for place in places]
    store = TableDataModule(train=own[0], cache_dir=tmp_path).store("train").folder
    own.append(save(store / "a.csv", lines))
    (tmp_path / "work" / "link.scratch").symlink_to(own[1].parent)
    leftover = save(scratch_folder(tmp_path, "criteo") / "part.bin", lines)
    assert "criteo.scratch  (unfinished)" in cache()
    cache("--remove", "*")
    assert all(path.exists() for path in own)
    assert (list(store.iterdir()), leftover.exists()) == ([own[-1]], False)


def test_a_running_preparation_keeps_its_files(cache, tmp_path, capsys):
    part = save(scratch_folder(tmp_path, "criteo") / "part.bin", [])
    with exclusive(part.parent), pytest.raises(SystemExit):
        cache("--remove", "criteo*")
    assert part.exists() and "Another process is preparing criteo" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["cache", "--help"])
def test_it_and_help_do_not_import_torch(command):
    code = (
        "import atexit, sys, datamodules.cli as c; atexit.register(lambda: print('torch' in sys.modules)); "
    )
    assert run_python("-c", code + f"c.main(['{command}'])").endswith("False\n")
