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
    """[rows + 1]"""

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> "Ragged":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(values=np.ascontiguousarray(values), offsets=offsets)

    @classmethod
    def ranges(cls, starts: np.ndarray, lengths: np.ndarray) -> "Ragged":
        """Row i is the `lengths[i]` numbers that count up from `starts[i]`."""
        # Each value is its own place in the flat array, plus a shift that is the same along its row.
        shifts = starts + lengths - np.cumsum(lengths)
        ranges = cls.from_lengths(np.repeat(shifts, lengths), lengths)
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
        lengths = self.offsets[1:][rows] - starts
        return starts, lengths

    def rows_of(self, places: np.ndarray | np.integer) -> Any:
        """The row that holds each place in `values`."""
        return np.searchsorted(self.offsets, places, side="right") - 1

    def with_values(self, values: np.ndarray) -> "Ragged":
        return Ragged(values=values, offsets=self.offsets)

    def take(self, rows: np.ndarray) -> "Ragged":
        """A copy of `rows`, in that order."""
        starts, lengths = self.spans(rows)
        places = Ragged.ranges(starts, lengths)
        return places.with_values(self.values[places.values])

    def joined(self, groups: "Ragged") -> "Ragged":
        """For each of `groups`, the rows that it lists, end to end."""
        if (self.lengths == 1).all():  # then a row's number is also its place in `values`
            return groups.with_values(self.values.take(groups.values))
        taken = self.take(groups.values)
        return Ragged(values=taken.values, offsets=taken.offsets[groups.offsets])

    def without(self, places: np.ndarray) -> "Ragged":
        """The same rows, less the values at the sorted `places`."""
        values = np.delete(self.values, places)
        removed_before = np.searchsorted(places, self.offsets)
        return Ragged(values=values, offsets=self.offsets - removed_before)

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
        kept_lengths = np.minimum(lengths, width)
        if keep == "end":
            starts = starts + (lengths - kept_lengths)
        # A short row's window runs on into the next rows. The mask says what to blank out.
        padded = windows(self.values, starts, width)
        mask = length_mask(kept_lengths, width)
        if closing:
            truncated = np.flatnonzero(lengths > width)
            ends = (starts + lengths)[truncated]
            padded[truncated, width - closing :] = windows(self.values, ends - closing, closing)
        if fill:
            return np.where(mask, padded, fill), mask
        padded *= mask  # pads with 0 in place, which is quicker than np.where
        return padded, mask


def windows(values: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray:
    """[starts, width], a copy of each `values[start:start + width]`. Places past the end hold anything."""
    if width == 0 or len(values) == 0:
        return np.zeros((len(starts), width), values.dtype)
    last_whole_window = len(values) - width
    if starts.max(initial=0) > last_whole_window:
        places = starts[:, None] + np.arange(width)
        return values.take(places, mode="clip")
    copied = overlapping(values, width)[starts]
    return copied.view(values.dtype).reshape(-1, width)


def length_mask(lengths: np.ndarray, width: int) -> np.ndarray:
    """[rows, width], true on each row's first `lengths[row]` places."""
    # Each row is a window on `width` trues followed by `width` falses. Copying is quicker than comparing.
    return windows(_true_then_false(width), width - lengths, width)


def overlapping(values: np.ndarray, width: int) -> np.ndarray:
    """A view whose item i is all the bytes of `values[i:i + width]`, so indexing copies it in one move."""
    window_count = len(values) - width + 1
    window_dtype = f"V{width * values.itemsize}"
    return np.ndarray(window_count, window_dtype, values.data, strides=(values.itemsize,))


@lru_cache(maxsize=1024)
def _true_then_false(width: int) -> np.ndarray:
    return np.arange(2 * width) < width
