"""One example for each record to predict on, and checkpoints that need no training file."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from datamodules import DataError, DialogDataModule
from models.dialog import HRED
from tests.dialog.files import (
    TRAIN,
    VAL,
    chat,
    module,
    pairs,
    plain_pairs,
    rows,
    save,
    save_records,
    write_chat,
    write_parallel,
)
from tests.helpers import digest, quiet_trainer

RECORDS = [
    chat("is it raining ?"),
    chat("hello there", "fine thanks"),
    chat("hello there", "good", "how are you ?"),
    {"messages": []},
    {"instruction": "is it"},
    {"prompt": "good", "completion": "yes"},
    chat("is it raining ?"),
]
EXAMPLES = [
    ("is it raining ?", ""),
    ("hello there", "fine thanks"),
    ("hello there __eou__ good __eou__ how are you ?", ""),
    ("", ""),
    ("is it", ""),
    ("good", "yes"),
    ("is it raining ?", ""),
]


def predictions():
    with Path("prediction.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("layout", ["hierarchical", "flat", "graph"])
@pytest.mark.parametrize("options", [{}, {"min_turns": 2}, {"reply_speakers": ["assistant"]}])
def test_each_record_is_one_example_in_a_file_and_in_memory(layout, options, tmp_path):
    path = save_records(tmp_path / "new.jsonl", RECORDS)
    data = module(
        tmp_path / "corpus", write=write_chat, predict=path, layout=layout, grouping="none", **options
    )
    assert pairs(data, "predict") == EXAMPLES
    (batch,) = data.predict_dataloader()
    assert digest(data.encode(RECORDS)) == digest(batch)
    assert batch.response_speaker.tolist() == [data.vocabulary("speakers").index("assistant")] * len(RECORDS)


def test_reply_speakers_decide_whose_last_turn_is_the_reference(tmp_path):
    data = module(tmp_path, write=write_chat, predict=RECORDS[1:3], reply_speakers=["user"])
    assert pairs(data, "predict") == [
        ("hello there __eou__ fine thanks", ""),
        ("hello there __eou__ good", "how are you ?"),
    ]
    assert next(iter(data.predict_dataloader())).response_speaker.tolist() == [0, 0]


def test_lines_of_turns_are_answered_by_the_other_speaker(tmp_path):
    path = save(tmp_path / "new.txt", ["hello there", "hello there __eou__ good __eou__"])
    data = module(tmp_path / "corpus", predict=path, grouping="none")
    assert pairs(data, "predict") == [("hello there", ""), ("hello there __eou__ good", "")]
    assert next(iter(data.predict_dataloader())).response_speaker.tolist() == [1, 0]


def test_contexts_need_no_file_of_replies(tmp_path):
    path = write_parallel(tmp_path / "new", "lines", TRAIN)
    data = module(tmp_path / "corpus", write=write_parallel, predict=path)
    assert pairs(data, "predict") == plain_pairs(TRAIN)
    path.with_name("tgt-lines.txt").unlink()
    assert pairs(replace(data), "predict") == [(context, "") for context, _ in plain_pairs(TRAIN)]


def test_a_blank_row_keeps_its_place_and_its_columns(tmp_path):
    path = save(tmp_path / "new.csv", ["id,prompt", "007,hello there", ",", "1.10,good"])
    data = module(tmp_path / "corpus", write=write_chat, predict=path, keep=["id"])
    quiet_trainer().predict(HRED(data.sizes, width=8), data)
    found = [(row["id"], row["context"]) for row in predictions()]
    assert found == [("007", "hello there"), ("", ""), ("1.10", "good")]


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [
        ("a.txt", [], "has no record"),
        ("src-a.txt", [], "has no record"),
        ("a.jsonl", [], "has no record"),
        ("a.txt", ['{"prompt": "good"}'], "line 1: this is JSON"),
    ],
)
def test_a_file_that_cannot_be_predicted_on_is_explained(name, lines, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        module(tmp_path / "corpus", predict=save(tmp_path / name, lines)).predict_dataloader()


def test_keep_needs_records_to_predict_on(tmp_path):
    data = module(tmp_path, keep=["id"])
    for own in (data, replace(data, predict="train/dialogues_train.txt")):
        with pytest.raises(DataError, match="keep copies from chat records"):
            own.rows_to_predict()


def test_predict_may_be_set_after_first_use(tmp_path):
    data = module(tmp_path, write=write_chat, predict=RECORDS[:1])
    assert pairs(data, "predict") == EXAMPLES[:1]
    data.predict = save_records(tmp_path / "b.jsonl", RECORDS[1:])
    assert pairs(data, "predict") == EXAMPLES[1:]
    assert data.hparams["predict"] == str(tmp_path / "b.jsonl")


def test_records_to_predict_on_need_edges_if_training_had_its_own(tmp_path):
    def graphs(name, weights):
        return save_records(
            tmp_path / name, [{"edge_index": [[0], [0]], "edge_weight": [w]} for w in weights]
        )

    edges = {"train": graphs("e.jsonl", [1] * len(TRAIN)), "val": graphs("v.jsonl", [1] * len(VAL))}
    data = module(tmp_path / "corpus", layout="graph", edge_files=edges, predict=RECORDS[:2], grouping="none")
    with pytest.raises(DataError, match="edge_files"):
        data.predict_dataloader()
    data.edge_files = edges | {"predict": graphs("p.jsonl", [2, 3])}
    (batch,) = data.predict_dataloader()
    assert [row[-1] for row in rows(batch)] == [[2], [3]]


def trained(data):
    torch.manual_seed(0)
    model = HRED(data.sizes, width=8)
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, data)
    trainer.save_checkpoint("model.ckpt")
    return model


@pytest.mark.parametrize("tokens", ["words", "separate", "bert"])
def test_a_checkpoint_alone_predicts_on_a_new_file(tokens, tmp_path, bert):
    folder = tmp_path / "gone"
    tokenizer = shutil.copytree(bert, folder / "tokenizer")
    options = {
        "words": {},
        "separate": {"separate_vocabularies": True},
        "bert": {"tokenizer": str(tokenizer)},
    }
    path = save_records(tmp_path / "new.jsonl", [own | {"id": f"0{n}"} for n, own in enumerate(RECORDS)])
    data = module(
        folder / "corpus", write=write_chat, cache_dir=folder / "cache", response_length=6, **options[tokens]
    )
    model = trained(data)
    quiet_trainer().predict(model, replace(data, predict=path, keep=["id"]))
    before = predictions()
    assert [row["id"] for row in before] == [f"0{number}" for number in range(len(RECORDS))]
    shutil.rmtree(folder)
    Path("prediction.csv").unlink()

    fresh = DialogDataModule(predict=path, keep=["id"], cache_dir=tmp_path / "cache")
    quiet_trainer().predict(HRED.load_from_checkpoint("model.ckpt"), fresh, ckpt_path="model.ckpt")
    assert predictions() == before
    served = DialogDataModule(fitted="model.ckpt", cache_dir=tmp_path / "cache")
    assert digest(served.encode(RECORDS)) == digest(fresh.encode(RECORDS))


@pytest.mark.parametrize("has_val", [True, False])
def test_training_goes_on_with_new_files_and_the_old_vocabulary(has_val, tmp_path):
    data = module(tmp_path / "old", write=write_chat)
    model = trained(data)
    words = data.vocabulary()
    shutil.rmtree(tmp_path / "old")
    dialogues = [["hello there", "good"], ["fine", "splendid"], ["is it", "yes"]]
    val = write_chat(tmp_path, "val", dialogues[:1]) if has_val else None
    new = DialogDataModule(variant="dialog", train=write_chat(tmp_path, "new", dialogues), val=val)
    trainer = quiet_trainer(max_epochs=2)
    trainer.fit(model, new, ckpt_path="model.ckpt")
    assert trainer.global_step == 2
    assert new.vocabulary() == words
    assert sorted(pairs(new) + pairs(new, "val")) == [
        ("fine", "<unk>"),
        ("hello there", "good"),
        ("is it", "yes"),
    ]


def test_a_model_is_refused_after_its_vocabulary_has_changed(tmp_path):
    trained(module(tmp_path))
    grown = module(tmp_path, [*TRAIN, ["new words", "more of them"]])
    with pytest.raises(DataError, match="vocabulary"):
        quiet_trainer().test(HRED.load_from_checkpoint("model.ckpt"), grown)
