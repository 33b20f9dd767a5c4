import csv
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules import CriteoDataModule, DataError
from models._shared.metrics import HistogramAUC
from models.dlrm import DLRM
from tests.criteo.files import write_generated
from tests.helpers import quiet_trainer


def plain_auc(logits, labels):
    clicks, others = (
        [x for x, label in zip(logits, labels, strict=True) if label == kind] for kind in (1, 0)
    )
    return sum((a > b) + (a == b) / 2 for a in clicks for b in others) / len(clicks) / len(others)


@pytest.fixture
def data(tmp_path):
    return CriteoDataModule(**write_generated(tmp_path / "raw"), batch_size=4)


@given(st.lists(st.floats(-40, 40, width=32) | st.floats(0, 2**-11, width=32), min_size=2, max_size=40))
def test_the_auc_is_within_its_stated_error(logits):
    labels, metric = [place % 3 == 0 for place in range(len(logits))], HistogramAUC()
    for some in (slice(5), slice(5, None)):
        metric.update(torch.tensor(logits[some]), torch.tensor(labels[some]))
    assert abs(metric.compute() - plain_auc(logits, labels)) <= metric.error_bound() + 1e-6


def test_the_auc_counts_90_million_rows_exactly_in_fixed_memory():
    metric = HistogramAUC()
    metric.update(torch.tensor([0.0, 1, 2, 3]), torch.tensor([0.0, 1, 0, 1]))
    metric.counts *= 22_500_000
    metric.update(torch.tensor([3.0]), torch.tensor([1.0]))
    assert (metric.counts.sum(), metric.counts.nbytes) == (90_000_001, 4 << 20)
    assert (metric.compute(), metric.error_bound()) == (pytest.approx(0.75), 0)


def test_logits_equal_a_plain_loop_over_pairs(data):
    model, batch = DLRM(data.sizes, bottom=[8], top=[8]), next(iter(data.train_dataloader()))
    tables = model.table.weight.split(data.sizes["cardinalities"])
    for dense, ids, logit in zip(batch.dense, batch.categorical, model(batch), strict=True):
        vectors = [model.bottom(dense), *(table[number] for table, number in zip(tables, ids, strict=True))]
        products = torch.stack([a @ b for place, a in enumerate(vectors) for b in vectors[:place]])
        torch.testing.assert_close(model.top(torch.cat([vectors[0], products]))[0], logit)


def test_a_step_touches_only_the_rows_in_its_batch(data):
    model, batch = DLRM(data.sizes), next(iter(data.train_dataloader()))
    before = model.table.weight.detach().clone()
    quiet_trainer(max_steps=1).fit(model, data)
    changed = (model.table.weight != before).any(1).nonzero()[:, 0]
    assert torch.equal(changed, (batch.categorical + model.starts).unique())


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_it_learns_and_logs_what_a_plain_calculation_gives(precision):
    data = CriteoDataModule(variant="synthetic", synthetic_rows=7000, batch_size=128, min_count=30)
    torch.manual_seed(0)
    model, trainer = (
        DLRM(data.sizes, bottom=[16], top=[32], lr=0.05),
        quiet_trainer(max_epochs=3, precision=precision),
    )
    trainer.fit(model, data)
    assert trainer.callback_metrics["val/auc"] > 0.68
    (logged,) = quiet_trainer().validate(model, data, verbose=False)
    logits, labels = zip(
        *(
            pair
            for b in data.val_dataloader()
            for pair in zip(model(b).tolist(), b.label.tolist(), strict=True)
        ),
        strict=True,
    )
    assert logged["val/auc"] == pytest.approx(
        plain_auc(logits, labels), abs=logged["val/auc_error_bound"] + 1e-6
    )
    losses = [math.log1p(math.exp(-x if label else x)) for x, label in zip(logits, labels, strict=True)]
    assert logged["val/log_loss"] == pytest.approx(np.mean(losses))


@pytest.mark.parametrize("columns", [None, ["I1"], ["C1", "C2"]])
def test_any_columns_train_and_predict_in_file_order_and_zero_rows_are_fine(data, columns):
    data.columns = columns
    model = DLRM(data.sizes)
    quiet_trainer(max_epochs=1).fit(model, data)
    predicted = torch.cat(quiet_trainer().predict(model, data)).tolist()
    header, *rows = csv.reader(Path("prediction.csv").read_text().splitlines())
    assert (header, [int(row[0]) for row in rows]) == (["example_id", "probability"], list(range(9)))
    assert [float(row[1]) for row in rows] == pytest.approx(predicted)
    assert model(data.val_dataloader().gather(np.arange(0), 0)).shape == (0,)


def test_hybrid_batches_are_refused(data):
    with pytest.raises(DataError, match="your own model"):
        DLRM(data.sizes | {"hybrid_parallel": True})
