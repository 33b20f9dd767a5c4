"""Random numbers as pure functions of a key and a position.

Nothing here has state, so any rank can compute any part of any epoch. The results do not depend on
NumPy's generators, whose streams may change between its releases.
"""

import math

import numpy as np
import xxhash

_LARGEST_BLOCK = 1 << 14
_BLOCKS_PER_WINDOW = 64
_SPLITMIX_STEP = np.uint64(0x9E3779B97F4A7C15)


def derive_key(*parts: int | str) -> int:
    """A 64-bit key. Neighbouring seeds or epochs give unrelated keys."""
    text = "/".join(map(str, parts))
    return xxhash.xxh3_64_intdigest(text.encode())


def random_bits(key: int, positions: np.ndarray) -> np.ndarray:
    """The SplitMix64 stream of `key`, read at `positions`: uint64, in their shape."""
    bits = positions.astype(np.uint64)
    bits *= _SPLITMIX_STEP
    bits += np.uint64(key)
    bits ^= bits >> 30
    bits *= 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    bits ^= bits >> 31
    return bits


def random_below(key: int, positions: np.ndarray, bounds: np.ndarray | int) -> np.ndarray:
    """One number in [0, bound) for each position."""
    bits = random_bits(key, positions)
    bits >>= 1  # clears the sign bit of the int64
    return bits.view(np.int64) % bounds


def sample_distinct(key: int, ids: np.ndarray, totals: np.ndarray, count: int) -> np.ndarray:
    """[ids, count]: for each id, different numbers below its total, by Floyd's algorithm.

    Where the total is under `count`, the row is 0, 1, ..., count - 1, for the caller to mask.
    """
    # The work is laid out as [count, ids], so that each draw is one contiguous row.
    draws = np.arange(count)[:, None]
    highest = np.maximum(totals - count, 0) + draws
    picks = random_below(key, ids * count + draws, highest + 1)
    for draw in range(1, count):
        # A repeat becomes this draw's highest number, which no earlier draw could reach.
        repeated = (picks[:draw] == picks[draw]).any(axis=0)
        np.copyto(picks[draw], highest[draw], where=repeated)
    return picks.T


class Permutation:
    """A shuffle of `range(size)` that can be read at any position, in memory of about sqrt(size).

    It is a Feistel network on a square grid just large enough. The few results past `size` go round again.
    """

    def __init__(self, key: int, size: int) -> None:
        self.size = size
        self.side = max(4, math.isqrt(max(size - 1, 0)) + 1)
        self.dtype = np.uint32 if self.side < 1 << 16 else np.uint64  # the narrower is quicker
        rounds = 4 if self.side > 256 else 12  # small grids need more rounds to look uniform
        cells = np.arange(rounds * self.side).reshape(rounds, self.side)
        self.shifts = random_below(key, cells, self.side).astype(np.uint32)  # [rounds, side]

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """[N], the numbers that the shuffle puts at the [N] `positions`."""
        ids = self._scramble(positions)
        outside = np.flatnonzero(ids >= self.size)
        while len(outside):
            ids[outside] = self._scramble(ids[outside])
            outside = np.flatnonzero(ids >= self.size)
        return ids

    def _scramble(self, positions: np.ndarray) -> np.ndarray:
        """A shuffle of the whole grid. Each round shifts one coordinate by the other's draw, then swaps."""
        positions = positions.astype(self.dtype)
        rows = positions // self.side
        columns = positions - rows * self.side  # quicker than %
        left = rows.astype(np.uint32, copy=False)
        right = columns.astype(np.uint32, copy=False)
        for shifts in self.shifts:
            left += shifts.take(right, mode="wrap")
            # Unsigned subtraction wraps, so the smaller of the two is the sum modulo the side.
            left = np.minimum(left, left - np.uint32(self.side))
            left, right = right, left
        rows = left.astype(self.dtype, copy=False)
        return (rows * self.side + right).astype(np.int64)


class WindowedPermutation:
    """A shuffle of `range(size)` for data that does not fit in memory.

    Blocks of neighbours are dealt at random into windows of `window` numbers, and each window is shuffled.
    While a window lasts, only its own blocks are read.
    """

    def __init__(self, key: int, size: int, window: int) -> None:
        self.key = key
        self.size = size
        self.block_size = max(1, min(_LARGEST_BLOCK, window // _BLOCKS_PER_WINDOW))
        self.window_size = window // self.block_size * self.block_size
        self.block_order = Permutation(derive_key(key, "blocks"), size // self.block_size)
        self.rotation = key % size  # so that the odd rows at the end are other ones in each epoch

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """[N], the numbers that the shuffle puts at the [N] `positions`."""
        ids = self._shuffle_within_windows(positions)
        # Whole blocks then change places. A partial block at the end stays where it is.
        blocks = ids // self.block_size
        in_whole_block = np.flatnonzero(blocks < self.block_order.size)
        old_blocks = blocks[in_whole_block]
        new_blocks = self.block_order(old_blocks)
        ids[in_whole_block] += (new_blocks - old_blocks) * self.block_size
        return (ids + self.rotation) % self.size

    def _shuffle_within_windows(self, positions: np.ndarray) -> np.ndarray:
        shuffled = np.empty_like(positions)
        windows = positions // self.window_size
        first_window = windows.min(initial=self.size)  # with no positions, the range is empty
        last_window = windows.max(initial=-1)
        for window in range(first_window, last_window + 1):
            start = window * self.window_size
            order = Permutation(derive_key(self.key, window), min(self.window_size, self.size - start))
            inside = windows == window
            shuffled[inside] = start + order(positions[inside] - start)
        return shuffled
