"""The fitted state, and options that come with it or change later."""

import json
import pickle
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pytest
import torch
from lightning.pytorch import LightningDataModule

from datamodules import DataError, LanguageModelDataModule, TableDataModule
from datamodules.core.text.huggingface import load_pretrained
from datamodules.table.synthetic import write_table
from datamodules.testing.probe import digest, digests
from models.classifier import Classifier
from tests.helpers import Probe, quiet_trainer
from tests.lm.files import write


@pytest.fixture
def data():
    write_table(Path("rows.csv"), 200)
    return TableDataModule(train="rows.csv", max_length=5, min_count=2, cache_dir="cache")


def trained(model, data):
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, data)
    trainer.save_checkpoint("model.ckpt")
    return "model.ckpt"


def add_rows():
    header, *rows = Path("rows.csv").read_text().splitlines()
    Path("rows.csv").write_text("\n".join([header, *rows, *rows[:10]]) + "\n")


def test_a_loaded_model_gives_its_old_score_or_is_refused_after_the_file_has_grown(data):
    path = trained(Classifier(data.sizes), data)
    shutil.copy("rows.csv", "kept.csv")
    (before,) = quiet_trainer().test(
        Classifier.load_from_checkpoint(path), replace(data, fitted=path, test="kept.csv")
    )
    add_rows()
    model = Classifier.load_from_checkpoint(path)
    with pytest.raises(DataError, match="another vocabulary"):
        quiet_trainer().test(model, datamodule=replace(data))
    with pytest.raises(DataError, match="another vocabulary"):
        quiet_trainer().test(model, replace(data).test_dataloader())
    assert quiet_trainer().test(model, replace(data, test="kept.csv"), ckpt_path=path) == [before]


def test_options_come_with_the_state_and_cannot_contradict_it(data):
    data.save_fitted("fitted.pt")
    shipped = TableDataModule(fitted="fitted.pt")
    assert (shipped.max_length, shipped.min_count) == (5, 2)
    assert TableDataModule(fitted="fitted.pt", max_length=256).max_length == 256
    with pytest.raises(DataError, match=r"min_count was 2 .* is now 3"):
        TableDataModule(fitted="fitted.pt", min_count=3)


def test_encode_gives_the_batch_of_a_file(data):
    texts = ["a b c d e f g", "", data.vocabulary()[2]]
    write("new.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts))
    (expected,) = replace(data, predict="new.jsonl", grouping="none").predict_dataloader()
    batch = data.encode([{"text": text} for text in texts])
    assert digest(batch) == digest(expected)
    assert batch.inputs["input_ids"][2].tolist() == [2, 0, 0, 0, 0]


def test_a_new_file_to_predict_on_costs_one_store(data):
    data.prepare_data()
    before = set(Path("cache/stores").iterdir())
    replace(data, predict=write("new.csv", "text\na\n")).prepare_data()
    (new,) = set(Path("cache/stores").iterdir()) - before
    assert new.name.startswith("table-predict-")


def test_an_option_set_later_takes_effect_and_is_recorded(data):
    data.predict = write("a.csv", "text\na\n")
    assert len(data.predict_dataloader().dataset) == 1
    data.predict = write("b.csv", "text\na\nb\n")
    data.max_length = 2
    assert len(data.predict_dataloader().dataset) == 2
    assert max(batch.inputs["input_ids"].shape[1] for batch in data.val_dataloader()) == 2
    saved = torch.load(trained(Probe(), data), weights_only=True)["datamodule_hyper_parameters"]
    assert (Path(saved["predict"]).name, saved["max_length"]) == ("b.csv", 2)


@pytest.mark.parametrize("name", ["bpe.codes", "chat_template.jinja"])
def test_every_file_of_a_tokenizers_folder_counts(data, bert, name):
    shutil.copytree(bert, "tokens")
    folders = set()
    for content in ("one", "two", "one"):
        Path("tokens", name).write_text(content)
        folders.add(replace(data, tokenizer="tokens").fitted_state.folder)
    assert len(folders) == 2


@pytest.mark.parametrize("as_object", [False, True])
def test_a_checkpoint_holds_its_tokenizer(data, bert, as_object):
    shutil.copytree(bert, "tokens")
    tokenizer = load_pretrained("AutoTokenizer", "tokens") if as_object else "tokens"
    path = trained(Probe(), replace(data, tokenizer=tokenizer))
    for folder in ("tokens", "cache"):
        shutil.rmtree(folder)
    batch = TableDataModule(fitted=path).encode([{"text": "Golf winners"}])
    assert batch.inputs["input_ids"].tolist() == [[2, 5, 6, 7, 3]]


def test_a_mended_reader_builds_its_stores_again(data, monkeypatch):
    before = data.store("train").folder
    monkeypatch.setattr(TableDataModule, "reader_version", 99)
    assert replace(data).store("train").folder != before


@pytest.mark.parametrize("through", ["loaders", "another DataModule"])
def test_the_state_is_saved_however_our_loaders_reach_the_trainer(data, through):
    class Wrapper(LightningDataModule):
        def train_dataloader(self):
            return data.train_dataloader()

        def val_dataloader(self):
            return data.val_dataloader()

    path = trained(Probe(), data.train_dataloader() if through == "loaders" else Wrapper())
    assert digests(TableDataModule(fitted=path, val="rows.csv").val_dataloader()) == digests(
        replace(data, fitted=path, val="rows.csv").val_dataloader()
    )
    assert TableDataModule(fitted=path).sizes == data.sizes


def test_a_file_that_is_no_state_is_neither_read_nor_replaced(data):
    with pytest.raises(DataError, match="not a checkpoint"):
        TableDataModule(fitted="rows.csv")
    with pytest.raises(DataError, match="exists"):
        data.save_fitted("rows.csv")


@dataclass(kw_only=True, eq=False)
class WithOwnOptions(TableDataModule):
    width: Literal["auto"] | int = "auto"
    notes: Path = Path("notes")


def test_options_of_a_subclass_keep_their_types(data):
    own = WithOwnOptions(train="rows.csv", width=5, notes=Path("mine"))
    loaded = WithOwnOptions.load_from_checkpoint(trained(Probe(), own))
    assert (own.width, own.notes) == (loaded.width, loaded.notes) == (5, Path("mine"))
    with pytest.raises(DataError, match="Unknown width"):
        WithOwnOptions(width="wide")


def test_a_module_that_is_used_again_sees_its_files_change(data):
    data.predict = write("today.csv", "text\na\nb\nc\n")
    data.test = write("scored.csv", "text,label\na,north\n")
    sizes = data.sizes
    write("today.csv", "text\na\n")
    assert len(data.predict_dataloader().dataset) == 1
    write("scored.csv", "text,label\na,north\nb,south\n")
    add_rows()
    model = Probe()
    quiet_trainer().test(model, data)
    assert (len(model.evaluated[0]), data.sizes) == (2, sizes)
    assert len(data.train_dataloader().dataset) + len(data.val_dataloader().dataset) == 210


def test_a_loader_that_was_made_beforehand_is_checked_against_ckpt_path(data):
    path = trained(Probe(), data)
    assert quiet_trainer().predict(Probe(), data.predict_dataloader(), ckpt_path=path)
    with pytest.raises(DataError, match="The checkpoint was made for another vocabulary"):
        quiet_trainer().predict(Probe(), replace(data, min_count=1).predict_dataloader(), ckpt_path=path)


def test_a_checkpoint_holds_the_state_that_its_weights_were_trained_with(data):
    model = Probe()
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, data)
    trainer.test(model, replace(data, min_count=1))
    trainer.save_checkpoint("model.ckpt")
    assert TableDataModule(fitted="model.ckpt").sizes == data.sizes


