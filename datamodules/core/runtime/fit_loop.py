"""All that we read of Lightning's undocumented state, in one place.

A loader keeps no cursor under a Trainer. It asks the fit loop which epoch and step come next. Lightning's
counters answer that rightly in an unbroken run, but not after every kind of checkpoint. So each checkpoint
is written in one of two forms that Lightning does restore rightly: between two steps, or between two epochs.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loops.fetchers import _DataFetcher
from lightning.pytorch.plugins.environments import SLURMEnvironment

from datamodules.core.runtime.passes import EpochPasses, Pass

OwnCallback = TypeVar("OwnCallback", bound=Callback)


class Position(NamedTuple):
    """The next batch to train on."""

    epoch: int
    step: int


def _callers() -> Iterator[Any]:
    """The Lightning objects whose methods are running in this thread, innermost first."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(("lightning.pytorch.loops", Trainer.__module__)):
            yield frame.f_locals.get("self")


def running_trainer() -> Trainer | None:
    """The Trainer that is calling us. Lightning gives none to a loader that is passed to it directly."""
    return next((caller for caller in _callers() if isinstance(caller, Trainer)), None)


def is_fetching(trainer: Trainer) -> bool:
    """Whether the caller is the fit loop reading its training data, and not a user's own `for` loop."""
    fetcher = trainer.fit_loop._data_fetcher
    return fetcher is not None and any(caller is fetcher for caller in _callers())


def is_feeding_a_model() -> bool:
    """Whether the caller is any of the Trainer's loops reading its data, and not a user's own `for` loop."""
    return any(isinstance(caller, _DataFetcher) for caller in _callers())


def checkpoint_to_restore() -> Any:
    """The `ckpt_path` of the running Trainer. Lightning prepares the data before it tells of that."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code is Trainer._run.__code__:
            return frame.f_locals.get("ckpt_path")
    return None


def callback_of(trainer: Trainer, kind: type[OwnCallback]) -> OwnCallback:
    """The Trainer's callback of this class, which is added if there is none."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    for callback in callbacks:
        if isinstance(callback, kind):
            return callback
    added = kind()
    callbacks.append(added)
    return added


def follow(trainer: Trainer) -> "_FollowFit":
    """Have `trainer` write checkpoints that resume exactly."""
    return callback_of(trainer, _FollowFit)


def begin_pass(trainer: Trainer, loader: object, steps: int) -> AbstractContextManager[Pass]:
    """A pass over `loader` that the fit loop is starting."""
    loop: Any = trainer.fit_loop
    # Lightning forgets the loaders' saved states if `estimated_stepping_batches` was read first.
    loop._load_combined_loader_states()
    combined = loop._combined_loader
    is_wrapped = not any(member is loader for member in combined.flattened)
    is_cycled = not is_wrapped and len(combined.flattened) > 1 and combined._mode == "max_size_cycle"

    follower = follow(trainer)
    if follower.passes is None or follower.passes.epoch != trainer.current_epoch:
        steps_done = loop.epoch_loop.batch_progress.current.completed
        follows_other_data = is_wrapped and not follower.has_ended_an_epoch and not loop.epoch_loop.restarting
        follower.passes = EpochPasses(trainer.current_epoch, 0 if follows_other_data else steps_done)
    return follower.passes.begin(loader, steps, is_wrapped, is_cycled)


def resume_position(trainer: Trainer) -> Position:
    """Where a run resumed from this moment goes on.

    Checkpoints hold no gradients, so an open accumulation window starts again.
    """
    loop: Any = trainer.fit_loop
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    done = batches.current.processed
    if done == 0:
        return Position(epochs.processed, 0)
    if batches.is_last_batch and done == batches.current.ready:
        return Position(epochs.started, 0)
    return Position(epochs.started - 1, done - done % trainer.accumulate_grad_batches)


def allow_rebuilding(batch_sampler: object, arguments: dict[str, Any]) -> None:
    """Under DDP, Lightning rebuilds a DataLoader's batch sampler around a `sampler`. Tell it how."""
    saved = {"args": (), "arg_names": (), "kwargs": arguments, "default_kwargs": {}}
    vars(batch_sampler).update({f"__pl_saved_{name}": value for name, value in saved.items()})


def slurm_requeues(trainer: Trainer) -> bool:
    cluster = trainer._accelerator_connector.cluster_environment
    return isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue


def release_ranks(trainer: Trainer) -> list[subprocess.Popen]:
    """Take over the processes that Lightning launched. It would kill this one when they exit non-zero."""
    watched = getattr(trainer.strategy.launcher, "procs", [])
    ranks = [process for process in watched if isinstance(process, subprocess.Popen)]
    if ranks:
        watched.clear()
    return ranks


class _FollowFit(Callback):
    def __init__(self) -> None:
        self.passes: EpochPasses | None = None
        self.has_ended_an_epoch = False

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """If no pass of ours has begun by now, other data comes first in a chain."""
        self.passes = self.passes or EpochPasses(trainer.current_epoch, steps_done=0)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.passes = None
        self.has_ended_an_epoch = True

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.passes = None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        loop = checkpoint["loops"]["fit_loop"]
        epoch, step = resume_position(trainer)
        begun = epoch + (step > 0)
        for counts in loop["epoch_progress"].values():
            counts.update(ready=begun, started=begun, processed=epoch, completed=epoch)

        batches = loop["epoch_loop.batch_progress"]
        done, total = batches["current"]["processed"], batches["total"]["processed"]
        finished = batches["is_last_batch"] and done == batches["current"]["ready"]
        undone = 0 if finished else done - step
        if batches["current"]["completed"] < done and not undone:
            loop["epoch_loop.state_dict"]["_batches_that_stepped"] += 1  # the loggers' step
        _set_counts(batches, current=step, total=total - undone)
        _set_counts(loop["epoch_loop.val_loop.batch_progress"], current=0, total=0)


def _set_counts(progress: dict[str, Any], current: int, total: int) -> None:
    progress["current"] = dict.fromkeys(progress["current"], current)
    progress["total"] = dict.fromkeys(progress["total"], total)
    progress["is_last_batch"] = False
