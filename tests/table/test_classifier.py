import csv
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device

from datamodules import TableDataModule
from datamodules.cli import main
from models.classifier import Classifier
from tests.helpers import quiet_trainer
from tests.lm.files import pack, write
from tests.table.files import spelt


def fitted(data, epochs=2, precision="32-true", **options):
    torch.manual_seed(0)
    model = Classifier(data.sizes, **({"width": 16, "lr": 0.02} | options))
    quiet_trainer(max_epochs=epochs, precision=precision).fit(model, data)
    (logged,) = quiet_trainer().validate(model, data, verbose=False)
    pairs = [(model.eval()(batch).detach(), batch.labels) for batch in data.val_dataloader()]
    return model, logged, *(torch.cat(column) for column in zip(*pairs, strict=True))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_it_learns_classes_and_logs_what_a_plain_count_gives(precision):
    _, logged, logits, labels = fitted(TableDataModule(variant="synthetic"), precision=precision)
    guesses = logits.argmax(1)
    f1 = [
        2 * ((guesses == n) & (labels == n)).sum() / ((guesses == n).sum() + (labels == n).sum())
        for n in range(4)
    ]
    assert logged == pytest.approx(
        {"val/accuracy": (guesses == labels).float().mean().item(), "val/macro_f1": float(np.mean(f1))}
    )
    assert logged["val/accuracy"] > 0.7


def test_it_learns_large_targets_from_a_numeric_column():
    table = [["text", "size", "price"], *(["flat", n % 50, 1e7 + 1e5 * (n % 50)] for n in range(600))]
    data = TableDataModule(
        train=write("t.csv", spelt(table)), label="price", numeric=["size"], task="regression"
    )
    _, logged, predicted, prices = fitted(data, epochs=8, dropout=0)
    errors = (predicted - prices).double().numpy()
    assert logged == pytest.approx(
        {"val/mae": abs(errors).mean(), "val/rmse": (errors**2).mean() ** 0.5}, rel=1e-3
    )
    assert logged["val/rmse"] < prices.std() / 5


@pytest.mark.parametrize("pretrained", [False, True])
def test_outputs_do_not_depend_on_padding_and_every_parameter_is_trained(bert, pretrained):
    table = spelt(
        [["a", "b", "label"], ["golf winners more rain", "news", "x"], ["the", "rain", "y"], ["", "", "x"]]
    )
    tokenizer = bert if pretrained else "word"
    data = TableDataModule(
        train=write("t.csv", table), val=write("v.csv", table), text=["a", "b"], tokenizer=tokenizer
    )
    model, gather = (
        Classifier(data.sizes, encoder=bert if pretrained else None).eval(),
        data.val_dataloader().gather,
    )
    together = model(gather(np.arange(3), 0))
    torch.testing.assert_close(together, torch.cat([model(gather(np.array([row]), 0)) for row in range(3)]))
    together.square().sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    model.log = lambda *_, **__: None
    model.validation_step(gather(np.arange(0), 0))


def test_the_cli_trains_on_a_users_file_and_predicts_in_input_order_as_text():
    write(
        "my.csv", spelt([["Review", "Stars"], *[["bad thing", "=1+1"], ["a good thing indeed", "-1"]] * 40])
    )
    flags = ["--data.train", "my.csv", "--data.text", "[review]", "--data.label", "stars", "--model.lr=0.03"]
    main(["fit", "--data", "table", *flags])
    write("new.csv", "review\nbad\ngood thing indeed\nbad thing\n")
    main(["predict", "--ckpt_path", str(next(Path().glob("*/*/checkpoints/*"))), "--data.predict", "new.csv"])
    found = list(csv.DictReader(Path("prediction.csv").read_text().splitlines()))
    assert [(row["example_id"], row["prediction"]) for row in found] == [
        ("0", "'=1+1"),
        ("1", "-1"),
        ("2", "'=1+1"),
    ]


@pytest.mark.parametrize("name", ["sst2", "banking77"])
def test_presets_train_on_files_in_their_real_layout(name, tmp_path):
    if name == "sst2":
        labelled = "sentence\tlabel\n" + '" a film \t1\nno \t0\n' * 9
        files = {
            "train.tsv": labelled,
            "dev.tsv": labelled,
            "test.tsv": "index\tsentence\n0\tfilm\n",
            "original/a.txt": "",
        }
        pack(tmp_path / "raw/SST-2.zip", {f"SST-2/{file}": text for file, text in files.items()})
    else:
        for file in ("train.csv", "test.csv"):
            write(
                f"raw/{file}", spelt([["text", "category"], *[["\nmy card?", "card"], ["a fee", "fee"]] * 9])
            )
    main(["fit", "--data", name, "--data.root=raw", "--trainer.max_epochs=1"])
    (path,) = tmp_path.glob("lightning_logs/*/checkpoints/*")
    assert torch.load(path)["hyper_parameters"]["sizes"]["classes"] in (["0", "1"], ["card", "fee"])


def test_a_batch_moves_whole_to_another_device():
    batch = next(iter(TableDataModule(variant="synthetic", numeric=["score"]).val_dataloader()))
    moved = move_data_to_device(batch, torch.device("meta"))
    assert all(
        tensor.is_meta for tensor in (moved.example_id, *moved.inputs.values(), moved.labels, moved.features)
    )


def test_the_prediction_file_has_every_classs_probability():
    table = spelt([["text", "label"], ["a", "no"], ["b", "yes"]])
    data = TableDataModule(train=write("t.csv", table), val=write("v.csv", table))
    model = Classifier(data.sizes)
    model.output.weight.data.zero_()
    model.output.bias.data = torch.tensor([1.0, 3.0]).log()
    quiet_trainer().predict(model, data)
    header, *rows = csv.reader(Path("prediction.csv").read_text().splitlines())
    assert header == ["example_id", "prediction", "probability", "probability_no", "probability_yes"]
    assert [row[:2] for row in rows] == [["0", "yes"], ["1", "yes"]]
    assert [float(cell) for cell in rows[0][2:]] == pytest.approx([0.75, 0.25, 0.75])


def test_copies_of_rows_with_random_labels_score_no_better_than_chance():
    draw = random.Random(0)
    lines = [f"w{number} v{number},{draw.choice('ab')}\n" for number in range(1000)]
    Path("copies.csv").write_text("text,label\n" + "".join(lines * 3))
    data = TableDataModule(train="copies.csv", batch_size=64)
    torch.manual_seed(0)
    model = Classifier(data.sizes, lr=0.01)
    trainer = quiet_trainer(max_epochs=4)
    trainer.fit(model, data)
    (held_out,) = trainer.validate(model, data, verbose=False)
    (memorised,) = trainer.validate(model, data.train_dataloader(), verbose=False)
    assert memorised["val/accuracy"] > 0.9
    assert held_out["val/accuracy"] == pytest.approx(0.5, abs=0.15)  # three deviations for 100 rows