def test_a_pickled_module_keeps_the_state_of_its_checkpoint(data):
    path = trained(Probe(), replace(data, val_share=0.3))
    shipped = TableDataModule(predict="rows.csv")
    quiet_trainer().predict(Probe(), shipped, ckpt_path=path)
    assert pickle.loads(pickle.dumps(shipped)).sizes == shipped.sizes


def test_rows_that_were_trained_on_are_never_held_out_later(data):
    path = trained(Probe(), replace(data, val=write("val.csv", "text,label\na,north\n")))
    for _ in range(2):
        with pytest.raises(DataError, match="none can be held out now"):
            quiet_trainer().test(Probe(), replace(data), ckpt_path=path)
        add_rows()
    write_table(Path("later.csv"), 100, seed=1)
    assert quiet_trainer().test(Probe(), replace(data, train="later.csv"), ckpt_path=path)


def test_two_modules_in_one_wrapper_each_get_their_own_state(data):
    write_table(Path("other.csv"), 100, seed=1)

    class Both(LightningDataModule):
        def __init__(self):
            super().__init__()
            self.inner = [replace(data), replace(data, train="other.csv")]

        def setup(self, stage):
            for module in self.inner:
                module.setup(stage)

        def train_dataloader(self):
            return [module.train_dataloader() for module in self.inner]

        def predict_dataloader(self):
            return self.inner[0].predict_dataloader()

    model = Probe()
    model.training_step = lambda batches: Probe.training_step(model, batches[0])
    first = Both()
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(model, first)
    trainer.save_checkpoint("model.ckpt")
    add_rows()
    second = Both()
    quiet_trainer().predict(Probe(), second, ckpt_path="model.ckpt")
    assert [module.sizes for module in second.inner] == [module.sizes for module in first.inner]


def test_training_goes_on_when_the_old_side_and_test_files_are_gone():
    old = {"train": write("a.txt", "a b\n" * 99), "test": write("b.txt", "a\n")}
    path = trained(
        Probe(), LanguageModelDataModule(**old, vocabulary_file=write("words.txt", "b\na\n"), batch_size=2)
    )
    for name in ("a.txt", "b.txt", "words.txt"):
        Path(name).unlink()
    data = LanguageModelDataModule.load_from_checkpoint(path, train=write("new.txt", "a a\n" * 99))
    quiet_trainer(max_epochs=2).fit(Probe(), data, ckpt_path=path)
    assert data.tokens()[:3].tolist() == [1, 1, 2]


def test_a_new_files_own_header_goes_before_the_names_given_for_training(data):
    rows = "".join(f"{number},w{number % 3},{number % 2}\n" for number in range(30))
    data = replace(data, train=write("bare.csv", rows), columns=["id", "text", "label"])
    (batch,) = replace(data, predict=write("new.csv", "text,id,label\nw1,7,0\n")).predict_dataloader()
    assert data.vocabulary()[batch.inputs["input_ids"].item()] == "w1"
