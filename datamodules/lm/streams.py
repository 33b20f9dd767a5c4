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
        """[streams + 1]. Stream i has the tokens from `bounds[i]` up to `bounds[i + 1]`."""
        streams = self._stream_count(world_size)
        even_cuts = np.arange(streams + 1) * self.tokens // streams
        if self.sentence_ends is None:
            return even_cuts
        return _cut_at_sentence_ends(even_cuts, self.sentence_ends)

    def _stream_count(self, world_size: int) -> int:
        """One stream for each row of a global batch. A tiny evaluation split may have fewer."""
        if self.sentence_ends is None:
            available = self.tokens
            unit = "tokens"
            hint = ""
        else:
            available = len(self.sentence_ends)
            unit = "documents"
            hint = ", or document='line'"
        if not self.training:
            return min(self.rows, available)
        rows = self.rows * world_size
        if available < rows:
            raise DataError(
                f"The training split has {available} {unit}, fewer than the {rows} rows of a global batch. "
                f"Use a smaller batch_size{hint}."
            )
        return rows

    def size(self, world_size: int) -> int:
        return self._stream_count(world_size) * self.steps(world_size)

    def steps(self, world_size: int) -> int:
        stream_lengths = np.diff(self.bounds(world_size))
        if self.drop_last:
            return int(stream_lengths.min()) // self.length
        return (int(stream_lengths.max()) + self.length - 1) // self.length

    def batches(self, epoch: int, shard: Shard, start: int = 0) -> Iterator[np.ndarray]:
        streams = np.arange(self._stream_count(shard.world_size))
        if self.shuffle and epoch > 0:
            order = Permutation(derive_key("streams", self.seed, epoch), len(streams))
            streams = order(streams)
        rank_streams = np.array_split(streams, shard.world_size)[shard.rank]
        steps = self.steps(shard.world_size)
        first_ids = rank_streams * steps
        return (first_ids + step for step in range(start, steps))

    def identity(self, world_size: int) -> dict[str, Any]:
        return {
            "batch_size x devices": self.rows * world_size,
            "steps": self.steps(world_size),
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
            "seed": self.seed,
        }

    def in_order(self) -> "StreamPlan":
        return replace(self, shuffle=False)


def _cut_at_sentence_ends(cuts: np.ndarray, sentence_ends: np.ndarray) -> np.ndarray:
    """Move each of the [streams + 1] `cuts` on to a sentence's end, but leave every stream a sentence."""
    streams = len(cuts) - 1
    last_sentences = np.searchsorted(sentence_ends, cuts[1:])
    # Stream i can end with sentence i at the earliest, and is empty where the lead over that shrinks.
    # So the lead is made never to shrink, and never to pass the sentences that there are to spare.
    earliest = np.arange(streams)
    lead = np.maximum.accumulate(last_sentences - earliest)
    spare_sentences = len(sentence_ends) - streams
    last_sentences = earliest + np.minimum(lead, spare_sentences)
    return np.append(0, sentence_ends[last_sentences])
