"""Finds what a held-out split shares with training, in bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.prepare.chunks import grouped
from datamodules.core.sampling.randomness import random_bits
from datamodules.core.storage.ragged import Ragged

VALUES_AT_ONCE = 1 << 21


def running_digests(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each value, a 64-bit digest of its row up to and with it. `offsets` starts at 0."""
    lengths = np.diff(offsets)
    places = np.arange(len(values)) - offsets[:-1].repeat(lengths)
    sums = np.cumsum(random_bits(1, random_bits(2, places) + values.astype(np.uint64)))
    before_row = np.append(np.uint64(0), sums)[offsets[:-1]]
    return sums - before_row.repeat(lengths)


def row_digests(rows: Ragged) -> np.ndarray:
    """A 64-bit digest of each row of whole numbers. An empty row has 0."""
    digests = [np.empty(0, np.uint64)]
    for block in _in_blocks(rows):
        running = np.append(np.uint64(0), running_digests(block.values, block.offsets))
        digests.append(running[block.offsets[1:]] * (block.lengths > 0))
    return np.concatenate(digests)


def _in_blocks(rows: Ragged) -> Iterator[Ragged]:
    cuts = np.searchsorted(rows.offsets, np.arange(VALUES_AT_ONCE, rows.offsets[-1], VALUES_AT_ONCE)).tolist()
    for first, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True):
        offsets = rows.offsets[first : stop + 1]
        yield Ragged(rows.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def seen_in(training: Iterable[np.ndarray], held_out: np.ndarray) -> np.ndarray:
    """For each digest of `held_out`, whether any block of `training` has it."""
    wanted = pa.array(held_out)
    found = [pa.array([], wanted.type)]
    # Each look-up hashes all of `wanted`, so it gets at least as many training digests.
    for group in grouped(training, len, len(held_out)):
        block = pa.array(np.concatenate(group))
        found.append(block.filter(pc.is_in(block, wanted)).unique())
    return np.asarray(pc.is_in(wanted, pa.concat_arrays(found)))


def shared_rows(training: Ragged, held_out: Ragged) -> np.ndarray:
    """For each held-out row, whether training has it too. Only rows that look alike are read whole."""
    held_out_looks = pa.array(_looks(held_out))

    def alike(block: Ragged) -> np.ndarray:
        is_alike = pc.is_in(pa.array(_looks(block)), held_out_looks)
        return row_digests(block.take(np.flatnonzero(is_alike)))

    return seen_in(map(alike, _in_blocks(training)), row_digests(held_out))


def _looks(rows: Ragged) -> np.ndarray:
    """A digest of each row's length and of three of its values."""
    lengths = rows.lengths
    looks = lengths.astype(np.uint64)
    if len(rows.values):
        for quarter in (0, 1, 2):
            sample = rows.values.take(rows.offsets[:-1] + lengths * quarter // 4, mode="clip")
            looks = random_bits(quarter, looks) + sample.astype(np.uint64) * (lengths > 0)
    return looks
