import gzip
import io
import random
import sys
import zipfile
from base64 import b64encode
from pathlib import Path

import fsspec
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from datamodules import DataError, TableDataModule
from datamodules.core.sources import remote
from tests.helpers import Probe, digest, quiet_trainer
from tests.s3_server import KEY_ID, SECRET, serve_bucket
from tests.server import serve


def csv(word, rows=40):
    return ("text,label\n" + "".join(f"{word} number {n},{'ab'[n % 2]}\n" for n in range(rows))).encode()


def parquet(content):
    sink = io.BytesIO()
    pq.write_table(pyarrow.csv.read_csv(io.BytesIO(content)), sink, row_group_size=15)
    return sink.getvalue()


def zipped(content):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", content)
    return sink.getvalue()


TRAIN, VAL = csv("train"), csv("val", rows=10)
FILES = {
    "rows.csv": TRAIN,
    "rows.csv.gz": gzip.compress(TRAIN),
    "rows.parquet": parquet(TRAIN),
    "rows.zip": zipped(TRAIN),
}


def batches(**options):
    data = TableDataModule(cache_dir="cache", **options)
    return digest([list(data.train_dataloader()), list(data.val_dataloader())])


def from_the_disk(**contents):
    for split, content in contents.items():
        Path(f"{split}.csv").write_bytes(content)
    return batches(**{split: f"{split}.csv" for split in contents})


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(remote, "_PIECE_BYTES", 256)


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """The driver is given its endpoint and its keys, so it looks for neither."""
    folder = {"data/": b"", "data/README.md": b"# Rows", "data/train/0.csv": TRAIN, "data/dev.csv": VAL}
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    with serve_bucket(FILES | folder) as server:
        settings = {"key": KEY_ID, "secret": SECRET, "endpoint_url": server.url}
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        yield server


@pytest.fixture
def web():
    files = dict(FILES)
    with serve(files) as server:
        server.files = files
        yield server


@pytest.mark.parametrize("name", FILES)
def test_an_object_gives_the_batches_of_a_local_file(s3, name):
    assert batches(train=f"s3://bucket/{name}") == from_the_disk(train=TRAIN)


@pytest.mark.parametrize(
    "options",
    [
        {"root": "s3://bucket/data"},
        {"train": "s3://bucket/data/"},
        {"train": "s3://bucket/data/**/*.csv"},
        {"root": "s3://bucket/data", "train": "train/*.csv", "val": "dev.csv"},
    ],
)
def test_splits_are_found_in_a_bucket_as_in_a_folder(s3, options):
    assert batches(**options) == from_the_disk(train=TRAIN, val=VAL)


def test_a_warm_start_reads_no_object_and_a_changed_one_is_built_again(s3):
    cold = batches(root="s3://bucket/data")
    s3.reads.clear()
    assert batches(root="s3://bucket/data") == cold
    assert s3.reads == []
    edited = VAL.replace(b"0,a", b"0,b")  # of the same size and date
    s3.objects["data/dev.csv"] = edited
    assert batches(root="s3://bucket/data") == from_the_disk(train=TRAIN, val=edited) != cold
    assert {key for key, _ in s3.reads} == {"data/dev.csv"}


def test_only_the_pieces_that_are_read_are_fetched(s3, monkeypatch):
    monkeypatch.setattr(remote, "_PIECE_BYTES", 1 << 16)
    content = random.Random(0).randbytes(4 << 20)
    s3.objects["large"] = content
    [(url, _)] = remote.list_url("s3://bucket/large")
    with url.open() as stream:
        stream.seek(-100, io.SEEK_END)
        assert stream.read() == content[-100:]
        stream.seek(1_000_000)
        assert stream.read(100_000) == content[1_000_000:1_100_000]
    assert sum(length for _, length in s3.reads) < 400_000


def test_what_a_bucket_refuses_is_named(s3):
    with pytest.raises(DataError, match=r"No file matches s3://bucket/other\.csv"):
        batches(train="s3://bucket/other.csv")
    s3.refuses_reads = True
    with pytest.raises(DataError, match=r"Could not reach s3://bucket/rows\.csv: AccessDenied"):
        batches(train="s3://bucket/rows.csv")
    fsspec.config.conf["s3"]["key"] = "another-made-up-id"
    with pytest.raises(DataError, match="Could not reach s3://bucket/data"):
        batches(root="s3://bucket/data")


def test_keys_written_into_an_s3_url_are_not_shown(s3):
    with pytest.raises(DataError, match=r"s3://bucket/rows\.csv") as error:
        batches(train=f"s3://{KEY_ID}:{SECRET}@bucket/rows.csv")
    assert "made-up" not in str(error.value)


def test_a_missing_driver_is_named(s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(DataError, match=r"not installed.*s3fs"):
        batches(train="s3://bucket/rows.csv")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("behaviour", ["good", "ignores-range", "bare"])
def test_a_file_on_the_web_gives_the_batches_of_a_local_one(web, behaviour, name):
    assert batches(train=f"{web.url}/{behaviour}/{name}") == from_the_disk(train=TRAIN)


@pytest.mark.parametrize(("behaviour", "is_read_again"), [("good", False), ("bare", True)])
def test_a_file_on_the_web_is_known_by_its_version_or_else_by_its_content(web, behaviour, is_read_again):
    url = f"{web.url}/{behaviour}/rows.csv"
    cold = batches(train=url)
    web.requests.clear()
    assert batches(train=url) == cold
    assert bool(web.requests) == is_read_again
    web.files["rows.csv"] = TRAIN.replace(b"0,a", b"0,b")
    assert batches(train=url) == from_the_disk(train=web.files["rows.csv"]) != cold


@pytest.mark.parametrize(("behaviour", "cause"), [("403", "HTTP 403"), ("html", "web page"), ("cuts", "")])
def test_a_failure_on_the_web_names_the_file_and_no_credential(web, behaviour, cause):
    web.files["rows.csv"] = csv("a", rows=15)
    url = f"{web.url}/{behaviour}/rows.csv"
    with pytest.raises(DataError, match=f"{url}.*{cause}") as error:
        batches(train=url.replace("//", "//me:hunter2@") + "?signature=hunter3")
    assert "hunter" not in str(error.value)


def test_no_credential_reaches_a_checkpoint_a_store_a_log_or_a_message(s3, web, tmp_path, messages):
    signed = web.url.replace("//", "//me:hunter2@") + "/good/rows.csv?signature=hunter3"
    data = TableDataModule(train=[signed, "s3://bucket/data/train"], cache_dir="cache")
    web.files["val.csv"] = VAL
    data.val = signed.replace("rows", "val")
    trainer = quiet_trainer(max_steps=2, logger=True)
    trainer.fit(Probe(), datamodule=data)
    trainer.save_checkpoint("last.ckpt")
    data.save_fitted("fitted")
    assert f"Basic {b64encode(b'me:hunter2').decode()}" in web.tokens
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    said = [text.encode() for text in (*messages, str(data), repr(data), data.describe())]
    assert b"/good/rows.csv" in Path("last.ckpt").read_bytes()
    for content in (*written, *said):
        assert b"hunter" not in content and b"made-up" not in content, content[:300]
