"""Batch samplers that group examples of similar length."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from datamodules.core.errors import require_at_least
from datamodules.core.runtime import fit_loop
from datamodules.core.runtime.loader import TrainLoader
from datamodules.core.sampling.grouping import (
    GroupedPlan,
    bucket_boundaries,
    checked_lengths,
    kmeans_boundaries,
)


def _as_list(ids: np.ndarray, epoch: int) -> list[int]:
    return ids.tolist()


@dataclass(eq=False)
class LengthSampler(Sampler[list[int]]):
    """Yields this rank's batches as lists of indices. Each full pass is a new epoch."""

    lengths: Any = field(repr=False)
    """A sequence or an array, with one whole number for each example."""
    _: KW_ONLY
    batch_size: int | None = None
    """The most examples in a batch, on each rank."""
    max_tokens: int | None = None
    """The most that a batch's size times its longest length may be, on each rank."""
    accumulate: int = 1
    """Divides both limits, down to 1, for that many batches an optimiser step."""
    shuffle: bool = True
    """Change the batches' members and order each epoch."""
    seed: int = 0
    sampler: Any = field(default=None, repr=False)
    """Lightning passes one under DDP. It is not used, because this class shards by itself."""

    def __post_init__(self) -> None:
        require_at_least(
            1, batch_size=self.batch_size, max_tokens=self.max_tokens, accumulate=self.accumulate
        )
        lengths = checked_lengths(self.lengths)
        self.plan = GroupedPlan(
            lengths=lengths,
            batch_size=self._per_batch(self.batch_size),
            max_tokens=self._per_batch(self.max_tokens),
            boundaries=self._boundaries(lengths),
            shuffle=self.shuffle,
            seed=self.seed,
        )
        self._batches = TrainLoader(self.plan, _as_list, prefetch=0)
        arguments = {option.name: getattr(self, option.name) for option in fields(self)}
        fit_loop.allow_rebuilding(self, arguments)

    def _per_batch(self, limit: int | None) -> int | None:
        """One batch's part of a limit that is set for a whole optimiser step."""
        if limit is None:
            return None
        return max(1, limit // self.accumulate)

    def _boundaries(self, lengths: np.ndarray) -> np.ndarray | None:
        """The longest length of each bucket but the last, or None for no buckets."""
        return None

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._batches)

    def set_epoch(self, epoch: int) -> None:
        self._batches.set_epoch(epoch)


class SortingSampler(LengthSampler):
    """Sorts by length, with ties broken at random. It pads least."""


@dataclass(eq=False, kw_only=True)
class BucketSampler(LengthSampler):
    """Draws each batch at random from one range of lengths."""

    buckets: int | Sequence[int] = 10
    """How many ranges, each with about as many examples. Or the longest length of each range but the last."""

    def _boundaries(self, lengths: np.ndarray) -> np.ndarray:
        return bucket_boundaries(lengths, self.buckets)


@dataclass(eq=False, kw_only=True)
class KMeansSampler(LengthSampler):
    """Draws each batch at random from one cluster of lengths."""

    buckets: int = 10
    """The most clusters."""

    def _boundaries(self, lengths: np.ndarray) -> np.ndarray:
        return kmeans_boundaries(lengths, self.buckets)
