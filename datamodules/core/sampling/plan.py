"""Plans say which examples a rank gets at each step of each epoch. They are pure functions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.sampling.randomness import Permutation, WindowedPermutation, derive_key
from datamodules.core.storage.ragged import Ragged

# Steps are worked out many at a time, which spreads the cost of each NumPy call.
_IDS_AT_ONCE = 1 << 14
_STEPS_AT_ONCE = 1024


class Shard(NamedTuple):
    """One process's place among those that share the data."""

    rank: int = 0
    world_size: int = 1


class Plan(Protocol):
    def size(self, world_size: int) -> int:
        """The number of examples."""

    def steps(self, world_size: int) -> int:
        """The length of every epoch, on every rank."""

    def batches(self, epoch: int, shard: Shard, start: int = 0) -> Iterator[np.ndarray]:
        """This rank's example ids for each step from `start` on, each in a new array."""

    def identity(self, world_size: int) -> dict[str, Any]:
        """The values that must not change in mid-epoch."""

    def in_order(self) -> "Plan":
        """The same plan without its shuffle."""


@dataclass(frozen=True)
class FixedPlan:
    """Batches of `batch_size` rows per rank.

    The epoch is cut into global batches, and each of those is split evenly over the ranks. The cuts depend
    on the global batch size alone, so 1 x 64 and 2 x 32 agree. A last batch under half the size is evened
    out with the one before it, which leaves no rank without a row.
    """

    examples: int
    batch_size: int
    shuffle: bool = False
    drop_last: bool = False
    seed: int = 0
    window: int | None = None
    """More examples than this are shuffled in windows of this size, which keeps reads local."""

    def size(self, world_size: int) -> int:
        return self.examples

    def steps(self, world_size: int) -> int:
        full_steps, leftover = divmod(self.examples, self.batch_size * world_size)
        if self.drop_last or not leftover:
            return full_steps
        if self.batch_size == 1 and full_steps > 0:
            # With one row per rank there is nothing to even out, so the rest joins the last full step.
            return full_steps
        return full_steps + 1

    def batches(self, epoch: int, shard: Shard, start: int = 0) -> Iterator[np.ndarray]:
        if self.shuffle:
            return self._shuffled_batches(epoch, shard, start)
        return self._ordered_batches(shard, start)

    def identity(self, world_size: int) -> dict[str, Any]:
        return {
            "examples": self.examples,
            "batch_size x devices": self.batch_size * world_size,
            "steps": self.steps(world_size),
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
            "seed": self.seed,
        }

    def in_order(self) -> "FixedPlan":
        return replace(self, shuffle=False)

    def _ordered_batches(self, shard: Shard, start: int) -> Iterator[np.ndarray]:
        for cuts in self._cuts_in_chunks(start, _STEPS_AT_ONCE, shard.world_size):
            starts, sizes = rank_shares(cuts, shard)
            stops = starts + sizes
            yield from map(np.arange, starts.tolist(), stops.tolist())

    def _shuffled_batches(self, epoch: int, shard: Shard, start: int) -> Iterator[np.ndarray]:
        order = self._order(epoch)
        steps_at_once = max(1, _IDS_AT_ONCE // self.batch_size)
        for cuts in self._cuts_in_chunks(start, steps_at_once, shard.world_size):
            starts, sizes = rank_shares(cuts, shard)
            if shard.world_size == 1:  # a lone rank's shares touch, and one range is quicker
                positions = np.arange(cuts[0], cuts[-1])
            else:
                positions = Ragged.ranges(starts, sizes).values
            ids = order(positions)
            offsets = [0, *np.cumsum(sizes).tolist()]
            for first, stop in pairwise(offsets):
                yield ids[first:stop].copy()

    def _order(self, epoch: int) -> Callable[[np.ndarray], np.ndarray]:
        """The function from positions in the epoch to example ids."""
        key = derive_key("order", self.seed, epoch)
        if self.window and self.window < self.examples:
            return WindowedPermutation(key, self.examples, self.window)
        return Permutation(key, self.examples)

    def _cuts_in_chunks(self, start: int, steps_at_once: int, world_size: int) -> Iterator[np.ndarray]:
        """From step `start` on, the [steps in the chunk + 1] bounds of each chunk's global batches."""
        step_count = self.steps(world_size)
        for first in range(start, step_count, steps_at_once):
            stop = min(first + steps_at_once, step_count)
            yield self._cuts(np.arange(first, stop + 1), world_size)

    def _cuts(self, steps: np.ndarray, world_size: int) -> np.ndarray:
        """The position in the epoch at which each of `steps` begins. The step after the last is its end."""
        global_batch = self.batch_size * world_size
        cuts = steps * global_batch
        if self.drop_last:
            return cuts
        step_count = self.steps(world_size)
        cuts[steps == step_count] = self.examples
        last_batch = self.examples - (step_count - 1) * global_batch
        if step_count > 1 and 2 * last_batch < global_batch:
            evened_out = (global_batch + last_batch) // 2
            cuts[steps == step_count - 1] = self.examples - evened_out
        return cuts


def rank_shares(cuts: np.ndarray, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    """Where this rank's even share of each global batch starts, and its size.

    `cuts` is [steps + 1], and both results are [steps]. The lowest ranks each take one leftover row.
    """
    rows_each, leftover = np.divmod(np.diff(cuts), shard.world_size)
    starts = cuts[:-1] + rows_each * shard.rank + np.minimum(leftover, shard.rank)
    sizes = rows_each + (shard.rank < leftover)
    return starts, sizes


def require_trainable(plan: Plan, world_size: int) -> None:
    """Every rank comes to the same verdict, so none is left waiting."""
    examples = plan.size(world_size)
    steps = plan.steps(world_size)
    if examples and not steps:
        raise DataError("drop_last leaves no training example. Use a smaller batch_size, or drop_last=False.")
    if examples < world_size:
        raise DataError(
            f"The training split has {examples} examples, fewer than the {world_size} ranks. "
            "Use fewer devices or more data."
        )
    if examples < steps * world_size:
        raise DataError(
            f"The budget allows one example a batch, and {world_size} ranks cannot share "
            f"{examples} of those equally. Raise batch_size or max_tokens."
        )
