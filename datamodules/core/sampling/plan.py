"""Plans say which examples a rank gets at each step of each epoch. They are pure functions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.sampling.randomness import Permutation, WindowedPermutation, derive_key
from datamodules.core.storage.ragged import Ragged

_IDS_AT_ONCE = 1 << 14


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
        full, rest = divmod(self.examples, self.batch_size * world_size)
        # With one row per rank there is nothing to even out, so the rest joins the last full step.
        joined = self.batch_size == 1 and full > 0
        return full + (rest > 0 and not self.drop_last and not joined)

    def batches(self, epoch: int, shard: Shard, start: int = 0) -> Iterator[np.ndarray]:
        order = self._order(derive_key("order", self.seed, epoch)) if self.shuffle else None
        steps, stride = (
            self.steps(shard.world_size),
            max(1, _IDS_AT_ONCE // self.batch_size) if order else 1024,
        )
        for first in range(start, steps, stride):
            cuts = self._cuts(np.arange(first, min(first + stride, steps) + 1), shard.world_size)
            starts, sizes = rank_shares(cuts, shard)
            if order is None:
                yield from map(np.arange, starts.tolist(), (starts + sizes).tolist())
                continue
            alone = shard.world_size == 1
            ids = order(np.arange(cuts[0], cuts[-1]) if alone else Ragged.ranges(starts, sizes).values)
            offsets = [0, *np.cumsum(sizes).tolist()]
            yield from (ids[a:b].copy() for a, b in pairwise(offsets))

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

    def _order(self, key: int) -> Callable[[np.ndarray], np.ndarray]:
        if self.window and self.window < self.examples:
            return WindowedPermutation(key, self.examples, self.window)
        return Permutation(key, self.examples)

    def _cuts(self, steps: np.ndarray, world_size: int) -> np.ndarray:
        """The position in the epoch at which each of `steps` begins."""
        size, count = self.batch_size * world_size, self.steps(world_size)
        cuts = steps * size
        if not self.drop_last:
            cuts[steps == count] = self.examples
            rest = self.examples - (count - 1) * size
            if count > 1 and 2 * rest < size:
                cuts[steps == count - 1] = self.examples - (size + rest) // 2
        return cuts


def rank_shares(cuts: np.ndarray, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    """Where this rank's even share of each global batch starts, and its size."""
    each, extra = np.divmod(np.diff(cuts), shard.world_size)
    return cuts[:-1] + each * shard.rank + np.minimum(extra, shard.rank), each + (shard.rank < extra)


def require_trainable(plan: Plan, world_size: int) -> None:
    """Every rank comes to the same verdict, so none is left waiting."""
    examples, steps = plan.size(world_size), plan.steps(world_size)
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
