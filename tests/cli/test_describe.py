import re
from pathlib import Path

import numpy as np
import pytest

from datamodules import CriteoDataModule, DataError, LanguageModelDataModule, MindDataModule, TableDataModule
from datamodules.cli import main
from datamodules.core.prepare import overlap
from datamodules.core.storage.ragged import Ragged
from tests.contract.corpora import CASES
from tests.dialog import files as dialog
from tests.dialog.files import save
from tests.helpers import ids_of


def row(text, name):
    """The cells after a name that starts a line."""
    return re.split(" {2,}", re.search(rf"^  {re.escape(name)} {{2,}}(.*)$", text, re.MULTILINE)[1])


@pytest.mark.parametrize("name", [name for name in CASES if name != "example"])
def test_every_layout_is_described_and_drawn_without_using_up_an_epoch(name, tmp_path):
    data, untouched = (CASES[name].build(tmp_path / "raw") for _ in range(2))
    text = data.describe(tmp_path / "plot.png")
    assert row(text, "examples")[0] == f"{len(data.train_dataloader().dataset):,}"
    assert all(part in text for part in ("licence", "size on disk", "overlap", "example_id", "Its first row"))
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert ids_of(data.train_dataloader()) == ids_of(untouched.train_dataloader())


def test_a_tables_figures_by_hand(tmp_path, capsys):
    save(tmp_path / "a.csv", ["text,label", "a b c d e,yes", "a b,yes", "a,yes", "b \x1b,n\x1b[0mo"])
    save(tmp_path / "b.csv", ["text,label", "A b,yes", "z z,yes", "a z a,yes", "b,yes"])
    main(["describe", "--data=table", "--data.train=a.csv", "--data.val=b.csv", "--data.max_length=4"])
    text = capsys.readouterr().out
    assert row(text, "unknown tokens") == ["0.00%", "37.50%"]
    assert row(text, "rows cut") == ["25.00%", "0.00%"]
    assert row(text, "overlap: rows whose tokens are also in training") == ["25.00%"]
    assert row(text, "padding, by inputs.attention_mask") == [f"{7 / 16:.2%}"]
    assert row(text, "train") == [r"yes 75.0%, n\x1b[0mo 25.0%"]
    assert row(text, "inputs.input_ids") == ["[4, 4] int64"]


def test_a_texts_overlap_and_padding_by_hand(tmp_path):
    words = [f"w{number}" for number in range(39)]
    train, val = (
        save(tmp_path / "a.txt", [" ".join(words)]),
        save(tmp_path / "b.txt", [" ".join([*words[:17], "x"])]),
    )
    text = LanguageModelDataModule(train=train, val=val, layout="shuffled", sequence_length=25).describe()
    assert row(text, "overlap: runs of 16 words also in training") == ["50.00%"]
    assert (row(text, "padding"), row(text, "words")) == (["20.00%"], ["40", "19"])


def test_dialogue_figures_by_hand(tmp_path):
    text = dialog.module(
        tmp_path, val=[*dialog.VAL, dialog.TRAIN[1]], response_length=8, max_turns=2, keep_overlap=True
    ).describe()
    assert row(text, "overlap: examples also in training") == ["33.33%"]
    assert (row(text, "responses cut")[0], row(text, "contexts cut to max_turns")[0]) == ("16.67%", "16.67%")
    assert row(text, "dialogues") == ["3", "2"]


def test_click_figures_equal_those_of_the_batches():
    criteo, mind = (
        CriteoDataModule(variant="synthetic"),
        MindDataModule(variant="synthetic", history_length=5),
    )
    (batch,) = criteo.val_dataloader()
    assert f"clicked {batch.label.mean():.1%}" in row(criteo.describe(), "val")[0]
    assert (
        row(criteo.describe(), "categories that are rare, missing or unseen")[1]
        == f"{(batch.categorical == 0).double().mean():.2%}"
    )
    known = np.concatenate([batch.user > 0 for batch in mind.val_dataloader()])
    assert row(mind.describe(), "overlap: users also in training")[0] == f"{known.mean():.2%}"


def test_digests_do_not_depend_on_the_blocks(monkeypatch):
    lists = [[1, 2], [], [2, 1], [1, 2, 0], [5] * 9, [1, 2], []]
    rows = Ragged.from_lengths(np.concatenate(lists).astype(np.uint16), np.array(list(map(len, lists))))
    whole = overlap.row_digests(rows)
    assert [whole.tolist().index(digest) for digest in whole.tolist()] == list(map(lists.index, lists))
    monkeypatch.setattr(overlap, "VALUES_AT_ONCE", 3)
    assert overlap.row_digests(rows).tolist() == whole.tolist()


def test_a_plot_that_cannot_be_written_is_named():
    with pytest.raises(DataError, match=r"Could not write nowhere/a\.png"):
        TableDataModule(variant="synthetic").describe(Path("nowhere/a.png"))


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("mind", {"fields": ["category"], "hold_out_last_day": True}, "last_day"),
        ("criteo", {"columns": ["C2"], "hybrid_parallel": True, "max_cardinality": 3}, "C2="),
        ("lm-contiguous", {"tokenizer": "byte"}, "runs of 64 bytes"),
        ("table", {"label": None}, "padding"),
        ("table", {"label": "score"}, "regression"),
        ("table", {"tokenizer": "bert"}, "[CLS]"),
        ("dialog-graph", {"tokenizer": "bert", "reply_speakers": ["user1"]}, "user1 100.0%"),
    ],
)
def test_other_options_are_described(name, options, expected, bert, tmp_path):
    options = {option: bert if value == "bert" else value for option, value in options.items()}
    assert expected in CASES[name].build(tmp_path / "raw", **options).describe(tmp_path / "plot.png")
