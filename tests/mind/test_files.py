"""Layouts on disk, files as people save them, and bad input."""

import csv
import gzip
import hashlib
import io
import re
import shutil
import zipfile
from dataclasses import replace
from datetime import datetime

import pytest

from datamodules import DataError, MindDataModule
from datamodules.core.formats import lines
from datamodules.core.sources.download import Download
from datamodules.mind.variants import VARIANTS
from tests.helpers import digest
from tests.mind.files import DEV, DEV_NEWS, NEWS, TRAIN, names, tsv, write_by_hand, write_generated
from tests.server import serve


def content(root=None, **options):
    data = MindDataModule(root=root, fields=["title", "abstract", "category"], **options)
    return data.news_ids, data.vocabulary(), digest([*data.train_dataloader(), *data.val_dataloader()])


@pytest.fixture
def clean(tmp_path):
    return write_by_hand(tmp_path / "clean")


def pack(folder, target, inside=""):
    target.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in folder.iterdir():
            archive.write(path, inside + path.name)
        archive.writestr(f"__MACOSX/{inside}._news.tsv", "")
    return target


@pytest.mark.parametrize("layout", ["zips", "nested zips", "folders", "nested folders", "valid", "shards"])
def test_every_layout_gives_the_same_data(layout, clean, tmp_path):
    root = tmp_path / "root"
    for split in ("train", "dev"):
        name = f"MINDsmall_{split}"
        if "zips" in layout:
            pack(clean / split, root / f"{name}.zip", f"{name}/" * ("nested" in layout))
            continue
        places = {"folders": name, "nested folders": f"{name}/{name}", "valid": split.replace("dev", "Valid")}
        folder = shutil.copytree(clean / split, root / places.get(layout, split))
        if layout == "shards":
            first, *rest = (folder / "behaviors.tsv").read_bytes().splitlines(keepends=True)
            (folder / "behaviors.tsv").unlink()
            (folder / "behaviors_2.tsv").write_bytes(first)
            (folder / "behaviors_10.tsv.gz").write_bytes(gzip.compress(b"".join(rest)))
    assert content(root) == content(clean)


def test_a_download_is_prepared_and_then_no_longer_needed(clean, tmp_path, monkeypatch):
    zips = {split: pack(clean / split, tmp_path / f"{split}.zip").read_bytes() for split in ("train", "dev")}
    with serve(zips) as server:
        downloads = []
        for split, name in (("train", "train"), ("val", "dev")):
            checksum = f"md5:{hashlib.md5(zips[name]).hexdigest()}"
            urls = (f"{server.url}/good/{name}",)
            downloads.append(Download(f"{name}.zip", urls, len(zips[name]), checksum, split=split))
        monkeypatch.setitem(VARIANTS, "small", replace(VARIANTS["small"], downloads=downloads))
        assert content(cache_dir=tmp_path) == content(clean)
        shutil.rmtree(tmp_path / "downloads")
        assert content(cache_dir=tmp_path) == content(clean)
    assert len(server.requests) == 2


def test_archive_members_land_nowhere(clean, tmp_path):
    root = tmp_path / "a" / "root"
    root.parent.mkdir()
    for split in ("train", "dev"):
        pack(clean / split, root / f"{split}.zip", "../../")
    assert content(root, cache_dir=tmp_path / "a" / "cache") == content(clean)
    assert [path for path in tmp_path.rglob("*.tsv") if clean not in path.parents] == []


def spreadsheet(separator, quoting=csv.QUOTE_MINIMAL):
    def spell(rows):
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(rows)
        return text.getvalue()

    return spell


def with_header(rows):
    news = [
        "News ID",
        "Category",
        "SubCategory",
        "Title",
        "Abstract",
        "URL",
        "Title Entities",
        "Abstract Entities",
    ]
    return [
        news if len(rows[0]) == 8 else ["impression_id", "user_id", "time", "history", "impressions"],
        *rows,
    ]


