"""Loaders join a plan to a gather function.

They are plain iterables and not `DataLoader`s, so Lightning does not shard them a second time.
"""

import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Generic, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning_utilities.core.apply_func import apply_to_collection

from datamodules.core.errors import DataError, changes
from datamodules.core.runtime import fit_loop
from datamodules.core.runtime.vocabulary_check import FittedLink
from datamodules.core.sampling.plan import Plan, Shard, require_trainable
from datamodules.core.threads import map_ahead

Batch = TypeVar("Batch")
Gather = Callable[[np.ndarray, int], Batch]
"""Builds the batch for some example ids in some epoch."""

_EPOCHS_BETWEEN_PASSES = 1 << 20
"""A second pass in one epoch takes the order of an epoch that training never reaches."""
_GPU_PREFETCH = 2
_BURST_SECONDS = 0.002


@dataclass(frozen=True)
class PerRank(Generic[Batch]):
    """In place of a gather function, where it depends on the rank or on the number of ranks."""

    gather_for: Callable[[Shard], Gather[Batch]]
    same_rows: bool = False
    """Whether every rank gets every example."""


def gather_of_rank(gather: Gather[Batch] | PerRank[Batch], shard: Shard) -> Gather[Batch]:
    return gather.gather_for(shard) if isinstance(gather, PerRank) else gather


def current_shard() -> Shard:
    """This process's share: by the running Trainer, or else by `torch.distributed`."""
    if trainer := fit_loop.running_trainer():
        replicas = trainer.distributed_sampler_kwargs
        return Shard(replicas["rank"], replicas["num_replicas"]) if replicas else Shard()
    if dist.is_available() and dist.is_initialized():
        return Shard(dist.get_rank(), dist.get_world_size())
    return Shard()


def _gpu() -> torch.device | None:
    """The GPU that batches are bound for, if any."""
    if trainer := fit_loop.running_trainer():
        device = trainer.strategy.root_device
        return device if device.type == "cuda" else None
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else None


class Loader(Generic[Batch]):
    """This rank's batches, the same on every pass.

    `prefetch` is the number of batches that a thread builds ahead. By default there is a thread only for a
    GPU, where it also pins the batches. With `sharded=False` every rank gets every example. `fitted` says
    what the ids in the batches mean.
    """

    threads = 1
    bursts = True
    """Whether batches may be built early, which needs a gather function with no randomness of its own."""

    def __init__(
        self,
        plan: Plan,
        gather: Gather[Batch] | PerRank[Batch],
        *,
        prefetch: int | None = None,
        sharded: bool = True,
        fitted: FittedLink | None = None,
    ) -> None:
        self.plan = plan
        self.fitted = fitted
        self._checked_checkpoint: Any = None
        self.gather = gather
        self.prefetch = prefetch
        self.sharded = sharded and not (isinstance(gather, PerRank) and gather.same_rows)

    @property
    def dataset(self) -> range:
        """The example ids. Lightning's batch-size finder stops at their number."""
        return range(self.plan.size(self._shard().world_size))

    def __len__(self) -> int:
        return self.plan.steps(self._shard().world_size)

    def __iter__(self) -> Iterator[Batch]:
        yield from self._batches(self.plan, epoch=0, start=0)

    def _shard(self) -> Shard:
        return current_shard() if self.sharded else Shard()

    def _batches(self, plan: Plan, epoch: int, start: int) -> Generator[Batch, None, None]:
        trainer = fit_loop.running_trainer()
        if self.fitted and trainer and fit_loop.is_feeding_a_model():
            self.fitted.require_fitting(trainer.lightning_module)
            if trainer.ckpt_path not in (None, self._checked_checkpoint):
                self.fitted.require_fitting_checkpoint(trainer.ckpt_path)
                self._checked_checkpoint = trainer.ckpt_path
        steps = plan.batches(epoch, self._shard(), start)
        gpu = _gpu()
        gather = gather_of_rank(self.gather, current_shard())

        def build(ids: np.ndarray) -> Batch:
            batch = gather(ids, epoch)
            if gpu is None:
                return batch
            with torch.cuda.device(gpu):  # or a new thread would open a context on GPU 0
                return apply_to_collection(batch, torch.Tensor, torch.Tensor.pin_memory)

        ahead = self.prefetch if self.prefetch is not None else _GPU_PREFETCH if gpu else 0
        if ahead:
            yield from map_ahead(build, steps, self.threads, ahead)
        elif self.bursts and self.prefetch is None and trainer:
            yield from _in_bursts(map(build, steps))
        else:
            yield from map(build, steps)


