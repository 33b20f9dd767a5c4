"""The layouts for models that carry state: each row of a batch continues the same row of the last.

The split is cut into as many streams as a global batch has rows. Example `stream * steps + step` is that
stream's window at that step.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.sampling.plan import Shard
from datamodules.core.sampling.randomness import Permutation, derive_key


@dataclass(frozen=True, eq=False)
class StreamPlan:
    """Training has `rows` streams for each rank. Evaluation has `rows` in all, on any number of ranks."""

    tokens: int
    sentence_ends: np.ndarray | None
    """If given, streams are cut only there."""
    length: int
    rows: int
    training: bool = False
    shuffle: bool = False
    drop_last: bool = False
    seed: int = 0

    def bounds(self, world_size: int) -> np.ndarray:
        """Stream i has the tokens from `bounds[i]` up to `bounds[i + 1]`."""
        ends, count = self.sentence_ends, self.rows * (world_size if self.training else 1)
        units, name = (self.tokens, "tokens") if ends is None else (len(ends), "documents")
        if units < count and self.training:
            hint = "" if ends is None else ", or document='line'"
            raise DataError(
                f"The training split has {units} {name}, fewer than the {count} rows of a global batch. "
                f"Use a smaller batch_size{hint}."
            )
        streams = np.arange(min(count, units) + 1)
        cuts = streams * self.tokens // streams[-1]
        if ends is None:
            return cuts
        # Move each cut on to a sentence's end, but leave every stream a sentence.
        spare = np.maximum.accumulate(np.searchsorted(ends, cuts[1:]) - streams[:-1])
        return np.append(0, ends[np.minimum(spare, units - streams[-1]) + streams[:-1]])

    def size(self, world_size: int) -> int:
        return (len(self.bounds(world_size)) - 1) * self.steps(world_size)

    def steps(self, world_size: int) -> int:
        lengths = np.diff(self.bounds(world_size))
        return int(lengths.min() // self.length if self.drop_last else -(-lengths.max() // self.length))

    def batches(self, epoch: int, shard: Shard, start: int = 0) -> Iterator[np.ndarray]:
        streams, steps = np.arange(len(self.bounds(shard.world_size)) - 1), self.steps(shard.world_size)
        if self.shuffle and epoch:
            streams = Permutation(derive_key("streams", self.seed, epoch), len(streams))(streams)
        firsts = np.array_split(streams, shard.world_size)[shard.rank] * steps
        return (firsts + step for step in range(start, steps))

    def identity(self, world_size: int) -> dict[str, Any]:
        own = {"batch_size x devices": self.rows * world_size, "steps": self.steps(world_size)}
        return own | {"shuffle": self.shuffle, "drop_last": self.drop_last, "seed": self.seed}

    def in_order(self) -> "StreamPlan":
        return replace(self, shuffle=False)
