import zipfile

import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.mind_peers import padded_scores
from datamodules import DataError, MindDataModule
from models.nrms import NRMS
from tests.helpers import quiet_trainer
from tests.mind.files import EVERYTHING, read_plainly, write_by_hand, write_generated
from tests.mind.test_metrics import plain_means

SMALL = {"embedding": 16, "heads": 2, "head_width": 8, "query": 8}


def build(data, **options):
    torch.manual_seed(0)
    return NRMS(data.sizes, **(SMALL | options))


@pytest.fixture
def root(tmp_path):
    return write_generated(tmp_path / "raw")["root"]


def test_scores_and_gradients_equal_those_on_padded_titles(root):
    data = MindDataModule(root=root)
    model, batch = build(data).eval(), next(iter(data.train_dataloader()))
    slots = torch.cat([batch.history, batch.candidates], 1)
    inputs = batch.news.title[slots], batch.news.category[slots], batch.history_mask, batch.candidate_mask
    ours, padded = model(batch), padded_scores(model, *inputs)
    torch.testing.assert_close(ours, padded)
    gradients = [
        torch.autograd.grad(s.log_softmax(1)[:, 0].mean(), list(model.parameters())) for s in (ours, padded)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["default", "everything"])
def test_cached_evaluation_equals_direct_scoring_at_any_batch_size(root, options):
    data = MindDataModule(root=root, **options)
    model = build(data, lr=0.01)
    trainer = quiet_trainer(
        max_epochs=2, num_sanity_val_steps=1
    )  # stale vectors would show in the last epoch
    trainer.fit(model, data)
    logged = [trainer.callback_metrics[f"val/{name}"].item() for name in ("auc", "mrr", "ndcg@5", "ndcg@10")]
    direct = [
        (scores[mask].tolist(), labels[mask].tolist())
        for batch in data.val_dataloader()
        for scores, labels, mask in zip(model.eval()(batch), batch.labels, batch.candidate_mask, strict=True)
    ]
    assert logged == pytest.approx(plain_means(direct), abs=1e-6)
    data.eval_batch_size = 1
    assert quiet_trainer().validate(model, data, verbose=False)[0]["val/auc"] == pytest.approx(
        logged[0], abs=1e-6
    )


def test_an_evaluation_encodes_each_article_once(root):
    data, encoded = MindDataModule(root=root, batch_size=2), []
    encode = (model := build(data)).encode_news
    model.encode_news = lambda news: encoded.extend(news.id.tolist()) or encode(news)
    quiet_trainer().validate(model, data, verbose=False)
    assert len(encoded) == len(set(encoded)) == len(read_plainly(root / "dev")[0]) + 1


def test_empty_histories_and_missing_negatives_give_a_right_loss(tmp_path):
    data = MindDataModule(root=write_by_hand(tmp_path))
    model, gather = build(data), data.train_dataloader().gather
    model.log = lambda *_, **__: None
    assert model.training_step(gather(np.array([3]), 0)).item() == 0  # a click with no rival
    model.training_step(gather(np.array([1, 2]), 0)).backward()  # no history at all
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("options", [EVERYTHING, {"fields": ["category"]}, {"fields": ["title"]}])
@pytest.mark.parametrize("pretrained", [False, True])
def test_every_parameter_is_trained_as_ddp_needs_and_zero_rows_are_fine(root, bert, options, pretrained):
    data = MindDataModule(root=root, tokenizer=bert if pretrained else "word", batch_size=4, **options)
    model = build(data, encoder=bert if pretrained else None)
    model.log = lambda *_, **__: None
    model.training_step(next(iter(data.train_dataloader()))).backward()
    assert [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None] == []
    model.eval().validation_step(data.val_dataloader().gather(np.arange(0), 0))
    assert model.val_metrics["auc"].count == 0


def test_an_encoder_refuses_another_tokenizer(root, bert):
    with pytest.raises(DataError, match=r"--data\.tokenizer"):
        build(MindDataModule(root=root), encoder=bert)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_synthetic_signal_is_learnt(precision):
    data = MindDataModule(variant="synthetic", history_length=10, title_length=6)
    trainer = quiet_trainer(max_epochs=2, precision=precision)
    trainer.fit(build(data, lr=0.01), data)
    assert trainer.callback_metrics["val/auc"] > 0.65


def test_glove_vectors_start_the_embeddings_once(tmp_path):
    data, path = MindDataModule(root=write_by_hand(tmp_path)), tmp_path / "glove.txt"
    path.write_text("4 2\nRain 9 9\nrain 1 2\nrain . . 7 7\nGolf 3 4\nGOLF 8 8\nabsent 5 6\n")
    model, rows = (
        build(data, embedding=2, glove=path, lr=0.1),
        [data.vocabulary().index(w) for w in ("rain", "golf")],
    )
    quiet_trainer(max_epochs=0).fit(model, data)
    assert model.text.embedding[rows].tolist() == [[1, 2], [3, 4]]

    (trainer := quiet_trainer(max_epochs=1)).fit(model, data)
    trainer.save_checkpoint("tuned.ckpt", weights_only=False)
    quiet_trainer(max_epochs=0).fit(tuned := NRMS.load_from_checkpoint("tuned.ckpt"), data)
    assert tuned.text.embedding[rows].tolist() == model.text.embedding[rows].tolist() != [[1, 2], [3, 4]]
    with pytest.raises(DataError, match="line 2: the vector has 2 values, and embedding is 16"):
        quiet_trainer(max_epochs=0).fit(build(data, glove=path), data)


def test_predict_writes_the_leaderboards_file(root):
    data = MindDataModule(root=root, batch_size=4)
    scores = [
        row[row.isfinite()].tolist() for batch in quiet_trainer().predict(build(data), data) for row in batch
    ]
    expected = ""
    for row, line in zip(scores, read_plainly(root / "test")[1], strict=True):
        order = sorted(range(len(line[4].split())), key=lambda place, row=row: -row[place])
        expected += f"{line[0]} [{','.join(str(order.index(place) + 1) for place in range(len(row)))}]\n"
    with zipfile.ZipFile("prediction.zip") as archive:
        assert archive.namelist() == ["prediction.txt"]
        assert archive.read("prediction.txt").decode() == expected


def test_impression_ids_that_are_not_numbers_come_from_the_datamodule(root):
    data = MindDataModule(root=root, batch_size=4)
    raw_ids = [f"-imp{number}" for number in range(len(read_plainly(root / "test")[1]))]
    data.impression_ids = lambda: pa.array(raw_ids)
    quiet_trainer().predict(build(data), data)
    lines = zipfile.ZipFile("prediction.zip").read("prediction.txt").decode().splitlines()
    assert [line.split()[0] for line in lines] == raw_ids
