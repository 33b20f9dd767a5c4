"""Takes validation and test text from the end of every training file, in proportion to its size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from datamodules.core.errors import DataError
from datamodules.lm.excerpts import Excerpt
from datamodules.lm.parts import TokenisedFiles

_MOST_HELD_OUT = 5_000_000
_FEWEST_POOLED = 20

_Run = tuple[str, int, int]
"""A split, and the places at which some of its tokens start and stop."""


def hold_out(files: TokenisedFiles, splits: Sequence[str]) -> dict[str, Excerpt]:
    """Give each of `splits` about a twentieth, and `train` the rest."""
    share = min(files.size // 20, _MOST_HELD_OUT)
    pools = _pools(files, share)
    pooled = {number for pool in pools for number in pool}
    others = [number for number in range(len(files.sources)) if number not in pooled]

    runs: dict[str, list[tuple[int, int]]] = {split: [] for split in ("train", *splits)}
    for split, start, stop in (
        *_whole_files(files, pools, splits, share),
        *_ends_of_files(files, others, splits, share),
    ):
        if start < stop:
            runs[split].append((start, stop))
    if not all(runs.values()):
        raise DataError(
            f"{files.sources[-1]} has {files.size} tokens, too few to hold some out. Give a validation file."
        )
    excerpts = {}
    for split, bounds in runs.items():
        starts, stops = np.array(sorted(bounds)).T
        excerpts[split] = Excerpt(files, starts, stops)
    return excerpts


def _pools(files: TokenisedFiles, share: int) -> list[list[int]]:
    """The small files of one document, for each folder that has many. Their ends would be mere scraps."""
    is_small = np.diff(files.file_bounds) <= 2 * share
    by_folder = defaultdict(list)
    for number in np.flatnonzero(is_small & (files.file_documents == 1)).tolist():
        by_folder[files.sources[number].folder].append(number)
    return [pool for pool in by_folder.values() if len(pool) >= _FEWEST_POOLED]


def _whole_files(
    files: TokenisedFiles, pools: Sequence[list[int]], splits: Sequence[str], share: int
) -> Iterator[_Run]:
    """Each pool gives its last files. What it gives too much or too little is made up by the next."""
    bounds = files.file_bounds.tolist()
    sizes = np.diff(files.file_bounds)
    owed = dict.fromkeys(splits, 0.0)
    served = set()
    for pool in pools:
        left = list(pool)
        for split in reversed(splits):
            owed[split] += sizes[pool].sum() / files.size * share
            while len(left) > 1 and (split not in served or owed[split] >= sizes[left[-1]] / 2):
                number = left.pop()
                owed[split] -= sizes[number]
                if sizes[number]:
                    served.add(split)
                yield split, bounds[number], bounds[number + 1]
        for number in left:
            yield "train", bounds[number], bounds[number + 1]


def _ends_of_files(
    files: TokenisedFiles, numbers: Sequence[int], splits: Sequence[str], share: int
) -> Iterator[_Run]:
    """A cut moves on to a document's end, if one is near."""
    bounds = files.file_bounds.tolist()
    document_ends = _DocumentEnds(files)
    for number in numbers:
        start = bounds[number]
        file_stop = bounds[number + 1]
        # Rounding the running total loses no token of the share, however small the files are.
        file_share = file_stop * share // files.size - start * share // files.size
        file_share = min(file_share, (file_stop - start) // (len(splits) + 1))
        if not file_share:
            yield "train", start, file_stop
            continue
        cuts = range(file_stop - file_share * len(splits), file_stop, file_share)
        for split, cut in zip(["train", *splits[:-1]], cuts, strict=True):
            near_end = document_ends.first_between(cut, cut + file_share // 2)
            stop = near_end or cut
            yield split, start, stop
            if near_end is None and files.eos and file_stop < files.size:
                yield split, file_stop - 1, file_stop  # the end symbol, to part it from the next file
            start = stop
        yield splits[-1], start, file_stop


class _DocumentEnds:
    """Looks up ends in rising order, with only a few parts' in memory."""

    def __init__(self, files: TokenisedFiles) -> None:
        self.part_bounds = files.part_bounds
        self.of_part = lru_cache(maxsize=2)(files.document_ends)

    def first_between(self, low: int, high: int) -> int | None:
        first_part = np.searchsorted(self.part_bounds, low) - 1
        stop_part = np.searchsorted(self.part_bounds[:-1], high, side="right")
        for part in range(first_part, stop_part):
            ends = self.of_part(part)
            place = np.searchsorted(ends, low)
            if place < len(ends):
                return int(ends[place]) if ends[place] <= high else None
        return None
