import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from datamodules import DataError, MindDataModule
from datamodules.core.storage import store
from datamodules.core.storage.cache import build_store
from datamodules.core.storage.ragged import Ragged
from tests.helpers import Tiny, digest, run_python
from tests.mind.files import write_generated

FAULTS = Path(__file__).with_name("store_faults.py")


def batches(root, cache):
    return digest(list(MindDataModule(root=root, cache_dir=cache).train_dataloader()))


def outcomes(fault, root, cache):
    output = run_python(FAULTS, fault, root, cache)
    return re.findall(r"^(?:result|error): (.*)$", output, re.MULTILINE), output


@pytest.fixture
def root(tmp_path):
    return write_generated(tmp_path / "raw")["root"]


def test_arrays_written_in_blocks_read_back_whole(tmp_path):
    def build(writer):
        for block in ([[1, 2]], np.empty((0, 2), int), [[3, 4], [5, 6]]):
            writer.append("table", np.array(block))
        writer.append_ragged("rows", Ragged.from_lengths(np.array([1, 2, 3]), np.array([2, 0, 1])))
        writer.append_ragged("rows", Ragged.from_lengths(np.array([4]), np.array([1])))
        writer.append_strings("names", ["", "é\n"])
        writer.append_strings("none", [])

    built = build_store(tmp_path, "x", {}, build)
    assert built.array("table").tolist() == [[1, 2], [3, 4], [5, 6]]
    assert [built.ragged("rows")[row].tolist() for row in range(4)] == [[1, 2], [], [3], [4]]
    assert (built.strings("names"), built.strings("none")) == (["", "é\n"], [])
    assert not built.array("table").flags.writeable


def test_a_kill_at_any_point_ends_in_a_right_store(root, tmp_path):
    results, _ = outcomes("kill", root, tmp_path / "cache")
    assert len(results) > 50
    assert set(results) == {batches(root, tmp_path / "clean")}


def test_four_processes_at_once_build_one_store(root, tmp_path):
    results, output = outcomes("crowd", root, tmp_path / "cache")
    assert results == [batches(root, tmp_path / "clean")] * 4
    assert output.count("built\n") == len(list(tmp_path.glob("cache/stores/*"))) > 0


def test_a_full_disk_is_a_clear_error_and_leaves_nothing(root, tmp_path):
    (message,), _ = outcomes("full", root, tmp_path / "cache")
    assert re.search(r"Could not write .*cache.*free space", message)
    assert not [path for path in tmp_path.glob("cache/stores/*") if path.is_dir()]
    assert batches(root, tmp_path / "cache") == batches(root, tmp_path / "clean")


@pytest.mark.parametrize("complete", [True, False])
def test_a_read_only_root_and_cache(complete):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        folder = Path(name)
        root = write_generated(folder / "raw")["root"]
        (folder / "cache").mkdir()
        expected = batches(root, folder / ("cache" if complete else "clean"))
        folder.chmod(0o755)
        subprocess.run(["chmod", "-R", "a-w,a+rX", root, folder / "cache"], check=True)
        (result,), _ = outcomes("read-only", root, folder / "cache")
    assert result == expected if complete else "writable folder" in result


@pytest.mark.parametrize("victim", ["click.bin", "manifest.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 10)], ids=["missing", "cut"])
def test_a_damaged_store_is_built_again(root, tmp_path, victim, damage):
    expected = batches(root, tmp_path)
    damage(next(tmp_path.glob(f"stores/*/{victim}")))
    assert batches(root, tmp_path) == expected


def test_a_large_store_is_read_through_only_after_it_was_touched(root, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SMALL_BYTES", 0)
    expected = batches(root, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "verify", lambda _: pytest.fail("it was read through"))
        assert batches(root, tmp_path) == expected
    victim = next(tmp_path.glob("stores/*/click.bin"))
    victim.write_bytes(bytes(victim.stat().st_size))
    assert batches(root, tmp_path) == expected


def test_an_open_store_keeps_no_file_open(root):
    def open_files():
        return [path for path in Path("/proc/self/fd").iterdir() if "/stores/" in str(path.resolve())]

    loader = MindDataModule(root=root).train_dataloader()
    assert list(loader)
    assert not open_files()


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(root, tmp_path):
    before, news = batches(root, tmp_path), root / "train" / "news.tsv"
    status = news.stat()
    news.write_text(news.read_text().replace("\tsports\t", "\thealth\t"))
    os.utime(news, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert news.stat().st_size == status.st_size
    assert before != batches(root, tmp_path) == batches(root, tmp_path / "clean")


def test_an_edit_during_preparation_is_refused(tmp_path):
    class Editing(Tiny):
        def read_split(self, sources, step):
            sources[0].path.write_text("other")
            return super().read_split(sources, step)

    for name in ("train", "val"):
        (tmp_path / name).write_text("one")
    with pytest.raises(DataError, match="changed while"):
        Editing(train="train", val="val").prepare_data()


def test_a_warm_store_opens_no_raw_file_and_root_is_never_written(root, tmp_path, monkeypatch):
    listing = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    expected, opened, real_open = batches(root, tmp_path), [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.append(path) or real_open(path, *a, **k))
    assert batches(root, tmp_path) == expected
    assert opened
    assert not [path for path in opened if root in path.parents]
    assert listing == {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def test_a_copy_of_the_files_finds_the_same_store(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy")
    assert MindDataModule(root=copy).store("train").folder == MindDataModule(root=root).store("train").folder


def test_a_store_of_a_later_format_is_refused_and_left_alone(root, tmp_path):
    batches(root, tmp_path)
    path = next(tmp_path.glob("stores/*/manifest.json"))
    manifest = json.loads(path.read_text())
    assert manifest["format"] == 2
    path.write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(DataError, match="store format 99"):
        batches(root, tmp_path)
    assert json.loads(path.read_text())["format"] == 99
