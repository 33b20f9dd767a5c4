"""Ranks one column's values by their count in the training rows, and looks up their ids.

Values, counts and ids fit in 32 bits each, so a pair is one 64-bit number and every step is a plain sort.
"""

from collections.abc import Sequence

import numpy as np

from datamodules.core.prepare.parts import Part

_LOW = 0xFFFFFFFF
_SCATTER = np.uint32(0x9E3779B1)
"""Odd, so multiplying by it maps different values to different keys."""
_MERGE_AT = 1 << 20


def _pairs(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.uint64) << 32 | low.astype(np.uint64)


def _run_starts(ordered: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(len(ordered) > 0, ordered[1:] != ordered[:-1]))


def _merged(blocks: list[np.ndarray]) -> np.ndarray:
    """(value, count) pairs, sorted, with each value once."""
    pairs = np.concatenate(blocks)
    pairs.sort()
    firsts = _run_starts(pairs >> 32)
    counts = np.add.reduceat(pairs & _LOW, firsts)
    return _pairs(pairs[firsts] >> 32, np.minimum(counts, _LOW))


def _counted(part: Part, column: int) -> np.ndarray:
    """(value, count) pairs."""
    values = part.columns("values")[column]
    missing = len(values) - np.count_nonzero(part.columns("present")[column])
    ordered = np.sort(values)[missing:]  # a missing value is a 0, and sorts first
    firsts = _run_starts(ordered)
    return _pairs(ordered[firsts], np.diff(firsts, append=len(ordered)))


def ranked_values(training: Sequence[Part], column: int, min_count: int) -> np.ndarray:
    """The values of ids 1, 2, and so on: by falling count, and then by value."""
    merged = np.empty(0, np.uint64)
    waiting = []
    for part in training:
        waiting.append(_counted(part, column))
        if sum(map(len, waiting)) > max(_MERGE_AT, len(merged)):
            merged = _merged([merged, *waiting])
            waiting = []
    pairs = _merged([merged, *waiting])
    pairs = pairs[pairs & _LOW >= min_count]
    most_frequent_first = np.sort(_pairs(_LOW - (pairs & _LOW), pairs >> 32))
    return (most_frequent_first & _LOW).astype(np.uint32)


def hash_table(ranked: np.ndarray) -> np.ndarray:
    """(key, id) pairs in the order of their keys, each at or after the slot that its key's top bits name."""
    entries = np.sort(_pairs(ranked * _SCATTER, np.arange(1, len(ranked) + 1)))
    bits = slot_bits(len(ranked))
    order = np.arange(len(entries))
    first_choices = (entries >> 64 - bits).view(np.int64)
    slots = np.maximum.accumulate(first_choices - order) + order
    empty_slot = _LOW << 32  # the largest key, with id 0
    table = np.full(max(1 << bits, slots.max(initial=0) + 1) + 1, empty_slot, np.uint64)
    table[slots] = entries
    return table


def slot_bits(values: int) -> int:
    """Small tables are sparse, to spare the probing. Large ones are up to three-quarters full."""
    slots = max(min(values * 16, 1 << 18), values * 4 // 3, 1)
    return min(slots.bit_length(), 32)


def look_up(table: np.ndarray, bits: int, values: np.ndarray) -> np.ndarray:
    """The id of each value, or 0."""
    keys = (values * _SCATTER).astype(np.uint64) << 32
    slots = (keys >> 64 - bits).view(np.int64)
    found = table.take(slots)
    too_early = np.flatnonzero(found < keys)
    step = 0
    while len(too_early):
        step += 1
        further = table.take(slots[too_early] + step)
        found[too_early] = further
        too_early = too_early[further < keys[too_early]]
    found -= keys  # this leaves the id, if the keys are equal
    return found.astype(np.int32) * (found <= _LOW)
