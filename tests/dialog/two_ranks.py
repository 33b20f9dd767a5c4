"""Trains each dialogue model on two ranks, then compares its test scores and replies with one device's."""

import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from models.dialog import HRED, GraphModel, Seq2Seq, Transformer
from tests.dialog.files import TRAIN, module
from tests.helpers import quiet_trainer

rank = os.environ.get("LOCAL_RANK", "0")
for kind, held_out in {
    HRED: TRAIN,
    Seq2Seq: TRAIN[1:2],
    Transformer: TRAIN[1:],
    GraphModel: TRAIN[1:2],
}.items():
    torch.manual_seed(0)
    data = module(Path(rank), TRAIN, held_out, layout=kind.layouts[0], batch_size=2, keep_overlap=True)
    model = kind(data.sizes, width=16, lr=0.02)
    quiet_trainer(devices=2, strategy="ddp", max_epochs=15, limit_val_batches=0).fit(model, data)
    (two := quiet_trainer(devices=2, strategy="ddp")).predict(model, data)
    (scores,) = two.test(model, data, verbose=False)
    dist.barrier()
    shared = Path("prediction.csv").read_text()
    for metric in model.modules():
        metric.sync_on_compute = metric._to_sync = False
    (alone := quiet_trainer(default_root_dir=rank)).predict(model, data)
    assert alone.test(model, data, verbose=False)[0] == pytest.approx(scores, rel=1e-4)
    assert Path(rank, "prediction.csv").read_text() == shared
    dist.barrier()
print("agreed", flush=True)
os._exit(0)