def _in_bursts(batches: Iterator[Batch]) -> Iterator[Batch]:
    """A model's step empties the processor's caches, so a small batch is several times quicker in a row."""
    for first in batches:
        burst, deadline = [first], perf_counter() + _BURST_SECONDS
        while perf_counter() < deadline and (batch := next(batches, None)) is not None:
            burst.append(batch)
        yield from burst


@dataclass
class Cursor:
    """How far a plain `for` loop has come."""

    epoch: int = 0
    step: int = 0
    restored: bool = False
    """Whether the next pass starts at `step`. After a loop is left early, it starts its epoch again."""


class TrainLoader(Loader[Batch]):
    """A new epoch on every full pass, from the Trainer's position or else from `cursor`.

    `identity` holds whatever else, beside the plan, decides the batches.
    """

    def __init__(
        self,
        plan: Plan,
        gather: Gather[Batch] | PerRank[Batch],
        *,
        prefetch: int | None = None,
        sharded: bool = True,
        identity: Mapping[str, Any] | None = None,
        cursor: Cursor | None = None,
        fitted: FittedLink | None = None,
    ) -> None:
        super().__init__(plan, gather, prefetch=prefetch, sharded=sharded, fitted=fitted)
        self.identity = dict(identity or {})
        self.cursor = cursor or Cursor()
        self._followed: tuple[weakref.ref[Trainer], Shard] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_followed": None}

    def __len__(self) -> int:
        require_trainable(self.plan, self._shard().world_size)
        return super().__len__()

    def __iter__(self) -> Iterator[Batch]:
        # Lightning calls this more than once per pass, so the position is read only at the first `next`.
        trainer = fit_loop.running_trainer()
        if trainer and fit_loop.is_fetching(trainer):
            fit_loop.follow(trainer)
            if self.fitted:
                self.fitted.keep_in_checkpoints(trainer)
            self._followed = weakref.ref(trainer), self._shard()
        return self._pass()

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A position restored within that epoch is kept."""
        if epoch != self.cursor.epoch:
            self._move(epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out. It is the same on every rank."""
        if self._followed and (trainer := self._followed[0]()):
            (epoch, step), shard = fit_loop.resume_position(trainer), self._followed[1]
        else:
            epoch, step, shard = self.cursor.epoch, self.cursor.step, self._shard()
        state = {"epoch": epoch, "step": step, "plan": self._identity(shard)}
        return state | {"vocabulary_digest": self.fitted.vocabulary_digest} if self.fitted else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.fitted and "vocabulary_digest" in state:
            self.fitted.require_digest([state["vocabulary_digest"]], "The checkpoint")
        identity = self._identity(self._shard())
        # What only one side lists is an option of another release, or follows from one that both list.
        saved = {name: value for name, value in state["plan"].items() if name in identity}
        changed = changes(saved, {name: identity[name] for name in saved})
        if state["step"] and changed:
            raise DataError(
                f"Cannot resume at step {state['step']} of epoch {state['epoch']}: {changed}. "
                "Restore the old values, or resume from the end of an epoch."
            )
        if not fit_loop.running_trainer():
            self._move(state["epoch"], state["step"], restored=True)

    def _identity(self, shard: Shard) -> dict[str, Any]:
        return self.plan.identity(shard.world_size) | self.identity

    def _move(self, epoch: int, step: int, restored: bool = False) -> None:
        self.cursor.epoch, self.cursor.step, self.cursor.restored = int(epoch), step, restored

    def _pass(self) -> Iterator[Batch]:
        steps, trainer = len(self), fit_loop.running_trainer()
        if trainer and fit_loop.is_fetching(trainer):
            with fit_loop.begin_pass(trainer, self, steps) as (number, start):
                if trainer.overfit_batches:  # type: ignore[attr-defined]
                    yield from self._batches(self.plan.in_order(), 0, start)
                elif start < steps:
                    epoch = trainer.current_epoch + number * _EPOCHS_BETWEEN_PASSES
                    yield from self._batches(self.plan, epoch, start)
            return
        if not trainer:
            self._followed = None
        epoch, start = self.cursor.epoch, self.cursor.step if self.cursor.restored else 0
        with closing(self._batches(self.plan, epoch, start)) as batches:
            for done, batch in enumerate(batches, start + 1):
                self._move(epoch + done // steps, done % steps)
                yield batch
