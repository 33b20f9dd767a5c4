"""An excerpt is the tokens that make up one split: all of some files, or some runs of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from datamodules.core.storage.store import Store
from datamodules.lm.parts import TokenisedFiles


class PartRuns(NamedTuple):
    """Runs of one part's codes."""

    part: Store
    starts: np.ndarray
    stops: np.ndarray

    def codes(self) -> np.ndarray:
        codes = self.part.array("codes")
        return np.concatenate(
            [codes[start:stop] for start, stop in zip(self.starts, self.stops, strict=True)]
        )


@dataclass(frozen=True)
class Excerpt:
    """The tokens from each of `starts` up to its stop. The runs are in order, and none is empty."""

    files: TokenisedFiles
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def whole(cls, files: TokenisedFiles) -> "Excerpt":
        return cls(files, np.array([0]), np.array([files.size]))

    @property
    def size(self) -> int:
        return int((self.stops - self.starts).sum())

    def by_part(self) -> list[PartRuns]:
        found = []
        for number, part in enumerate(self.files.parts):
            part_start, part_stop = self.files.part_bounds[number : number + 2]
            first = np.searchsorted(self.stops, part_start, side="right")
            last = np.searchsorted(self.starts, part_stop)
            if first < last:
                starts = np.maximum(self.starts[first:last], part_start) - part_start
                stops = np.minimum(self.stops[first:last], part_stop) - part_start
                found.append(PartRuns(part, starts, stops))
        return found

    def document_ends(self) -> Iterator[np.ndarray]:
        """Blocks of the places in the excerpt at which a document ends. One with no token has none."""
        lengths = self.stops - self.starts
        shifts = np.cumsum(lengths) - lengths - self.starts
        # With end symbols, a run that stops inside a document is followed by one, unless it is the last.
        breaks = self.stops[-1:] if self.files.eos else self.stops
        last_end = 0
        for number in range(len(self.files.parts)):
            first, last = np.searchsorted(breaks, self.files.part_bounds[number : number + 2], side="right")
            places = np.append(self.files.document_ends(number), breaks[first:last])
            places.sort(kind="stable")
            runs = np.searchsorted(self.starts, places) - 1
            is_inside = (runs >= 0) & (places <= self.stops[runs])
            ends = (places + shifts[runs])[is_inside]
            ends = ends[np.diff(ends, prepend=last_end) > 0]
            if len(ends):
                last_end = ends[-1]
                yield ends
