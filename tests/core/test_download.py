import hashlib
import json
import shutil
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from datamodules import DataError
from datamodules.core.sources import web
from datamodules.core.sources.download import Download, download
from datamodules.core.sources.hub import fetch_folders
from tests.server import serve

CONTENT = bytes(range(250)) * 2000
ON_THE_HUB = "datasets/someone/corpus/resolve/main/file.zip"


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that a download would have slept."""
    slept = []
    monkeypatch.setattr(web, "time", SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path_factory):
    """It is the Hub too, and the user has no token."""
    monkeypatch.setattr(web, "_hosts_that_answered", set())
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path_factory.mktemp("hf") / "token"))
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_OIDC_RESOURCE"):
        monkeypatch.delenv(name, raising=False)
    with serve({"file.zip": CONTENT, ON_THE_HUB: CONTENT}) as running:
        monkeypatch.setenv("HF_ENDPOINT", f"{running.url}/gated")
        yield running


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(web, "STALL_SECONDS", 1.0)
    monkeypatch.setattr(web, "WAITS", ())


def source(server, *behaviours, size=500_000):
    urls = tuple(f"{server.url}/{behaviour}/file.zip" for behaviour in behaviours)
    return Download("file.zip", urls, size, f"sha256:{hashlib.sha256(CONTENT).hexdigest()}", "the terms page")


def kept(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_file() and path.suffix != ".lock")


@pytest.mark.usefixtures("impatient")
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


@pytest.mark.usefixtures("impatient")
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


# Trying again


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_busy_server_is_asked_again_after_growing_waits(server, tmp_path, waits, status):
    server.script += [(status, {})] * 3
    assert download(source(server, "good"), tmp_path).read_bytes() == CONTENT
    assert waits == [1, 2, 4]


def test_a_server_that_stays_busy_is_given_up_and_a_refusal_is_final(server, tmp_path, waits):
    with pytest.raises(DataError, match="HTTP 503"):
        download(source(server, "503", "404"), tmp_path)
    assert server.requests == [("503", 0)] * 7 + [("404", 0)]
    assert sum(waits) == 63


def test_retry_after_is_honoured_in_seconds_and_as_a_date(server, tmp_path, waits):
    asked = ["40", formatdate(time.time() + 100, usegmt=True), "soon"]
    server.script += [(429, {"Retry-After": value}) for value in asked]
    download(source(server, "good"), tmp_path)
    assert waits == [40, pytest.approx(95, abs=5), 4]


def test_a_wait_of_hours_is_named_and_not_sat_out(server, tmp_path, waits):
    server.script.append((429, {"Retry-After": "7200"}))
    with pytest.raises(DataError, match="asks to wait 7,200 s"):
        download(source(server, "good"), tmp_path)
    assert waits == []


def test_a_download_goes_on_for_as_long_as_it_makes_progress(server, tmp_path):
    assert download(source(server, "trickles"), tmp_path).read_bytes() == CONTENT
    assert len(server.requests) == 50


def test_progress_renews_the_tries_after_failed_reconnects(server, tmp_path, waits):
    first = (200, {"Content-Length": 500_000}, CONTENT[:1000])
    second = (206, {"Content-Length": 499_000}, CONTENT[1000:3000])
    server.script += [first, *[None] * 5, second, *[None] * 5]
    assert download(source(server, "good"), tmp_path).read_bytes() == CONTENT
    assert waits == [1, 2, 4, 8, 16] * 2
    assert server.requests[-1] == ("good", 3000)


def test_starting_over_again_and_again_is_no_progress(server, tmp_path):
    server.script += [(200, {"Content-Length": 500_000}, CONTENT[:size]) for size in [2000, 1000] * 20]
    with pytest.raises(DataError, match="was cut"):
        download(source(server, "good"), tmp_path)
    assert len(server.requests) == 8


def test_a_closed_port_is_waited_for_only_if_it_once_answered(tmp_path, waits):
    with serve({"file.zip": CONTENT}) as unused, serve({"file.zip": CONTENT}) as used:
        download(source(used, "good"), tmp_path / "a")
    for gone, seconds in ((unused, 0), (used, 63)):
        with pytest.raises(DataError, match="the connection failed"):
            download(source(gone, "good"), tmp_path / "b")
        assert sum(waits) == seconds


def test_a_finished_file_is_hashed_once(server, tmp_path, monkeypatch):
    hashed = []
    file_digest = hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *both: hashed.append(1) or file_digest(*both))
    for _ in range(3):
        download(source(server, "good"), tmp_path)
    assert len(hashed) == 1


# The Hugging Face Hub

GATED = Download("file.zip", (f"{web.HUB}/{ON_THE_HUB}",))


@pytest.mark.parametrize("saved", [False, True])
def test_a_token_opens_a_gated_file(tmp_path, monkeypatch, saved):
    if saved:
        (tmp_path / "token").write_text("hf_accepted\n")
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    else:
        monkeypatch.setenv("HF_TOKEN", "hf_accepted")
    assert download(GATED, tmp_path).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("token", "advice"), [("", "HTTP 401.*set HF_TOKEN"), ("hf_other", "403.*no access")]
)
def test_a_refusal_says_how_to_get_access(server, tmp_path, monkeypatch, token, advice):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(DataError, match=advice) as error:
        download(GATED, tmp_path)
    assert f"Accept the terms at {server.url}/gated/datasets/someone/corpus" in str(error.value)
    assert "hf_other" not in str(error.value)


def test_the_token_goes_to_no_mirror_no_other_address_and_no_redirect(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_accepted")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("DATAMODULES_MIRROR", f"{server.url}/mirror")
    with serve({"file.zip": CONTENT}) as other:
        server.script += [(404, {}), (302, {"Location": f"{other.url}/good/file.zip"})]
        file = Download("file.zip", (f"{other.url}/404/file.zip", *GATED.urls))
        assert download(file, tmp_path).read_bytes() == CONTENT
    assert server.tokens == [None, "Bearer hf_accepted"]
    assert other.tokens == [None, None]


def test_an_expired_token_does_not_lock_a_public_file(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/good")
    server.script.append((401, {}))
    assert download(GATED, tmp_path).read_bytes() == CONTENT
    assert server.tokens == ["Bearer hf_expired", None]


PARTS = {"day=1/part-10.parquet": b"ten", "day=1/part-9.parquet": b"nine", "day=2/part-0.parquet": b"zero"}


@pytest.fixture
def hub(monkeypatch):
    files = {f"datasets/a/b/resolve/main/data/{path}": content for path, content in PARTS.items()}
    for day in ("day=1", "day=2"):
        listing = [{"path": f"data/{day}/_SUCCESS", "size": 0}]
        for path, content in PARTS.items():
            if path.startswith(day):
                lfs = {"oid": hashlib.sha256(content).hexdigest()}
                listing.append({"path": f"data/{path}", "size": len(content), "lfs": lfs})
        files[f"api/datasets/a/b/tree/main/data/{day}"] = json.dumps(listing).encode()
    with serve(files) as running:
        monkeypatch.setenv("HF_ENDPOINT", f"{running.url}/good")
        yield running


def fetched(folder, days=(1, 2)):
    folders = {f"data/day={day}": folder / f"day={day}" for day in days}
    return [path.read_bytes() for path in fetch_folders("a/b", folders, ".parquet", "the terms")]


def test_folders_are_listed_and_fetched_in_natural_order(hub, tmp_path):
    hub.script.append((503, {}))
    assert fetched(tmp_path) == [b"nine", b"ten", b"zero"]
    with pytest.raises(DataError, match=r"(?s)Could not list data/day=3.*HTTP 404"):
        fetched(tmp_path, days=[3])


def test_a_listing_is_followed_to_its_last_page(hub, tmp_path):
    following = f'<{hub.url}/good/api/datasets/a/b/tree/main/data/day=2?cursor=1>; rel="next"'
    hub.script.append((200, {"Link": following}, b"[]"))
    assert fetched(tmp_path, days=[2]) == [b"zero"]


@pytest.mark.parametrize("body", [b"<html>", b"{}", b"[1]", b'[{"path": "a.parquet"}]', b"[]"])
def test_an_answer_that_lists_no_files_is_refused(hub, tmp_path, body):
    hub.script.append((200, {}, body))
    with pytest.raises(DataError, match="Could not list data/day=1"):
        fetched(tmp_path)


def test_space_is_checked_for_all_folders_before_any_is_fetched(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(DataError, match="needs 11 bytes"):
        fetched(tmp_path)
    assert len(hub.requests) == 2


@pytest.mark.parametrize("flat", [False, True])
def test_a_copy_of_the_downloads_is_a_whole_mirror(hub, tmp_path, monkeypatch, flat):
    fetched(tmp_path / "first")
    paths = [path for path in (tmp_path / "first").rglob("*") if path.is_file()]
    copy = {
        path.name if flat else str(path.relative_to(tmp_path / "first")): path.read_bytes() for path in paths
    }
    hub.requests.clear()
    with serve(copy) as mirror:
        monkeypatch.setenv("DATAMODULES_MIRROR", f"{mirror.url}/good")
        assert fetched(tmp_path / "second") == [b"nine", b"ten", b"zero"]
    assert hub.requests == []
