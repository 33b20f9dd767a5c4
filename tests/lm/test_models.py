import csv
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from datamodules import ExactResume, LanguageModelDataModule
from datamodules.cli import main, presets
from models._shared import softmax
from models._shared.tasks.language import LanguageTask
from models.lstm import LSTM
from models.transformer_xl import RelativeAttention, TransformerXL
from tests.helpers import CHECKOUT, finish, python, quiet_trainer, run_python
from tests.lm.files import write, write_generated, write_layout

SHAPES = {
    LSTM: {"embedding": 16, "hidden": 16},
    TransformerXL: {"width": 16, "layers": 2, "heads": 2, "inner": 16},
}
PRESETS = [name for name in presets.names() if "Language" in presets.load(name)["data"]["class_path"]]
each_model = pytest.mark.parametrize("kind", SHAPES)


def build(kind, data, **options):
    torch.manual_seed(0)
    return kind(data.sizes, **(SHAPES[kind] | options))


def scores(model, data):
    return {k: v for found in quiet_trainer().validate(model, data, verbose=False) for k, v in found.items()}


@pytest.fixture
def data(tmp_path):
    return LanguageModelDataModule(**write_generated(tmp_path / "raw"), batch_size=8)


@each_model
@pytest.mark.parametrize("layout", ["contiguous", "shuffled", "sentences"])
def test_a_uniform_model_scores_the_vocabulary_size(kind, data, layout):
    data = replace(data, layout=layout, tokenizer="character", extra_val={"other": "test.txt"})
    model, size = build(kind, data), data.sizes["vocabulary"]
    for parameter in model.head.parameters():
        parameter.data.zero_()
    expected = {"perplexity": size, "bpc": math.log2(size)}
    assert scores(model, data) == pytest.approx(
        {f"val/{s}{k}": v for s in ("", "other/") for k, v in expected.items()}
    )


@each_model
@pytest.mark.parametrize(("context", "cutoffs"), [(0, None), (4, [5, 12])])
def test_carried_state_makes_short_windows_equal_one_long_one(kind, data, context, cutoffs):
    memory = {"memory_length": 999} if kind is TransformerXL else {}
    whole = replace(data, eval_batch_size=1, sequence_length=len(data.tokens("val")))
    (batch,) = whole.val_dataloader()
    model = build(kind, whole, cutoffs=cutoffs, **memory).eval()
    # The first window's context is start symbols, so the long window gets them too.
    padding = torch.nn.functional.pad
    losses = model(
        batch._replace(
            inputs=padding(batch.inputs, (context, 0)), targets=padding(batch.targets, (context, 0))
        )
    )[0]
    short = replace(whole, sequence_length=7, context_length=context)
    found = scores(build(kind, short, cutoffs=cutoffs, **memory), short)["val/perplexity"]
    assert found == pytest.approx(losses[0, context:].mean().exp().item(), rel=1e-5)


def test_relative_attention_equals_the_papers_sum_term_by_term():
    torch.manual_seed(0)
    attention, seen, sinusoids = RelativeAttention(4, 1), torch.randn(1, 5, 4), torch.randn(5, 4)
    u, v = (bias.data.normal_().flatten() for bias in (attention.content_bias, attention.distance_bias))
    found = attention(seen, sinusoids, torch.arange(3, 5)[:, None] - torch.arange(5))[0]
    keys, values = attention.key_value(seen[0]).chunk(2, -1)
    for place in (3, 4):
        query, far = attention.query(seen[0, place]), attention.distance(sinusoids)
        terms = torch.stack([(query + u) @ keys[j] + (query + v) @ far[place - j] for j in range(place + 1)])
        torch.testing.assert_close(
            found[place - 3], attention.output((terms / 2).softmax(0) @ values[: place + 1])
        )


@each_model
@pytest.mark.parametrize("options", [{}, {"tied": False}, {"cutoffs": [50, 201]}])
def test_the_models_learn_and_every_parameter_gets_a_gradient(kind, options):
    data = LanguageModelDataModule(variant="synthetic", sequence_length=16)
    model = build(kind, data, lr=0.03, dropout=0, **options)
    trainer = quiet_trainer(
        max_epochs=2, precision="bf16-mixed" if options and kind is TransformerXL else "32-true"
    )
    trainer.fit(model, data)
    assert trainer.callback_metrics["val/perplexity"] < 60  # of 202
    model.zero_grad()
    batch = next(iter(data.train_dataloader()))
    model(batch._replace(targets=batch.targets * 0))[0].sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@each_model
@pytest.mark.parametrize("accumulate", [1, 2])
def test_carried_state_survives_a_checkpoint(kind, data, accumulate, tmp_path):
    class EveryBatch(ModelCheckpoint):
        def on_train_batch_end(self, trainer, *_):
            trainer.save_checkpoint(tmp_path / f"{trainer.fit_loop.total_batch_idx}.ckpt", weights_only=False)

    def fit(path=None, callbacks=()):
        options = {
            "accumulate_grad_batches": accumulate,
            "val_check_interval": 3,
            "enable_checkpointing": True,
        }
        model = build(kind, data)
        quiet_trainer(max_epochs=2, callbacks=[ExactResume(0), *callbacks], **options).fit(
            model, data, ckpt_path=path
        )
        return model.state_dict()

    unbroken = fit(callbacks=[EveryBatch()])
    for batch in (0, 1, 2, len(data.train_dataloader()) - 1, len(data.train_dataloader()) + 1):
        torch.testing.assert_close(fit(tmp_path / f"{batch}.ckpt", [EveryBatch()]), unbroken, rtol=0, atol=0)


