"""The examples that the options choose from a stored split, and their order by size."""

from collections.abc import Sequence

import numpy as np

from datamodules.core.storage.store import Store

_CLASS_SIZE = 512
"""About how many examples count as equally long. They meet in other batches in each epoch."""


class Examples:
    """Example i answers the turns from `firsts[i]` up to `replies[i]` with that turn."""

    def __init__(
        self, store: Store, split: str, min_turns: int, max_turns: int, speakers: Sequence[int] | None
    ) -> None:
        self.store, self.split, self.tokens = store, split, store.ragged(f"{split}.tokens")
        firsts, replies = store.array(f"{split}.firsts"), store.array(f"{split}.replies")
        chosen = replies - firsts >= min_turns
        if speakers is not None:
            chosen &= np.isin(store.array(f"{split}.speakers")[replies], speakers)
        self.rows = np.flatnonzero(chosen)
        """Each one's number in the store."""
        self.left_out = len(chosen) - len(self.rows)
        self.replies, self.origins = replies[self.rows], firsts[self.rows]
        self.firsts = np.maximum(self.origins, self.replies - max_turns)

    def __len__(self) -> int:
        return len(self.rows)

    def context_lengths(self, flat: bool) -> np.ndarray:
        """The tokens of each context or of its longest turn, with the start token, before any cut."""
        if flat:
            return self.tokens.offsets[self.replies] - self.tokens.offsets[self.firsts] + 1
        lengths, turns = self.tokens.lengths + 1, self.replies - self.firsts
        longest, rows, back = lengths[self.replies - 1], np.flatnonzero(turns > 1), 2
        while len(rows):
            longest[rows] = np.maximum(longest[rows], lengths[self.replies[rows] - back])
            rows, back = rows[turns[rows] > back], back + 1
        return longest

    def classes(self, flat: bool, limit: int) -> np.ndarray:
        """Numbers that rise with a context's turns, unless it is flat, and then with its length."""
        lengths = np.minimum(self.context_lengths(flat), limit)
        width = int(lengths.max()) + 1
        keys = lengths if flat else (self.replies - self.firsts) * width + lengths
        counts = np.bincount(keys)
        shapes = np.flatnonzero(counts)
        begins = np.diff(shapes // width) + np.diff((np.cumsum(counts) - counts)[shapes] // _CLASS_SIZE) > 0
        counts[shapes] = np.append(0, np.cumsum(begins))
        return counts[keys]
