"""The second pass: ranks one column's values by their count in the training rows.

Values, counts and ids fit in 32 bits each, so a pair is one 64-bit number and every step is a plain sort.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.core.prepare.parts import Part, part
from datamodules.core.storage.store import StoreWriter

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
    return _pairs(pairs[firsts] >> 32, np.minimum(np.add.reduceat(pairs & _LOW, firsts), _LOW))


def rank_column(column: int, training: Sequence[Part], min_count: int, scratch: Path) -> Path:
    """Write a part with `values` in the order of their ids from 1, and a `table` for `look_up`."""

    def write(writer: StoreWriter) -> None:
        blocks, waiting = [np.empty(0, np.uint64)], 0
        for piece in training:
            values, present = piece.array("values", axis=1)[column], piece.array("present", axis=1)[column]
            ordered = np.sort(values)[len(values) - np.count_nonzero(present) :]  # a missing value is a 0
            firsts = _run_starts(ordered)
            blocks.append(_pairs(ordered[firsts], np.diff(firsts, append=len(ordered))))
            waiting += len(firsts)
            if waiting > max(_MERGE_AT, len(blocks[0])):
                blocks, waiting = [_merged(blocks)], 0
        pairs = _merged(blocks)
        pairs = pairs[pairs & _LOW >= min_count]
        ranked = (np.sort(_pairs(_LOW - (pairs & _LOW), pairs >> 32)) & _LOW).astype(np.uint32)
        writer.append("values", ranked)
        writer.append("table", _hash_table(ranked, slot_bits := _slot_bits(len(ranked))))
        writer.meta["slot_bits"] = slot_bits

    return part(scratch / str(column), write).folder


def _slot_bits(values: int) -> int:
    """Small tables are sparse, to spare the probing. Large ones are up to three-quarters full."""
    return min(max(min(values * 16, 1 << 18), values * 4 // 3, 1).bit_length(), 32)


def _hash_table(ranked: np.ndarray, slot_bits: int) -> np.ndarray:
    """(key, id) pairs in the order of their keys, each at or after the slot that its key's top bits name."""
    entries = np.sort(_pairs(ranked * _SCATTER, np.arange(1, len(ranked) + 1)))
    order = np.arange(len(entries))
    slots = np.maximum.accumulate((entries >> 64 - slot_bits).view(np.int64) - order) + order
    table = np.full(max(1 << slot_bits, slots.max(initial=0) + 1) + 1, _LOW << 32, np.uint64)  # id 0
    table[slots] = entries
    return table


def look_up(table: np.ndarray, slot_bits: int, values: np.ndarray) -> np.ndarray:
    """The id of each value, or 0."""
    keys = (values * _SCATTER).astype(np.uint64) << 32
    slots = (keys >> 64 - slot_bits).view(np.int64)
    found = table.take(slots)
    short, step = np.flatnonzero(found < keys), 0
    while len(short):
        step += 1
        found[short] = further = table.take(slots[short] + step)
        short = short[further < keys[short]]
    found -= keys
    return found.astype(np.int32) * (found <= _LOW)
