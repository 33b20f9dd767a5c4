"""What a corpus tells `describe` about itself, and ways to count it in bounded time and memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from datamodules.core.prepare.overlap import VALUES_AT_ONCE

MAX_VALUES = 200_000_000
"""Statistics come from at most this many tokens or cells of a split, the first."""
MAX_LOOKED_FOR = 1 << 18
"""Overlap is measured on at most this many held-out rows or runs, the first."""


@dataclass
class Statistics:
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

    def add_total(self, what: str, split: str, total: int) -> None:
        self.totals.setdefault(what, {})[split] = total

    def add_share(self, what: str, split: str, part: float | np.number, whole: float | np.number) -> None:
        if whole:
            self.shares.setdefault(what, {})[split] = float(part / whole)

    def add_share_where(self, what: str, split: str, mask: np.ndarray) -> None:
        self.add_share(what, split, np.count_nonzero(mask), mask.size)

    def add_labels(self, what: str, names: Sequence[str], ids: np.ndarray) -> None:
        self.labels[what] = dict(zip(names, count_ids(ids, len(names)).tolist(), strict=True))

    def add_tokens(
        self, split: str, ids: np.ndarray, size: int, unknown: int | None, name: str = "tokens"
    ) -> None:
        """The share of unknown tokens, and for training their frequencies."""
        counts = count_ids(ids, size)
        unknown_count = 0 if unknown is None else counts[unknown]
        self.add_share(f"unknown {name}", split, unknown_count, counts.sum())
        if split == "train":
            self.frequencies[f"training {name}"] = counts


def in_blocks(values: np.ndarray, extra: int = 0) -> Iterator[np.ndarray]:
    """Each block also has the first `extra` values of the next."""
    for start in range(0, min(len(values) - extra, MAX_VALUES), VALUES_AT_ONCE):
        yield values[start : start + VALUES_AT_ONCE + extra]


def count_ids(ids: np.ndarray, size: int) -> np.ndarray:
    counts = np.zeros(size, np.int64)
    for block in in_blocks(ids):
        counts += np.bincount(block, minlength=size)
    return counts
