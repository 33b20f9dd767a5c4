"""The plan for batches of similar length, and the ways to sort lengths into classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xxhash

from datamodules.core.errors import DataError, require_at_least
from datamodules.core.sampling.plan import Shard, rank_shares
from datamodules.core.sampling.randomness import Permutation, derive_key, random_bits

MAX_LENGTH = 100_000_000
_KMEANS_ROUNDS = 100
_EXACT_UP_TO = 128
_CLASS_GROWTH = 1.01
_DRAWS_AT_ONCE = 1 << 15


def fine_boundaries(longest: int) -> np.ndarray:
    """Every length up to 128 is a class. Longer ones share a class with those within about 1%."""
    ratio = max(longest, _EXACT_UP_TO) / _EXACT_UP_TO
    powers = np.arange(int(np.log(ratio) / np.log(_CLASS_GROWTH)) + 1)
    growing = (_EXACT_UP_TO * _CLASS_GROWTH**powers).astype(np.int64)
    return np.append(np.arange(_EXACT_UP_TO), growing)


def bucket_boundaries(lengths: np.ndarray, buckets: int | Sequence[int]) -> np.ndarray:
    """The boundaries given, or those of that many buckets of about equally many examples."""
    if isinstance(buckets, Sequence):
        return np.array(buckets)
    require_at_least(1, buckets=buckets)
    examples_up_to_length = np.cumsum(np.bincount(lengths))
    examples_up_to_boundary = np.arange(1, buckets) * len(lengths) / buckets
    return np.searchsorted(examples_up_to_length, examples_up_to_boundary)


def kmeans_boundaries(lengths: np.ndarray, buckets: int | Sequence[int]) -> np.ndarray:
    """Lloyd's algorithm on the histogram of the lengths, from `bucket_boundaries`. It is not random."""
    histogram = np.bincount(lengths)
    distinct_lengths = np.flatnonzero(histogram)
    counts = histogram[distinct_lengths]
    boundaries = bucket_boundaries(lengths, buckets)
    for _ in range(_KMEANS_ROUNDS):
        clusters = np.searchsorted(boundaries, distinct_lengths)
        cluster_sizes = np.bincount(clusters, weights=counts)
        cluster_sums = np.bincount(clusters, weights=counts * distinct_lengths)
        occupied = cluster_sizes > 0
        centres = cluster_sums[occupied] / cluster_sizes[occupied]
        previous = boundaries
        boundaries = ((centres[1:] + centres[:-1]) // 2).astype(np.int64)
        if np.array_equal(boundaries, previous):
            break
    return boundaries


def checked_lengths(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """`lengths` as int64 [examples], or a DataError."""
    array = np.asarray(lengths)
    if array.ndim != 1 or not len(array) or array.dtype.kind not in "iu":
        raise DataError("lengths must be one whole number for each example.")
    if array.min() < 0 or array.max() > MAX_LENGTH:
        raise DataError(f"lengths must be between 0 and {MAX_LENGTH:,}. Use a coarser unit for longer ones.")
    return array.astype(np.int64, copy=False)


class _Classes(NamedTuple):
    """Ranges of lengths whose examples may be batched in any order. Class 0 has the longest."""

    of_length: np.ndarray
    """[longest length + 1], the class of each length that occurs."""
    sizes: np.ndarray
    """[classes], the number of examples in each."""
    longest: np.ndarray
    """[classes], the longest length in each."""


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
    def _classes(self) -> _Classes:
        histogram = np.bincount(self.lengths)
        if self.boundaries is not None:
            boundaries = np.sort(self.boundaries)
        elif self.exact:
            boundaries = np.arange(len(histogram))
        else:
            boundaries = fine_boundaries(len(histogram))

        longest_first = np.flatnonzero(histogram)[::-1]
        buckets = np.searchsorted(boundaries, longest_first)
        # A class begins wherever the bucket changes, so empty buckets get none.
        no_bucket = len(boundaries) + 1
        begins_class = np.diff(buckets, prepend=no_bucket) != 0
        of_length = np.zeros(len(histogram), np.uint32)
        of_length[longest_first] = np.cumsum(begins_class) - 1
        sizes = np.add.reduceat(histogram[longest_first], np.flatnonzero(begins_class))
        return _Classes(of_length=of_length, sizes=sizes, longest=longest_first[begins_class])

    def size(self, world_size: int) -> int:
        return len(self.lengths)

    def steps(self, world_size: int) -> int:
        return len(self._cuts(world_size)) - 1

    def batches(self, epoch: int, shard: Shard, start: int = 0) -> Iterator[np.ndarray]:
        cuts = self._cuts(shard.world_size)
        ids = self._ids_by_class(epoch, count=int(cuts[-1]))
        steps = np.arange(len(cuts) - 1)
        if self.shuffle and len(steps) > 1:  # the longest batch stays first, so that memory runs out at once
            order = Permutation(derive_key("steps", self.seed, epoch), len(steps) - 1)
            steps[1:] = 1 + order(steps[:-1])
        remaining = steps[start:]
        starts, sizes = rank_shares(cuts, shard)
        shares = zip(starts[remaining].tolist(), sizes[remaining].tolist(), strict=True)
        return (ids[first : first + size].copy() for first, size in shares)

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
        example_classes = self._classes.of_length.take(self.lengths)
        return xxhash.xxh3_64_digest(example_classes.data)

    def _ids_by_class(self, epoch: int, count: int) -> np.ndarray:
        """[count], the ids of the epoch's examples, lined up by class."""
        ids = np.arange(len(self.lengths))
        lengths = self.lengths
        if count < len(ids):  # drop_last leaves examples out, and a shuffle picks other ones in each epoch
            ids = ids[:count]
            if self.shuffle:
                order = Permutation(derive_key("kept", self.seed, epoch), len(self.lengths))
                ids = order(ids)
            lengths = lengths[ids]

        # Each example becomes one 64-bit key. From the highest bit down: its class, a random draw, its id.
        # A plain sort then orders by class and breaks ties at random, far quicker than an argsort would.
        class_bits = len(self._classes.sizes).bit_length()
        id_bits = len(self.lengths).bit_length()
        key_of_length = self._classes.of_length.astype(np.uint64) << (64 - class_bits)
        keys = key_of_length.take(lengths)
        keys |= ids.view(np.uint64)
        if self.shuffle:
            ties_key = derive_key("ties", self.seed, epoch)
            for start in range(0, count, _DRAWS_AT_ONCE):  # in pieces that stay in the cache
                piece = slice(start, start + _DRAWS_AT_ONCE)
                draws = random_bits(ties_key, ids[piece])
                draws >>= class_bits + id_bits
                draws <<= id_bits
                keys[piece] |= draws
        keys.sort()
        keys &= (1 << id_bits) - 1  # only the ids remain
        return keys.view(np.int64)

    def _cuts(self, world_size: int) -> np.ndarray:
        """[steps + 1]: global batch i is `cuts[i]:cuts[i + 1]` of the examples lined up by class."""
        if world_size in self._known_cuts:
            return self._known_cuts[world_size]
        bucketed = self.boundaries is not None
        if self.batch_size and not self.max_tokens and not bucketed:
            cuts = self._cut_evenly(self.batch_size * world_size)
        else:
            cuts = self._cut_by_length(world_size, within_classes=bucketed)
            steps = len(cuts) - 1
            if steps * world_size > len(self.lengths):  # too many tiny buckets for so many ranks
                cuts = self._cut_by_length(world_size, within_classes=False)
        cuts = _give_every_rank_a_row(cuts, world_size)
        self._known_cuts[world_size] = cuts
        return cuts

    def _cut_evenly(self, rows: int) -> np.ndarray:
        """The short batch goes to the longest examples, which differ most, and has at least half the rows."""
        total = len(self.lengths)
        if self.drop_last:
            return np.arange(0, total + 1, rows)
        ends = np.arange(total, 0, -rows)[::-1]
        cuts = np.append(0, ends)
        half_batch = min((rows + 1) // 2, total)
        cuts[1] = max(cuts[1], half_batch)
        return cuts

    def _cut_by_length(self, world_size: int, within_classes: bool) -> np.ndarray:
        """Batches as large as the limits allow for the class in which they start.

        With `within_classes`, each class is split evenly into batches. Without it, a class's last batch is
        filled up from the shorter classes that follow.
        """
        class_ends = np.cumsum(self._classes.sizes).tolist()
        starts = []
        position = 0
        for class_end, longest in zip(class_ends, self._classes.longest.tolist(), strict=True):
            rows = self._rows_per_rank(longest) * world_size
            remaining = max(class_end - position, 0)
            steps = (remaining + rows - 1) // rows
            if within_classes:
                starts.append(position + np.arange(steps) * remaining // steps)
                position = class_end
            else:
                starts.append(position + np.arange(steps) * rows)
                position += steps * rows
        return np.concatenate([*starts, [len(self.lengths)]])

    def _rows_per_rank(self, length: int) -> int:
        """How many examples of `length` the limits allow in a batch, but at least one."""
        rows = self.batch_size or len(self.lengths)
        if self.max_tokens:
            rows = min(rows, self.max_tokens // max(length, 1))
        return max(rows, 1)


def _give_every_rank_a_row(cuts: np.ndarray, world_size: int) -> np.ndarray:
    """Move cuts until each step has at least `world_size` rows, if that can be done.

    A step that gains rows ends with one for each rank, so no limit is broken.
    """
    earliest = np.arange(len(cuts)) * world_size
    spare_rows = cuts[-1] - earliest[-1]
    if spare_rows < 0:
        return cuts
    # A step is too small exactly where the cuts' lead over the earliest possible ones shrinks.
    # So the lead is made never to shrink, and never to pass the rows that there are to spare.
    lead = np.maximum.accumulate(cuts - earliest)
    return earliest + np.minimum(lead, spare_rows)
