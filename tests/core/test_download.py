import hashlib
import shutil
from types import SimpleNamespace

import pytest

from datamodules import DataError
from datamodules.core.sources import download as downloads
from datamodules.core.sources.download import Download, download
from tests.server import serve

CONTENT = bytes(range(250)) * 2000


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(downloads, "STALL_SECONDS", 1.0)
    with serve({"file.zip": CONTENT}) as running:
        yield running


def source(server, *behaviours, size=500_000):
    urls = tuple(f"{server.url}/{behaviour}/file.zip" for behaviour in behaviours)
    return Download("file.zip", urls, size, f"sha256:{hashlib.sha256(CONTENT).hexdigest()}", "the terms page")


def kept(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix != ".lock")


@pytest.mark.parametrize("size", [500_000, None])
def test_every_kind_of_bad_mirror_is_passed_over_for_a_good_one(server, tmp_path, size, messages):
    mirrors = source(server, "403", "409", "html", "dies", "stalls", "wrong", "good", size=size)
    assert download(mirrors, tmp_path).read_bytes() == CONTENT
    assert kept(tmp_path) == ["file.zip"]
    assert any("the terms page" in message for message in messages)


def test_a_checked_file_is_not_fetched_again_but_a_damaged_one_is(server, tmp_path):
    path = download(source(server, "good"), tmp_path)
    download(source(server, "good"), tmp_path)
    assert len(server.requests) == 1
    path.write_bytes(bytes(len(CONTENT)))
    assert download(source(server, "good"), tmp_path).read_bytes() == CONTENT


def test_a_cut_download_continues_where_it_stopped(server, tmp_path):
    assert download(source(server, "cuts"), tmp_path).read_bytes() == CONTENT
    assert server.requests == [("cuts", 0), ("cuts", 200_000), ("cuts", 400_000)]


@pytest.mark.parametrize("second", ["good", "ignores-range"])
def test_a_later_run_continues_an_interrupted_download(server, tmp_path, second):
    with pytest.raises(DataError):
        download(source(server, "dies", "html"), tmp_path)
    assert download(source(server, second), tmp_path).read_bytes() == CONTENT
    assert server.requests[-1] == (second, 200_000)


def test_a_bad_start_from_elsewhere_does_not_condemn_a_good_mirror(server, tmp_path):
    (tmp_path / "file.zip.part").write_bytes(b"rubbish")
    assert download(source(server, "good"), tmp_path).read_bytes() == CONTENT


def test_when_all_fail_the_message_names_each_address_and_root(server, tmp_path):
    causes = {
        "403": "HTTP 403",
        "html": "it sent a web page",
        "stalls": "no answer",
        "wrong": "wrong checksum",
    }
    with pytest.raises(DataError, match=r"--data\.root") as error:
        download(source(server, *causes), tmp_path)
    for behaviour, cause in causes.items():
        assert f"{server.url}/{behaviour}/file.zip: {cause}" in str(error.value)
    assert kept(tmp_path) == []


def test_a_sites_mirror_goes_first_and_its_password_is_not_shown(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DATAMODULES_MIRROR", f"{server.url}/good/")
    download(source(server, "403"), tmp_path / "a")
    assert server.requests == [("good", 0)]
    monkeypatch.setenv("DATAMODULES_MIRROR", server.url.replace("//", "//me:hunter2@") + "/409")
    with pytest.raises(DataError, match="HTTP 409") as error:
        download(source(server), tmp_path / "b")
    assert "hunter2" not in str(error.value)


def test_free_space_is_checked_before_any_request(server, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(DataError, match=r"needs 500,000 bytes.* 1,000 free"):
        download(source(server, "good"), tmp_path)
    assert server.requests == []
