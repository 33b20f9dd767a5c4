"""The plan for batches of similar length, and the ways to sort lengths into classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from datamodules.core.errors import DataError, require_at_least
from datamodules.core.sampling.plan import Shard, rank_shares
from datamodules.core.sampling.randomness import Permutation, derive_key, random_bits

MAX_LENGTH = 100_000_000
_KMEANS_ROUNDS = 100


def fine_boundaries(longest: int) -> np.ndarray:
    """Every length up to 128 is a class. Longer ones share a class with those within about 1%."""
    steps = np.arange(int(np.log(max(longest, 128) / 128) / np.log(1.01)) + 1)
    return np.append(np.arange(128), (128 * 1.01**steps).astype(np.int64))


def bucket_boundaries(lengths: np.ndarray, buckets: int | Sequence[int]) -> np.ndarray:
    """The boundaries given, or those of that many buckets of about equally many examples."""
    if isinstance(buckets, Sequence):
        return np.array(buckets)
    require_at_least(1, buckets=buckets)
    seen = np.cumsum(np.bincount(lengths))
    return np.searchsorted(seen, np.arange(1, buckets) * len(lengths) / buckets)


def kmeans_boundaries(lengths: np.ndarray, buckets: int | Sequence[int]) -> np.ndarray:
    """Lloyd's algorithm on the histogram of the lengths, from `bucket_boundaries`. It is not random."""
    counts = np.bincount(lengths)
    values = np.flatnonzero(counts)
    boundaries = bucket_boundaries(lengths, buckets)
    for _ in range(_KMEANS_ROUNDS):
        nearest = np.searchsorted(boundaries, values)
        members, sums = np.bincount(nearest, counts[values]), np.bincount(nearest, counts[values] * values)
        centres = sums[members > 0] / members[members > 0]
        boundaries, before = ((centres[1:] + centres[:-1]) // 2).astype(np.int64), boundaries
        if np.array_equal(boundaries, before):
            break
    return boundaries


def checked_lengths(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    array = np.asarray(lengths)
    if array.ndim != 1 or not len(array) or array.dtype.kind not in "iu":
        raise DataError("lengths must be one whole number for each example.")
    if array.min() < 0 or array.max() > MAX_LENGTH:
        raise DataError(f"lengths must be between 0 and {MAX_LENGTH:,}. Use a coarser unit for longer ones.")
    return array.astype(np.int64, copy=False)


@dataclass(frozen=True, eq=False)
class GroupedPlan:
    """Batches of at most `batch_size` rows and `max_tokens` padded tokens on each rank.

    Each epoch lines the examples up by class, the longest first, and at random within a class. The line is
    cut into global batches by each class's longest length, so the cuts are the same in every epoch. Ranks
    share each global batch, which gives them similar costs. An example over the budget is a batch by itself.
    """

    lengths: np.ndarray
    batch_size: int | None = None
    max_tokens: int | None = None
    boundaries: np.ndarray | None = None
    """The longest length of each bucket but the last. Unset: sort by length, with no buckets."""
    shuffle: bool = False
    drop_last: bool = False
    seed: int = 0
    exact: bool = False
    """Whether `lengths` are classes already, so that no two may be merged."""
    _known_cuts: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        require_at_least(1, batch_size=self.batch_size, max_tokens=self.max_tokens)
        if not self.batch_size and not self.max_tokens:
            raise DataError("Set batch_size, max_tokens or both.")
        if self.drop_last and (self.max_tokens or self.boundaries is not None):
            raise DataError("drop_last needs batches of one size, which max_tokens and buckets do not give.")

    @cached_property
    def _classes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The class of each length, and each class's size and longest length. Class 0 is the longest."""
        counts = np.bincount(self.lengths)
        unbucketed = np.arange(len(counts)) if self.exact else fine_boundaries(len(counts))
        boundaries = unbucketed if self.boundaries is None else np.sort(self.boundaries)
        values = np.flatnonzero(counts)[::-1]
        begins = np.diff(np.searchsorted(boundaries, values), prepend=len(boundaries) + 1) != 0
        of_length = np.zeros(len(counts), np.uint32)
        of_length[values] = np.cumsum(begins) - 1
        return of_length, np.add.reduceat(counts[values], np.flatnonzero(begins)), values[begins]

    def size(self, world_size: int) -> int:
        return len(self.lengths)

    def steps(self, world_size: int) -> int:
        return len(self._cuts(world_size)) - 1

    def batches(self, epoch: int, shard: Shard, start: int = 0) -> Iterator[np.ndarray]:
        cuts = self._cuts(shard.world_size)
        line, steps = self._line(epoch, int(cuts[-1])), np.arange(len(cuts) - 1)
        if self.shuffle and len(steps) > 1:  # the longest batch stays first, so that memory runs out at once
            steps[1:] = 1 + Permutation(derive_key("steps", self.seed, epoch), len(steps) - 1)(steps[:-1])
        starts, sizes = (array[steps[start:]].tolist() for array in rank_shares(cuts, shard))
        return (line[first : first + size].copy() for first, size in zip(starts, sizes, strict=True))

    def identity(self, world_size: int) -> dict[str, Any]:
        cuts = self._cuts(world_size)
        return {
            "examples": len(self.lengths),
            "batch_size x devices": self.batch_size and self.batch_size * world_size,
            "max_tokens x devices": self.max_tokens and self.max_tokens * world_size,
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
            "seed": self.seed,
            "the grouping's digest": xxhash.xxh3_64_hexdigest(cuts.tobytes() + self._digest),
        }

    def in_order(self) -> "GroupedPlan":
        return replace(self, shuffle=False)

    @cached_property
    def _digest(self) -> bytes:
        return xxhash.xxh3_64_digest(self._classes[0].take(self.lengths).data)

    def _line(self, epoch: int, count: int) -> np.ndarray:
        """`count` example ids by class. One sort does it, of numbers that pack a class, a draw and an id."""
        of_length, sizes, _ = self._classes
        ids, lengths = np.arange(len(self.lengths)), self.lengths
        if count < len(ids):
            ids = (
                Permutation(derive_key("kept", self.seed, epoch), len(ids))(ids[:count])
                if self.shuffle
                else ids[:count]
            )
            lengths = lengths[ids]
        class_bits, id_bits = len(sizes).bit_length(), len(self.lengths).bit_length()
        keys = (of_length.astype(np.uint64) << 64 - class_bits).take(lengths)
        keys |= ids.view(np.uint64)
        if self.shuffle:
            for start in range(0, count, 1 << 15):  # in pieces that stay in the cache
                some = slice(start, start + (1 << 15))
                keys[some] |= (
                    random_bits(derive_key("ties", self.seed, epoch), ids[some])
                    >> class_bits + id_bits
                    << id_bits
                )
        keys.sort()
        keys &= (1 << id_bits) - 1
        return keys.view(np.int64)

    def _cuts(self, world_size: int) -> np.ndarray:
        if world_size not in self._known_cuts:
            if self.batch_size and not self.max_tokens and self.boundaries is None:
                cuts = _at_least(self._cut_evenly(self.batch_size * world_size), world_size)
            else:
                cuts = self._cut(world_size, within_classes=self.boundaries is not None)
                if (len(cuts) - 1) * world_size > len(
                    self.lengths
                ):  # too many tiny buckets for so many ranks
                    cuts = self._cut(world_size, within_classes=False)
                cuts = _at_least(cuts, world_size)
            self._known_cuts[world_size] = cuts
        return self._known_cuts[world_size]

    def _cut_evenly(self, rows: int) -> np.ndarray:
        """The short batch goes to the longest examples, which differ most, and has at least half the rows."""
        total = len(self.lengths)
        if self.drop_last:
            return np.arange(0, total + 1, rows)
        cuts = np.append(0, np.arange(total, 0, -rows)[::-1])
        cuts[1] = min(max(cuts[1], (rows + 1) // 2), total)
        return cuts

    def _cut(self, world_size: int, within_classes: bool) -> np.ndarray:
        _, sizes, longest = self._classes
        total, starts, place = len(self.lengths), [], 0
        for end, width in zip(np.cumsum(sizes).tolist(), longest.tolist(), strict=True):
            fitting = self.max_tokens // max(width, 1) if self.max_tokens else total
            rows = max(1, min(self.batch_size or total, fitting)) * world_size
            count = -(-max(end - place, 0) // rows)
            if within_classes:
                starts.append(place + np.arange(count) * (end - place) // count)
                place = end
            else:
                starts.append(place + np.arange(count) * rows)
                place += count * rows
        return np.concatenate([*starts, [total]])


def _at_least(cuts: np.ndarray, rows: int) -> np.ndarray:
    """Move cuts until each step has `rows` rows, if that can be done.

    A step that gains rows ends with one for each rank, so no limit is broken.
    """
    floor = np.arange(len(cuts)) * rows
    if floor[-1] > cuts[-1]:
        return cuts
    return np.minimum(np.maximum.accumulate(cuts - floor), cuts[-1] - floor[-1]) + floor
