import csv
import io
import os
import sys
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import fsspec
import pyarrow as pa
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch import LightningModule
from torch.utils.data import DataLoader

from datamodules import DataError, PredictionWriter
from datamodules.cli import main
from models._shared.base import ReferenceModel
from tests.helpers import Numbers, Tiny, finish, python, quiet_trainer


class Returns(LightningModule):
    """A user's model, whose `predict_step` is a function of the batch."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def predict_step(self, batch, batch_idx=0, dataloader_idx=0):
        return self.function(batch)


class Doubles(Returns):
    def __init__(self, sizes: dict | None = None):
        super().__init__(lambda batch: 2 * batch.example_id)


class Reference(ReferenceModel):
    def __init__(self, sizes: dict, lr: float = 0.1, predictions: str = "own.csv"):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch):
        return self.weight.sum()

    def predict_step(self, batch):
        return batch.example_id


@dataclass(kw_only=True, eq=False)
class WithRows(Tiny):
    """Three examples from four input rows, of which the second was left out."""

    eval_count: int = 3
    batch_size: int = 2

    def rows_to_predict(self):
        return pa.table(
            {
                "example_id": pa.array([0, None, 1, 2], pa.int64()),
                "name": ["007", "dropped", "=A1", "a,\n b"],
                "prediction": ["w", "x", "y", "z"],
            }
        )


class LacksAColumn(Tiny):
    def rows_to_predict(self):
        raise DataError("There is no column 'name'.")


class Pair(NamedTuple):
    label: list
    scores: torch.Tensor


ROWS_WRITTEN = [
    ["example_id", "name", "input_prediction", "prediction"],
    ["0", "007", "w", "0"],
    ["", "dropped", "x", ""],
    ["1", "'=A1", "y", "2"],
    ["2", "a,\n b", "z", "4"],
]


def read(path="prediction.csv"):
    with fsspec.open(str(path), "rb") as file:
        return list(csv.reader(io.StringIO(file.read().decode(), newline="")))


def predict(model, data, path="prediction.csv", **options):
    quiet_trainer(callbacks=[PredictionWriter(path)], **options).predict(model, data)


def written(output):
    """The file for one batch of two examples."""
    predict(Returns(lambda batch: output), Tiny(eval_count=2))
    return read()


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (torch.tensor([0.5, -2]), "example_id,prediction 0,0.5 1,-2"),
        (torch.tensor([0.5, -2]).bfloat16(), "example_id,prediction 0,0.5 1,-2"),
        (torch.tensor([[1, 2], [3, 4]]), "example_id,prediction_0,prediction_1 0,1,2 1,3,4"),
        (["a", "b"], "example_id,prediction 0,a 1,b"),
        ({"ok": torch.tensor([True, False]), "n": [1, 2]}, "example_id,ok,n 0,true,1 1,false,2"),
        (Pair(["a", "b"], torch.eye(2)), "example_id,label,scores_0,scores_1 0,a,1,0 1,b,0,1"),
        ({"text": ["a", "b"], "example_id": torch.tensor([9, 4])}, "example_id,text 4,b 9,a"),
    ],
)
def test_what_predict_step_returns_becomes_columns(output, expected):
    assert written(output) == [row.split(",") for row in expected.split()]


@pytest.mark.filterwarnings("ignore:predict returned None")
@pytest.mark.parametrize(
    ("output", "message"),
    [
        (None, "of type NoneType"),
        ("ab", "of type str"),
        ({}, "no columns"),
        (torch.tensor(1.0), r"shape \[\]"),
        (torch.zeros(2, 3, 4), r"shape \[2, 3, 4\]"),
        ((torch.zeros(2), torch.zeros(2)), "neither all strings nor all numbers"),
        ([b"a", b"b"], "of type binary"),
        ({"a": {"b": [1, 2]}}, "'a'.*of type dict"),
        ({"a": [1, 2], "b": [1]}, "differ in length"),
        ({"a": torch.eye(2), "a_0": [1, 2]}, "named 'a_0'"),
        ({"example_id": ["a", "b"]}, "whole numbers"),
        (torch.zeros(3), "2 examples gave 3 rows"),
    ],
)
def test_anything_else_is_refused_and_leaves_no_file(output, message):
    with pytest.raises(DataError, match=message):
        written(output)
    assert list(Path().iterdir()) == []


def test_prediction_columns_shape_the_file():
    model = Doubles()
    model.prediction_columns = lambda batch, output: {"sum": batch.example_id + output}
    predict(model, Tiny(eval_count=3))
    assert read() == [["example_id", "sum"], ["0", "0"], ["1", "3"], ["2", "6"]]


def test_a_buffer_that_the_model_reuses_is_copied():
    buffer = torch.zeros(1)
    predict(Returns(lambda batch: buffer.add_(1)), Tiny(eval_count=2, batch_size=1))
    assert read()[1:] == [["0", "1"], ["1", "2"]]


def test_narrower_batches_get_empty_cells():
    predict(Returns(lambda width: torch.ones(1, width)), iter([1, 2]))
    assert read() == [["example_id", "prediction_0", "prediction_1"], ["0", "1", ""], ["1", "1", "1"]]


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_shuffled_stock_loader_is_written_in_dataset_order(with_ids):
    rows = [{"x": 10 * n} | ({"example_id": n} if with_ids else {}) for n in range(9)]
    predict(Returns(lambda batch: batch["x"]), DataLoader(rows, batch_size=2, shuffle=True))
    assert read()[1:] == [[str(n), str(10 * n)] for n in range(9)]


def test_each_of_several_loaders_gets_a_file():
    predict(Returns(lambda batch: batch), [DataLoader([5]), DataLoader([6, 7])])
    assert read("prediction-loader0.csv")[1:] == [["0", "5"]]
    assert read("prediction-loader1.csv")[1:] == [["0", "6"], ["1", "7"]]


def test_text_stays_text_in_cells_and_headers():
    numbers = ["-1", "+2.5", "-1.5e3", "-.5", "-3.", "-1E-9"]
    cells = {text: text for text in [*numbers, "", "é 中", 'a"b', "a\tb\nc\r\nd", "a=1"]}
    cells |= {text: f"'{text}" for text in ["=1+1", "+A1", "-1+1", "@SUM(1)", "\t=1", "-1\n=2", "-e3"]}
    cells |= {"\x1b[2Ja": r"\x1b[2Ja", "\x00\x7f\x9b": r"\x00\x7f\x9b", "a\r\r\rb\r": r"a\x0d\x0d\x0db\x0d"}
    predict(Returns(lambda batch: {"=x\x07": list(cells)}), iter([0]))
    header, *rows = read()
    assert header == ["example_id", r"'=x\x07"]
    assert [row[1] for row in rows] == list(cells.values())


def test_a_long_file_is_written_whole_and_in_order():
    ids = torch.randperm(150_000)
    batches = ({"example_id": part} for part in ids.split(40_000))
    predict(Returns(lambda batch: -batch["example_id"]), batches)
    assert read()[1:] == [[str(n), str(-n)] for n in range(150_000)]


@pytest.mark.parametrize("remote", [False, True])
def test_no_file_is_overwritten(remote, tmp_path, messages):
    root = f"memory://{tmp_path.name}" if remote else str(tmp_path)
    with fsspec.open(f"{root}/out/p.csv", "w") as file:
        file.write("mine")
    for name in ("p-1.csv", "p-2.csv"):
        predict(Doubles(), Tiny(eval_count=2), "out/p.csv", default_root_dir=root)
        assert read(f"{root}/out/{name}")[1:] == [["0", "0"], ["1", "2"]]
        assert messages[-1].endswith(f"Wrote the predictions to {root}/out/{name}")
    assert read(f"{root}/out/p.csv") == [["mine"]]
    local = sorted(path.name for path in tmp_path.rglob("*"))
    assert local == ([] if remote else ["out", "p-1.csv", "p-2.csv", "p.csv"])


def test_a_place_that_cannot_be_written_is_named():
    Path("file").touch()
    with pytest.raises(DataError, match=r"Could not write .*file/p\.csv"):
        predict(Doubles(), Tiny(), "file/p.csv")


def test_every_input_row_is_written_with_its_kept_columns():
    predict(Doubles(), WithRows())
    assert read() == ROWS_WRITTEN


def test_rows_beyond_a_limit_are_left_out():
    predict(Doubles(), WithRows(), limit_predict_batches=1)
    assert read() == ROWS_WRITTEN[:4]


def test_input_rows_are_written_even_if_none_has_an_example():
    data = Tiny()
    data.rows_to_predict = lambda: pa.table({"example_id": pa.nulls(2, pa.int64()), "name": ["a", "b"]})
    data.predict_dataloader = lambda: iter([Numbers(torch.arange(0), 0)])
    predict(Doubles(), data)
    assert read() == [["example_id", "name"], ["", "a"], ["", "b"]]


def test_a_prediction_with_no_input_row_is_not_dropped_silently():
    with pytest.raises(DataError, match="1 predicted rows"):
        predict(Doubles(), WithRows(eval_count=4))


def test_a_missing_column_fails_before_the_first_batch():
    with pytest.raises(DataError, match="no column 'name'"):
        predict(Returns(lambda batch: 1 / 0), LacksAColumn())


def test_the_datamodule_of_an_earlier_call_adds_nothing_to_bare_loaders():
    trainer = quiet_trainer(callbacks=[PredictionWriter()])
    trainer.predict(Doubles(), WithRows())
    trainer.predict(Returns(lambda batch: batch), DataLoader([5]))
    assert read("prediction-1.csv") == [["example_id", "prediction"], ["0", "5"]]


@pytest.mark.parametrize("name", ["p.zip", "submission"])
def test_ranked_impressions_give_the_leaderboards_zip(name):
    columns = {"impression": torch.tensor([7, 3]), "ranks": pa.array([[2, 1], [1]])}
    predict(Returns(lambda batch: columns), Tiny(eval_count=2), name)
    assert zipfile.ZipFile(name).read("prediction.txt") == b"7 [2,1]\n3 [1]\n"
    assert written(columns)[1:] == [["0", "7", "[2,1]"], ["1", "3", "[1]"]]


def test_a_zip_of_other_columns_is_refused():
    with pytest.raises(DataError, match=r"Name a \.csv file"):
        predict(Doubles(), Tiny(), "p.zip")


def test_a_reference_model_writes_once_and_leaves_nothing_on_the_trainer():
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0)
    trainer.predict(Reference({}), Tiny())
    trainer.predict(Reference({}, predictions="other.csv"), Tiny())
    trainer.predict(Doubles(), Tiny())
    assert sorted(path.name for path in Path().iterdir()) == ["other.csv", "own.csv"]
    assert len(read("other.csv")) == 1 + 7

    trainer.fit(Reference({}), Tiny())
    trainer.save_checkpoint("fit.ckpt", weights_only=False)
    assert not any(isinstance(callback, PredictionWriter) for callback in trainer.callbacks)
    assert torch.load("fit.ckpt")["callbacks"] == {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        quiet_trainer().predict(Reference({}), Tiny(), ckpt_path="fit.ckpt")
    assert not [warning for warning in caught if "callback" in str(warning.message)]


def test_a_writer_on_the_trainer_replaces_the_models_own():
    predict(Reference({}), Tiny(), "chosen.csv")
    assert [path.name for path in Path().iterdir()] == ["chosen.csv"]


@pytest.mark.parametrize(
    ("model", "flags", "name"),
    [
        ("Doubles", [], "prediction.csv"),
        (
            "Doubles",
            ["--trainer.callbacks=datamodules.PredictionWriter", "--trainer.callbacks.path=a.csv"],
            "a.csv",
        ),
        ("Reference", [], "own.csv"),
    ],
)
def test_the_cli_writes_one_file_for_any_model(model, flags, name):
    main(
        [
            "predict",
            "--data=tests.helpers.Tiny",
            f"--model={__name__}.{model}",
            "--trainer.accelerator=cpu",
            *flags,
        ]
    )
    assert [path.name for path in Path().glob("*.csv")] == [name]
    assert len(read(name)) == 1 + 7


def test_two_ranks_write_what_one_does():
    with python(__file__) as process:
        assert finish(process, timeout=240).count("both ranks were told") == 2
    assert read("uneven.csv")[1:] == [[str(n), str(2 * n)] for n in range(7)]
    assert read("idle.csv")[1:] == [["0", "0"]]
    assert read("rows.csv") == ROWS_WRITTEN
    for name in ("stock.csv", "padded.csv"):
        assert read(name)[1:] == [[str(n), str(10 + n)] for n in range(5)]


def on_two_ranks():
    two = {"devices": 2, "strategy": "ddp"}
    predict(Doubles(), Tiny(batch_size=3), "uneven.csv", **two)
    predict(Doubles(), Tiny(eval_count=1), "idle.csv", **two)
    predict(Doubles(), WithRows(), "rows.csv", **two)

    numbers = list(range(10, 15))
    predict(Returns(lambda batch: batch), DataLoader(numbers, batch_size=2), "stock.csv", **two)
    padding = torch.utils.data.DistributedSampler(numbers)  # repeats a row to even out the ranks
    predict(
        Returns(lambda batch: batch), DataLoader(numbers, batch_size=2, sampler=padding), "padded.csv", **two
    )

    with pytest.raises(DataError, match="no column 'name'"):
        predict(Doubles(), LacksAColumn(), **two)
    print("both ranks were told")
    sys.stdout.flush()
    dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    on_two_ranks()