def test_on_two_ranks_state_resumes_and_scores_as_on_one(data):
    run_python(Path(__file__).with_name("two_ranks.py"), data.root)
    unbroken, resumed, perplexity = torch.load("result.pt")
    torch.testing.assert_close(unbroken, resumed, rtol=0, atol=0)
    model = build(LSTM, data, dropout=0, cutoffs=[9])
    quiet_trainer(max_epochs=1).fit(model, data, ckpt_path="step=2.ckpt")
    torch.testing.assert_close(model.state_dict(), unbroken, rtol=1e-4, atol=1e-5)
    assert scores(model, replace(data, eval_batch_size=1))["val/perplexity"] == pytest.approx(
        perplexity, rel=1e-4
    )


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_trains_on_files_in_its_real_layout(name, tmp_path):
    limits = ["--trainer.max_steps=1", "--trainer.limit_val_batches=1", "--trainer.accelerator=cpu"]
    main(
        [
            "fit",
            "--data",
            name,
            f"--data.root={write_layout(name, tmp_path / 'raw')}",
            "--data.batch_size=2",
            *limits,
        ]
    )
    (path,) = tmp_path.glob("lightning_logs/*/checkpoints/*step=1.ckpt")
    assert torch.load(path)["datamodule_hyper_parameters"]["variant"] == name


def test_the_papers_config_runs_with_its_schedule(tmp_path):
    root = write_layout("ptb", tmp_path / "raw")
    with pytest.warns(UserWarning, match="will be overridden"):
        main(
            [
                "fit",
                f"--config={CHECKOUT}/configs/papers/zaremba-small.yaml",
                f"--data.root={root}",
                "--trainer.max_epochs=5",
            ]
        )
    (path,) = tmp_path.glob("lightning_logs/*/checkpoints/*.ckpt")
    assert torch.load(path)["optimizer_states"][0]["param_groups"][0]["lr"] == 5  # for the sixth epoch


def test_own_files_through_the_cli_and_predictions_cover_every_token():
    write("texts/a.txt", "one two three\n" * 99)
    main(
        [
            "fit",
            "--data=text",
            "--data.train=texts/*.txt",
            "--model=models.lstm.LSTM",
            "--trainer.max_steps=1",
        ]
    )
    main(["predict", "--ckpt_path", str(next(Path().glob("lightning_logs/*/checkpoints/*.ckpt")))])
    rows = [line.split(",") for line in Path("prediction.csv").read_text().splitlines()[1:]]
    assert sum(int(row[1]) for row in rows) == 16


def test_losses_in_pieces_equal_those_of_one_softmax(monkeypatch):
    monkeypatch.setattr(softmax, "_LOGITS_AT_ONCE", 7 * 130)
    vectors, layer, targets = torch.randn(300, 5), torch.nn.Linear(5, 7), torch.arange(300) % 7
    targets[::9] = -100
    ours = softmax.token_losses(vectors.requires_grad_(), layer.weight, layer.bias, targets)
    plain = torch.nn.functional.cross_entropy(layer(vectors), targets, reduction="none")
    torch.testing.assert_close(
        *((own, torch.autograd.grad(own.mean(), layer.weight)) for own in (ours, plain))
    )


def by_document(data):
    """Predict a document for each kind of token, so that every one is spread over batches and ranks."""
    data.predicted_documents = lambda batch: torch.where(batch.targets < 0, -1, batch.targets % 5)
    return data


def check_uniform_losses_by_document(data):
    counts = Counter(token % 5 for token in data.tokens("test").tolist())
    header, *rows = csv.reader(Path("prediction.csv").read_text().splitlines())
    assert header == ["example_id", "tokens", "loss"]
    assert [(int(row[0]), int(row[1])) for row in rows] == sorted(counts.items())
    expected = [counts[number] * math.log(data.sizes["vocabulary"]) for number in sorted(counts)]
    assert [float(row[2]) for row in rows] == pytest.approx(expected)


def predict_uniformly(data, **options):
    model = build(LSTM, data)
    for parameter in model.head.parameters():
        parameter.data.zero_()
    quiet_trainer(**options).predict(model, by_document(data))


@pytest.mark.parametrize("context", [0, 3])
def test_named_files_get_one_row_for_each_document(data, context):
    data = replace(data, sequence_length=4, context_length=context, eval_batch_size=2)
    predict_uniformly(data)
    check_uniform_losses_by_document(data)


def test_documents_are_summed_over_two_ranks(data):
    script = f"""
from datamodules import LanguageModelDataModule
from tests.lm.test_models import predict_uniformly
data = LanguageModelDataModule(root={str(data.root)!r}, batch_size=8, sequence_length=4)
predict_uniformly(data, devices=2, strategy="ddp")
"""
    with python(write("two.py", script)) as process:
        finish(process, timeout=240)
    check_uniform_losses_by_document(data)


def test_a_network_with_no_state_can_use_the_task(data):
    class Bigram(LanguageTask):
        def __init__(self, sizes, lr=0.1, predictions="prediction.csv"):
            super().__init__(sizes)
            self.save_hyperparameters()
            self.embedding = torch.nn.Embedding(sizes["vocabulary"], 8)
            self.head = softmax.Head(self.embedding, width=8, tied=False, cutoffs=None)

        def encode(self, inputs, state):
            return self.embedding(inputs), None

    model = Bigram(data.sizes)
    before = scores(model, data)["val/perplexity"]
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, data)
    trainer.save_checkpoint("bigram.ckpt", weights_only=False)
    assert scores(Bigram.load_from_checkpoint("bigram.ckpt"), data)["val/perplexity"] < before
