"""Rows of unequal length, held as one flat array and its offsets."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row i is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> "Ragged":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(np.ascontiguousarray(values), offsets)

    @classmethod
    def ranges(cls, starts: np.ndarray, lengths: np.ndarray) -> "Ragged":
        """Row i counts up from `starts[i]`."""
        ranges = cls.from_lengths(np.repeat(starts + lengths - np.cumsum(lengths), lengths), lengths)
        ranges.values[:] += np.arange(len(ranges.values))
        return ranges

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def spans(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each of `rows` starts, and its length."""
        starts = self.offsets[rows]
        return starts, self.offsets[1:][rows] - starts

    def rows_of(self, places: np.ndarray | np.integer) -> Any:
        """The row that holds each place in `values`."""
        return np.searchsorted(self.offsets, places, side="right") - 1

    def with_values(self, values: np.ndarray) -> "Ragged":
        return Ragged(values, self.offsets)

    def take(self, rows: np.ndarray) -> "Ragged":
        places = Ragged.ranges(*self.spans(rows))
        return places.with_values(self.values[places.values])

    def joined(self, groups: "Ragged") -> "Ragged":
        """For each of `groups`, the rows that it lists, end to end."""
        if (self.lengths == 1).all():
            return groups.with_values(self.values.take(groups.values))
        taken = self.take(groups.values)
        return Ragged(taken.values, taken.offsets[groups.offsets])

    def without(self, places: np.ndarray) -> "Ragged":
        """The same rows, less the values at the sorted `places`."""
        return Ragged(np.delete(self.values, places), self.offsets - np.searchsorted(places, self.offsets))

    def pad(
        self,
        rows: np.ndarray,
        width: int | None = None,
        *,
        keep: Literal["start", "end"] = "start",
        fill: int = 0,
        closing: int = 0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`rows` as a [rows, width] array, padded on the right, and the mask of its real values.

        A longer row keeps its start or its end. With the start it also keeps its last `closing` values,
        such as an end token. The width defaults to that of the longest row.
        """
        starts, lengths = self.spans(rows)
        if width is None:
            width = int(lengths.max(initial=0))
        kept = np.minimum(lengths, width)
        if keep == "end":
            starts = starts + (lengths - kept)
        padded, mask = windows(self.values, starts, width), length_mask(kept, width)
        if closing:
            cut = np.flatnonzero(lengths > width)
            padded[cut, width - closing :] = windows(self.values, (starts + lengths)[cut] - closing, closing)
        return (np.where(mask, padded, fill) if fill else np.multiply(padded, mask, out=padded)), mask


def windows(values: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray:
    """A copy of `values[start:start + width]` for each start. Places past the end hold anything."""
    last = len(values) - width
    if width == 0 or len(values) == 0:
        return np.zeros((len(starts), width), values.dtype)
    if starts.max(initial=0) > last:
        return values.take(starts[:, None] + np.arange(width), mode="clip")
    return overlapping(values, width)[starts].view(values.dtype).reshape(-1, width)


def length_mask(lengths: np.ndarray, width: int) -> np.ndarray:
    """[rows, width], true on each row's first `lengths[row]` places."""
    return windows(_true_then_false(width), width - lengths, width)


def overlapping(values: np.ndarray, width: int) -> np.ndarray:
    """Every window as one opaque item, so that indexing copies it in one move."""
    item = f"V{width * values.itemsize}"
    return np.ndarray(len(values) - width + 1, item, values.data, strides=(values.itemsize,))


@lru_cache(maxsize=1024)
def _true_then_false(width: int) -> np.ndarray:
    return np.arange(2 * width) < width