SPELLINGS = {
    "byte-order mark and CRLF": lambda rows: "\ufeff" + tsv(rows).replace("\n", "\r\n"),
    "CR": lambda rows: tsv(rows).replace("\n", "\r"),
    "no final newline": lambda rows: tsv(rows)[:-1],
    "blank rows": lambda rows: "\n" + tsv(rows).replace("\n", "\n\n\t\t\n \n"),
    "spaces": lambda rows: tsv([[f" {cell.replace(' N', '  N')} " for cell in row] for row in rows]),
    "trailing separator": lambda rows: tsv([[*row, ""] for row in rows]),
    "title and header": lambda rows: "MIND export\n\n" + tsv(with_header(rows)),
    "numbered columns": lambda rows: tsv([[str(n) for n in range(len(rows[0]))], *rows]),
    "reordered, with an index": lambda rows: tsv(
        [[str(n or ""), *r[::-1]] for n, r in enumerate(with_header(rows))]
    ),
    "comma": spreadsheet(","),
    "semicolon": spreadsheet(";"),
    "quoted tabs": spreadsheet("\t"),
    "all quoted": spreadsheet("\t", csv.QUOTE_ALL),
}


@pytest.mark.parametrize("block", [30, 1 << 20])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them(spelling, block, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block)
    saved = write_by_hand(tmp_path / "saved", spell=SPELLINGS[spelling])
    assert content(saved, cache_dir=tmp_path) == content(clean)


def replaced(rows, line, column, cell):
    return [[*row[:column], cell, *row[column + 1 :]] if n == line else row for n, row in enumerate(rows, 1)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train": [*TRAIN[:2], TRAIN[2][:4]]}, r"train/behaviors.tsv, line 3: the row has 4 fields, not 5"),
        ({"train": [TRAIN[0][:2], *TRAIN]}, r"line 1: the row has 2 fields"),
        ({"train": [*TRAIN, [""], [*TRAIN[0], "more"]]}, r"line 6: the row has 6 fields"),
        ({"train": replaced(TRAIN, 2, 4, "N1-0 N2-2")}, r"line 2: the label in 'N2-2' is not 0 or 1"),
        ({"train": replaced(TRAIN, 3, 4, "N1-1 N2")}, r"line 3: the candidate 'N2' has no label"),
        ({"dev": replaced(DEV, 2, 4, "")}, r"dev/behaviors.tsv, line 2: the impression has no candidates"),
        ({"dev": replaced(DEV, 2, 0, "x\x1b[2J")}, r"line 2: the impression id 'x\\x1b\[2J'"),
        ({"train": []}, r"train/behaviors.tsv is empty"),
        ({"train": TRAIN[3:]}, r"no clicks"),
        ({"news": [*NEWS[:4], NEWS[4][:3]]}, r"train/news.tsv, line 5: the row has 3 fields, not 8"),
        ({"news": [row[:3] + row[4:] for row in NEWS]}, r"line 1: .*a column before it is missing"),
        ({"news": [NEWS[0][:1], *NEWS]}, r"news.tsv, line 1: the row has 1 fields"),
        ({"news": [*NEWS, ["N2", *NEWS[0][1:]]]}, r"line 7: 'N2' is also on line 2"),
        ({"dev_news": NEWS[4:]}, r"dev/news.tsv lacks 5 of the 5 articles.*another split"),
    ],
)
def test_bad_input_is_named_and_leaves_no_store(files, message, tmp_path):
    with pytest.raises(DataError, match=message):
        content(write_by_hand(tmp_path / "bad", **files), cache_dir=tmp_path)
    broken_split = "val" if "dev" in message or "dev" in files else "train"
    assert not list(tmp_path.glob(f"stores/*-{broken_split}-*"))


@pytest.mark.parametrize(
    ("encoding", "message"), [("cp1252", "line 3: the text is not UTF-8"), ("utf-16", "UTF-8")]
)
def test_other_encodings_are_refused(clean, encoding, message):
    (clean / "train" / "news.tsv").write_text(tsv(NEWS), encoding=encoding)
    with pytest.raises(DataError, match=message):
        content(clean)


def test_line_numbers_hold_across_blocks_and_long_lines_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 100)
    with pytest.raises(DataError, match="line 81: the label"):
        content(write_by_hand(tmp_path / "a", train=TRAIN * 20 + replaced(TRAIN, 1, 4, "N1-x")))
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1000)
    with pytest.raises(DataError, match="line 2: the line is longer"):
        content(write_by_hand(tmp_path / "b", train=replaced(TRAIN, 2, 3, "N1 " * 1000)))


