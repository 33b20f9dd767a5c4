"""A tiny corpus, a user's own model, and ways to run and compare them."""

import hashlib
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torchmetrics import MeanMetric

from datamodules import CorpusDataModule
from datamodules.core.module import Split
from datamodules.core.storage.cache import Recipe

CHECKOUT = Path(__file__).parents[1]


class Numbers(NamedTuple):
    example_id: torch.Tensor
    epoch: int


@dataclass(kw_only=True, eq=False)
class Tiny(CorpusDataModule):
    batch_size: int = 4
    examples: int = 18
    eval_examples: int = 7
    words: tuple[str, ...] = ("a", "b")

    def recipe(self):
        def build(writer, scratch):
            writer.append("train.ids", np.arange(self.examples))
            writer.append_strings("vocabulary.words", self.words)
            writer.meta["sizes"] = {}

        return Recipe("tiny", {"examples": self.examples, "words": self.words}, [], build)

    def split(self, stage):
        return Split(
            self.fixed_plan(stage, self.examples if stage == "train" else self.eval_examples), _numbers
        )


def _numbers(ids, epoch):
    return Numbers(torch.from_numpy(ids), epoch)


def digest(value):
    """Changes with any value, shape or dtype anywhere in a batch."""
    if isinstance(value, torch.Tensor):
        value = value.dtype, value.shape, value.numpy().tobytes()
    elif isinstance(value, dict):
        value = {key: digest(item) for key, item in value.items()}
    elif isinstance(value, tuple | list):
        value = [digest(item) for item in value]
    return hashlib.sha1(repr(value).encode()).hexdigest()[:12]


def ids_of(batches):
    return [number for batch in batches for number in batch.example_id.tolist()]


class Probe(LightningModule):
    """Knows nothing of the project. It records its batches, and its weights depend on their order."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(-1, 1, 8))
        self.dropout = torch.nn.Dropout(dropout)
        self.mean_id = MeanMetric().set_dtype(torch.float64)
        self.trained, self.digests, self.evaluated = [], [], []

    def training_step(self, batch):
        self.trained.append(batch.example_id.tolist())
        self.digests.append(digest(batch))
        features = (batch.example_id[:, None] * torch.arange(1, 9)).sin()
        return (self.dropout(features) @ self.weight - batch.example_id.cos()).square().mean()

    def validation_step(self, batch, batch_idx=0, dataloader_idx=0):
        self.evaluated.append(batch.example_id.tolist())
        self.mean_id.update(batch.example_id.double())
        self.log("mean_id", self.mean_id, batch_size=len(batch.example_id))

    test_step = validation_step

    def predict_step(self, batch):
        return batch.example_id

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.05)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)
        return [optimizer], [schedule]


def quiet_trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults = {"accelerator": "cpu", "enable_checkpointing": False, "num_sanity_val_steps": 0}
    return Trainer(**(quiet | defaults | options))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def python(*args, cwd=None, **variables):
    """A Python process in a group of its own, which is killed on the way out."""
    env = os.environ | {"PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "1"} | variables
    process = subprocess.Popen(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env={name: str(value) for name, value in env.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def finish(process, status=0, timeout=400):
    output, _ = process.communicate(timeout=timeout)
    assert process.returncode == status, output
    return output


def run_python(*args, status=0, cwd=None, **variables):
    with python(*args, cwd=cwd, **variables) as process:
        return finish(process, status)
