import csv
import math
import random
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from nltk.translate.bleu_score import corpus_bleu

from datamodules import DataError, DialogDataModule
from models._shared.reply_metrics import BLEU, Distinct
from models.dialog import HRED, GraphModel, Seq2Seq, Transformer
from tests.dialog.files import TRAIN, module, plain_pairs, write_generated
from tests.helpers import CHECKOUT, quiet_trainer, run_python

MODELS = [Seq2Seq, Transformer, HRED, GraphModel]


def untrained(kind, tmp_path, **options):
    torch.manual_seed(0)
    data = DialogDataModule(**write_generated(tmp_path), layout=kind.layouts[0], response_length=8, **options)
    return kind(data.sizes, width=16, layers=2).eval(), data


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_overfits_and_writes_its_replies(kind, tmp_path):
    torch.manual_seed(0)
    dialogues = [*TRAIN[:2], ["fine thanks", "good", "=not so well , i am afraid"], ["good", "hello there"]]
    separate = kind is Seq2Seq
    data = module(
        tmp_path,
        dialogues,
        dialogues,
        layout=kind.layouts[0],
        keep_overlap=True,
        separate_vocabularies=separate,
    )
    model, trainer = (
        kind(data.sizes, width=32, dropout=0, lr=0.01),
        quiet_trainer(max_epochs=80, limit_val_batches=0),
    )
    trainer.fit(model, data)
    (scores,) = trainer.test(model, data, verbose=False)
    words = [word for _, reply in plain_pairs(dialogues) for word in reply.split()]
    assert scores["test/perplexity"] < 1.1
    assert (scores["test/bleu"], scores["test/distinct-1"]) == pytest.approx(
        (1, len(set(words)) / len(words))
    )
    trainer.predict(model, data)
    with Path("prediction.csv").open() as file:
        written = [(row["context"], row["reply"]) for row in csv.DictReader(file)]
    assert written == [(context, reply.replace("=", "'=")) for context, reply in plain_pairs(dialogues)]


@pytest.mark.parametrize("kind", MODELS)
def test_scores_are_token_weighted_at_any_batch_size(kind, tmp_path):
    model, data = untrained(kind, tmp_path)
    alone = replace(data, eval_batch_size=1)
    losses = [loss for batch in alone.test_dataloader() for loss in model(batch).tolist()]
    assert len(losses) == sum(batch.response_mask.sum() - 1 for batch in alone.test_dataloader())
    (one,), (all_at_once,) = (quiet_trainer().test(model, own, verbose=False) for own in (alone, data))
    assert one == pytest.approx(all_at_once, rel=1e-5)
    assert one["test/perplexity"] == pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-5)


@pytest.mark.parametrize("kind", MODELS)
def test_generating_step_by_step_agrees_with_one_pass(kind, tmp_path):
    model, data = untrained(kind, tmp_path, eval_batch_size=1)
    model.decoder.bias.data[:4] = -99
    model.decoder.norm.weight.data.normal_()  # or a new model only repeats its last token
    batch, seen = next(iter(data.val_dataloader())), []
    reply = torch.cat([batch.response[:, :1], model.generate(batch)], 1)
    model.decoder.norm.register_forward_hook(lambda _, inputs, vectors: seen.append(vectors))
    model(batch._replace(response=reply, response_mask=reply > -1))
    assert reply.shape == (1, 7)
    assert torch.equal(model.decoder._logits(seen[0]).argmax(2), reply[:, 1:])


@pytest.mark.parametrize("kind", MODELS)
def test_mixed_precision_reaches_every_weight(kind, tmp_path):
    model, data = untrained(kind, tmp_path)
    (batch,) = data.train_dataloader()
    with torch.autocast("cpu", torch.bfloat16):
        model.train()(batch).mean().backward()
        assert len(model.generate(batch)) == len(batch.example_id)
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_the_graph_model_uses_its_edges_and_needs_them(tmp_path):
    model, data = untrained(GraphModel, tmp_path)
    (chain,), (none,) = (replace(data, edges=rules).val_dataloader() for rules in (["chain"], []))
    assert not torch.allclose(model(chain), model(none))
    with pytest.raises(DataError, match="needs the graph layout"):
        GraphModel(replace(data, layout="flat").sizes)


def padded(rows):
    ids = torch.tensor([row + [0] * (9 - len(row)) for row in rows])
    return ids, ids > 0


@pytest.mark.parametrize("shortest", [4, 7])
def test_bleu_is_nltks_and_distinct_counts_sets(shortest):
    draw = random.Random(0)
    replies = [draw.choices([1, 2], k=draw.randint(shortest, 9)) for _ in range(40)]
    references = [draw.choices([1, 1, 2, 3], k=draw.randint(5, 9)) for _ in range(40)]
    bleu, distinct = BLEU(), Distinct(pairs=True)
    for some in (slice(15), slice(15, None)):
        bleu.update(*padded(replies[some]), *padded(references[some]))
        distinct.update(*padded(replies[some]))
    assert bleu.compute() == pytest.approx(corpus_bleu([[own] for own in references], replies))
    bigrams = [pair for reply in replies for pair in pairwise(reply)]
    assert distinct.compute() == pytest.approx(len(set(bigrams)) / len(bigrams))


def test_two_ranks_score_as_one_does_even_when_one_has_no_rows(tmp_path):
    assert run_python(CHECKOUT / "tests" / "dialog" / "two_ranks.py", cwd=tmp_path).count("agreed") == 2
