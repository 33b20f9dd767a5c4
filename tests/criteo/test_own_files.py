"""Users' own click logs, and new ones for a trained model."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

from datamodules import CriteoDataModule, DataError
from datamodules.core.sources import published
from datamodules.core.sources.files import RawFile
from datamodules.criteo.synthetic import write_log
from datamodules.testing.probe import digest, digests
from tests.criteo.files import table, tsv
from tests.criteo.test_files import NAMES, write
from tests.helpers import Probe, quiet_trainer


@pytest.fixture
def rows():
    write_log(Path("log.txt"), 70)
    return table(Path("log.txt"))


def labels(loader):
    return [str(int(label)) for batch in loader for label in batch.label]


def features(batch):
    return digest([batch.dense, batch.categorical])


@pytest.mark.parametrize("header", [[], [NAMES]])
def test_named_splits_are_read_as_they_are(rows, header):
    splits = {"train": rows[:40], "valid": rows[40:50], "test": rows[50:60]}
    for name, own in splits.items():
        write(f"root/{name}.csv", tsv([*header, *own], ","))
    data = CriteoDataModule(root="root", shuffle=False)
    loaders = [data.train_dataloader(), data.val_dataloader(), data.test_dataloader()]
    assert list(map(labels, loaders)) == [[row[0] for row in own] for own in splits.values()]


def test_with_a_labelled_test_file_only_validation_is_held_out(rows):
    data = CriteoDataModule(train="log.txt", test=write("b/new.tsv", tsv(rows[5:14])))
    assert labels(data.val_dataloader()) == [row[0] for row in rows[60:]]
    assert labels(data.test_dataloader()) == [row[0] for row in rows[5:14]]
    assert data.report["test rows that are also in training"] == 9


SPELLINGS = {
    "labelled": lambda rows: tsv(rows),
    "unlabelled": lambda rows: tsv([row[1:] for row in rows]),
    "row ids": lambda rows: tsv([[str(100 + n), *row[1:]] for n, row in enumerate(rows)]),
    "row ids and labels": lambda rows: tsv([[str(n), *row] for n, row in enumerate(rows)]),
    "empty labels": lambda rows: tsv([NAMES, *(["", *row[1:]] for row in rows)], ","),
    "R": lambda rows: tsv([[cell or "NA" for cell in row] for row in rows], ","),
    "trailing separator": lambda rows: tsv([[*row[1:], ""] for row in rows], ","),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_to_predict_on_may_have_labels_or_ids(rows, spelling):
    data = CriteoDataModule(train="log.txt", batch_size=5, shuffle=False, min_count=1)
    write("new.txt", SPELLINGS[spelling](rows[:5]))
    (batch,) = replace(data, predict="new.txt").predict_dataloader()
    assert features(batch) == features(next(iter(data.train_dataloader())))


def test_a_row_with_every_value_missing_keeps_its_place(rows):
    blank = [""] * 39
    write("new.txt", tsv([blank, rows[0][1:], blank, rows[1][1:]]))
    (batch,) = CriteoDataModule(train="log.txt", predict="new.txt").predict_dataloader()
    assert batch.categorical.any(1).tolist() == [False, True, False, True]


def test_records_in_memory_give_the_batch_of_a_file(rows):
    data = CriteoDataModule(train="log.txt", batch_size=5, shuffle=False, min_count=1)
    expected = features(next(iter(data.train_dataloader())))
    frame = pd.read_csv("log.txt", sep="\t", names=NAMES, dtype=dict.fromkeys(NAMES[14:], str))
    dicts = [dict(zip(NAMES[::-1], row[::-1], strict=True)) for row in rows[:5]]
    assert features(data.encode(dicts)) == features(data.encode(frame[:5])) == expected
    assert digests(replace(data, train=frame).train_dataloader()) == digests(replace(data).train_dataloader())


def test_scoring_five_rows_reads_no_training_row(rows, monkeypatch):
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(Probe(), CriteoDataModule(train="log.txt", cache_dir="cache"))
    trainer.save_checkpoint("model.ckpt")
    shutil.rmtree("cache")
    write("new.txt", tsv(rows[:5]))
    touched = set()
    for method in ("open", "stamp"):
        original = getattr(RawFile, method)
        monkeypatch.setattr(RawFile, method, lambda file, call=original: touched.add(file.name) or call(file))
    data = CriteoDataModule(train="log.txt", predict="new.txt", cache_dir="cache")
    (ids,) = quiet_trainer().predict(Probe(), data, ckpt_path="model.ckpt")
    assert (ids.tolist(), touched) == ([0, 1, 2, 3, 4], {"new.txt"})


def test_training_goes_on_with_new_days_and_the_same_ids():
    Path("days").mkdir()
    for day, count in enumerate([80, 20, 50, 30]):
        write_log(Path(f"days/day_{day}"), count, seed=day)
    first = CriteoDataModule(variant="terabyte", root="days", days=[0, 1], batch_size=10, shuffle=False)
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(Probe(), first)
    trainer.save_checkpoint("model.ckpt")
    expected = replace(first, predict="day_2", batch_size=50).predict_dataloader()
    Path("days/day_0").unlink()

    later = replace(first, days=[2, 3])
    model = Probe()
    quiet_trainer(max_epochs=2).fit(model, later, ckpt_path="model.ckpt")
    assert (sum(map(len, model.trained)), sum(map(len, model.evaluated))) == (50, 15)
    ids = torch.cat([batch.categorical for batch in later.train_dataloader()])
    assert torch.equal(ids, next(iter(expected)).categorical)


def test_binaries_of_another_vocabulary_are_refused(rows):
    data = CriteoDataModule(train="log.txt")
    data.save_fitted("fitted.pt")
    data.export_split_binary("same")
    replace(data, min_count=1).export_split_binary("other")
    assert labels(CriteoDataModule(root="same", fitted="fitted.pt").val_dataloader()) == labels(
        data.val_dataloader()
    )
    with pytest.raises(DataError, match="not made with this vocabulary"):
        CriteoDataModule(root="other", fitted="fitted.pt").val_dataloader()


def test_a_trained_model_refuses_other_columns(rows):
    data = CriteoDataModule(train="log.txt", columns=["I2", "C1"])
    model = Probe()
    model.sizes = data.sizes
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, data)
    trainer.save_checkpoint("model.ckpt")
    with pytest.raises(DataError, match="would misread"):
        quiet_trainer().test(model, replace(data, columns=["I5", "C1"]))
    with pytest.raises(DataError, match="would misread"):
        quiet_trainer().test(Probe(), replace(data, columns=["I5", "C1"]), ckpt_path="model.ckpt")


def test_a_state_from_own_files_fetches_no_published_corpus(rows, monkeypatch):
    CriteoDataModule(train="log.txt").save_fitted("fitted.pt")
    monkeypatch.setattr(published, "download", lambda *_: pytest.fail("it tried to download"))
    shipped = CriteoDataModule(fitted="fitted.pt")
    assert shipped.report == {}
    with pytest.raises(DataError, match="files of your own"):
        shipped.val_dataloader()