def test_a_truncated_or_damaged_archive(clean, tmp_path):
    root = tmp_path / "root"
    pack(clean / "dev", root / "MINDsmall_dev.zip")
    whole = (path := pack(clean / "train", root / "MINDsmall_train.zip")).read_bytes()
    for damaged in (whole[:-100], whole[:60] + bytes(20) + whole[80:]):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=r"MINDsmall_train.zip.*cut short or damaged"):
            content(root)


def test_missing_or_doubled_folders_and_files(clean, tmp_path):
    with pytest.raises(DataError, match="nowhere does not exist"):
        content(tmp_path / "nowhere")
    shutil.copytree(clean / "train", tmp_path / "large" / "MINDlarge_train")
    with pytest.raises(DataError, match=r"--data\.variant large"):
        content(tmp_path / "large")
    with pytest.raises(DataError, match="no dev/"):
        content(tmp_path / "large", variant="large")
    shutil.copy(clean / "dev" / "behaviors.tsv", clean / "dev" / "behaviors_0.tsv")
    with pytest.raises(DataError, match="same rows twice"):
        content(clean)
    (clean / "train" / "news.tsv").unlink()
    with pytest.raises(DataError, match=r"train has no news\.tsv"):
        content(clean)


@pytest.mark.parametrize("options", [{"fields": ["body"]}, {"histories": ["search"]}])
def test_asking_for_a_column_that_the_files_lack(clean, options):
    with pytest.raises(DataError, match="Published MIND has no"):
        MindDataModule(root=clean, **options).prepare_data()


def test_a_few_missing_articles_are_kept_blank_and_reported(tmp_path, messages):
    data = MindDataModule(root=write_by_hand(tmp_path, news=NEWS[:5]), shuffle=False)
    (batch,) = data.train_dataloader()
    assert names(data, batch, batch.history[3], batch.history_mask[3]) == ["N6"]
    assert not batch.news.title_mask[batch.history[3, 0]].any()
    assert any("1 articles missing from train's news.tsv" in message for message in messages)


def test_the_training_news_given_for_dev_is_an_error(tmp_path):
    root = write_generated(tmp_path)["root"]
    shutil.copy(root / "train" / "news.tsv", root / "dev")
    with pytest.raises(DataError, match="another split"):
        content(root)


def test_ids_may_be_any_text(clean, tmp_path):
    def renamed(rows):
        return [[re.sub(r"\bN(\d)\b", r"0f-a-\1", cell) for cell in row] for row in rows]

    dev = [[f"req_{row[0]}", *row[1:]] for row in DEV]
    files = {"train": TRAIN, "dev": dev, "news": NEWS, "dev_news": DEV_NEWS}
    data = MindDataModule(
        root=write_by_hand(tmp_path / "own", **{name: renamed(rows) for name, rows in files.items()})
    )
    plain = MindDataModule(root=clean)
    assert data.news_ids == [name.replace("N", "0f-a-") for name in plain.news_ids]
    assert digest(list(data.train_dataloader())) == digest(list(plain.train_dataloader()))
    assert data.impression_ids().to_pylist() == ["req_7", "req_5"]


@pytest.mark.parametrize("unit", [1, 1000])
def test_times_may_be_seconds_or_milliseconds_since_1970(clean, tmp_path, unit):
    def since_1970(text):
        return int(datetime.strptime(f"{text} +0000", "%m/%d/%Y %I:%M:%S %p %z").timestamp()) * unit

    train = [[*row[:2], str(since_1970(row[2])), *row[3:]] for row in TRAIN]
    root = write_by_hand(tmp_path / "numbers", train)
    assert content(root, hold_out_last_day=True) == content(clean, hold_out_last_day=True)


def test_training_articles_keep_their_numbers_without_the_training_files(clean, tmp_path):
    data = MindDataModule(root=clean)
    data.save_fitted("fitted.pt")
    new = write_by_hand(tmp_path / "new", dev_news=DEV_NEWS[::-1]) / "dev"
    shipped = MindDataModule(fitted="fitted.pt", predict=new)
    assert digest(list(shipped.predict_dataloader())) == digest(list(data.val_dataloader()))
    assert shipped.news_ids == ["<pad>", "N1", "N2", "N3", "N4", "N5", "N6", "N7"]
