"""Random numbers as pure functions of a key and a position.

Nothing here has state, so any rank can compute any part of any epoch. The results do not depend on
NumPy's generators, whose streams may change between its releases.
"""

import math

import numpy as np
import xxhash

_BLOCK, _BLOCKS_PER_WINDOW = 1 << 14, 64
_STEP = np.uint64(0x9E3779B97F4A7C15)


def derive_key(*parts: int | str) -> int:
    """A 64-bit key. Neighbouring seeds or epochs give unrelated keys."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode())


def random_bits(key: int, positions: np.ndarray) -> np.ndarray:
    """The SplitMix64 stream of `key`, read at `positions`."""
    bits = positions.astype(np.uint64)
    bits *= _STEP
    bits += np.uint64(key)
    bits ^= bits >> 30
    bits *= 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    bits ^= bits >> 31
    return bits


def random_below(key: int, positions: np.ndarray, bounds: np.ndarray | int) -> np.ndarray:
    """One number in [0, bound) for each position."""
    return (random_bits(key, positions) >> 1).view(np.int64) % bounds


def sample_distinct(key: int, ids: np.ndarray, totals: np.ndarray, count: int) -> np.ndarray:
    """[ids, count]: for each id, different numbers below its total, by Floyd's algorithm.

    Where the total is under `count`, the row is 0, 1, ..., count - 1, for the caller to mask.
    """
    draws = np.arange(count)[:, None]
    tops = np.maximum(totals - count, 0) + draws
    picks = random_below(key, ids * count + draws, tops + 1)
    for draw in range(1, count):
        np.copyto(picks[draw], tops[draw], where=(picks[:draw] == picks[draw]).any(0))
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
        self.shifts = random_below(key, cells, self.side).astype(np.uint32)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        ids = self._scramble(positions)
        while len(outside := np.flatnonzero(ids >= self.size)):
            ids[outside] = self._scramble(ids[outside])
        return ids

    def _scramble(self, positions: np.ndarray) -> np.ndarray:
        positions = positions.astype(self.dtype)
        rows = positions // self.side
        left, right = (part.astype(np.uint32, copy=False) for part in (rows, positions - rows * self.side))
        for shifts in self.shifts:
            left += shifts.take(right, mode="wrap")
            # Unsigned subtraction wraps, so the smaller of the two is the sum modulo the side.
            left, right = right, np.minimum(left, left - np.uint32(self.side))
        return (left.astype(self.dtype, copy=False) * self.side + right).astype(np.int64)


class WindowedPermutation:
    """A shuffle of `range(size)` for data that does not fit in memory.

    Blocks of neighbours are dealt at random into windows of `window` numbers, and each window is shuffled.
    While a window lasts, only its own blocks are read.
    """

    def __init__(self, key: int, size: int, window: int) -> None:
        self.key, self.size = key, size
        self.block = max(1, min(_BLOCK, window // _BLOCKS_PER_WINDOW))
        self.window = window // self.block * self.block
        self.blocks = Permutation(derive_key(key, "blocks"), size // self.block)
        self.turn = key % size  # so that the odd rows at the end are other ones in each epoch

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        places, windows = np.empty_like(positions), positions // self.window
        for window in range(windows.min(initial=self.size), windows.max(initial=-1) + 1):
            start, inside = window * self.window, windows == window
            order = Permutation(derive_key(self.key, window), min(self.window, self.size - start))
            places[inside] = start + order(positions[inside] - start)
        blocks = places // self.block
        whole = np.flatnonzero(blocks < self.blocks.size)
        places[whole] += (self.blocks(blocks[whole]) - blocks[whole]) * self.block
        return (places + self.turn) % self.size
