"""A tiny corpus, a user's own model, and ways to run and compare them."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch

from datamodules.extend import CorpusDataModule, Shapes, Split, Variant, option
from datamodules.testing.probe import Probe as Probe
from datamodules.testing.probe import digest as digest
from datamodules.testing.probe import ids_of as ids_of
from datamodules.testing.probe import quiet_trainer as quiet_trainer

CHECKOUT = Path(__file__).parents[1]


class Numbers(NamedTuple):
    example_id: torch.Tensor
    epoch: int


def _write_empty_files(folder):
    (folder / "train.txt").touch()
    (folder / "val.txt").touch()


@dataclass(kw_only=True, eq=False)
class Tiny(CorpusDataModule):
    """Its examples are just their numbers, and it has no files to speak of."""

    batch_size: int = 4
    count: int = option(18, Shapes.FILES)
    eval_count: int = option(7, Shapes.NOTHING)
    words: tuple[str, ...] = option(("a", "b"), Shapes.FILES)

    corpus = "tiny"
    variants: ClassVar = {"default": Variant(generate=_write_empty_files, splits=["train", "val"])}

    def read_split(self, sources, step):
        return np.arange(self.count)

    def fit_state(self, records, writer, step):
        writer.append_strings("vocabulary.words", self.words)

    def encode_split(self, records, fitted, writer, step):
        writer.append("ids", records)

    def examples(self, store, stage):
        return Split(self.fixed_plan(stage, self.count if stage == "train" else self.eval_count), _numbers)


def _numbers(ids, epoch):
    return Numbers(torch.from_numpy(ids), epoch)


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
