"""What a corpus tells `describe` about itself, and ways to count it in bounded time and memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.sampling.randomness import random_bits
from datamodules.core.storage.ragged import Ragged

MOST_VALUES = 200_000_000
"""Figures come from at most this many tokens or cells of a split, the first."""
VALUES_AT_ONCE = 1 << 21
OWN_FILES = "that of your files"


@dataclass
class Figures:
    licence: str = "not stated"
    citation: str = ""
    totals: dict[str, dict[str, int]] = field(default_factory=dict)
    """Sizes beside the number of examples: by what they count, and then by split."""
    shares: dict[str, dict[str, float]] = field(default_factory=dict)
    """By what they measure, and then by split."""
    labels: dict[str, dict[str, int]] = field(default_factory=dict)
    """How often each label occurs."""
    lengths: dict[str, np.ndarray] = field(default_factory=dict)
    """How many have length 0, 1, 2 and so on."""
    frequencies: dict[str, np.ndarray] = field(default_factory=dict)
    """How often each id occurs."""
    decoded: dict[str, str] = field(default_factory=dict)
    """The first row of a batch, as text."""

    def share(self, what: str, split: str, part: float | np.number, whole: float | np.number) -> None:
        if whole:
            self.shares.setdefault(what, {})[split] = float(part / whole)

    def where(self, what: str, split: str, mask: np.ndarray) -> None:
        self.share(what, split, np.count_nonzero(mask), mask.size)

    def balance(self, what: str, names: Sequence[str], ids: np.ndarray) -> None:
        self.labels[what] = dict(zip(names, count_ids(ids, len(names)).tolist(), strict=True))

    def tokens(
        self, split: str, ids: np.ndarray, size: int, unknown: int | None, name: str = "tokens"
    ) -> None:
        """The share of unknown tokens, and for training their frequencies."""
        counts = count_ids(ids, size)
        self.share(f"unknown {name}", split, 0 if unknown is None else counts[unknown], counts.sum())
        if split == "train":
            self.frequencies[f"training {name}"] = counts


def unknown_id(symbols: Sequence[str]) -> int | None:
    return next((symbols.index(name) for name in ("<unk>", "[UNK]") if name in symbols), None)


def in_blocks(values: np.ndarray, extra: int = 0) -> Iterator[np.ndarray]:
    """Each block also has the first `extra` values of the next."""
    for start in range(0, min(len(values) - extra, MOST_VALUES), VALUES_AT_ONCE):
        yield values[start : start + VALUES_AT_ONCE + extra]


def count_ids(ids: np.ndarray, size: int) -> np.ndarray:
    return sum((np.bincount(block, minlength=size) for block in in_blocks(ids)), np.zeros(size, np.int64))


def row_digests(rows: Ragged) -> Iterator[np.ndarray]:
    """Blocks of 64-bit digests of rows of 32-bit values."""
    total = min(len(rows.values), MOST_VALUES)
    cuts = np.searchsorted(rows.offsets, np.arange(VALUES_AT_ONCE, total, VALUES_AT_ONCE)).tolist()
    last = len(rows) if total == len(rows.values) else int(rows.rows_of(np.int64(total)))
    for first, stop in zip([0, *cuts], [*cuts, last], strict=True):
        offsets = rows.offsets[first : max(stop, first) + 1]
        places = Ragged.ranges(np.zeros(len(offsets) - 1, np.int64), np.diff(offsets))
        bits = random_bits(1, places.values << 32 | rows.values[offsets[0] : offsets[-1]].astype(np.uint32))
        yield np.diff(np.append(np.uint64(0), np.cumsum(bits))[places.offsets])


def seen_in(training: Iterable[np.ndarray], held_out: Iterable[np.ndarray]) -> np.ndarray:
    """For each digest in the first block of `held_out`, whether `training` has it."""
    wanted = pa.array(next(iter(held_out), np.empty(0, np.uint64))[: VALUES_AT_ONCE // 8])
    seen = np.zeros(len(wanted), bool)
    for block in map(pa.array, training):
        seen |= np.asarray(pc.is_in(wanted, block.filter(pc.is_in(block, wanted))))
    return seen
