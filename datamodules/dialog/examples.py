"""The examples that the options choose from a stored split, and their order by size."""

from collections.abc import Sequence

import numpy as np

from datamodules.core.storage.store import Store

_CLASS_SIZE = 512
"""About how many examples count as equally long. They meet in other batches in each epoch."""


class Examples:
    """Example i answers the turns from `firsts[i]` up to `replies[i]` with that turn.

    `speakers` are the ids of those whose turns are responses, or None for everyone.
    """

    def __init__(self, store: Store, min_turns: int, max_turns: int, speakers: Sequence[int] | None) -> None:
        self.store = store
        self.tokens = store.ragged("tokens")
        firsts = store.array("firsts")
        replies = store.array("replies")
        if "follows_reply" in store:  # every record to predict on is an example
            replies = replies - _last_turn_is_response(store, speakers)
            is_chosen = np.ones(len(replies), bool)
        else:
            is_chosen = replies - firsts >= min_turns
            if speakers is not None:
                is_chosen &= np.isin(store.array("speakers")[replies], speakers)
        self.rows = np.flatnonzero(is_chosen)
        """Each one's number in the store."""
        self.left_out = len(is_chosen) - len(self.rows)
        self.replies = replies[self.rows]
        self.origins = firsts[self.rows]
        """The first turn of each one's dialogue."""
        self.firsts = np.maximum(self.origins, self.replies - max_turns)

    def __len__(self) -> int:
        return len(self.rows)

    def context_lengths(self, flat: bool) -> np.ndarray:
        """The tokens of each context or of its longest turn, with the start token, before any cut."""
        if flat:
            return self.tokens.offsets[self.replies] - self.tokens.offsets[self.firsts] + 1
        lengths = self.tokens.lengths + 1
        turns = self.replies - self.firsts
        longest = lengths[self.replies - 1]
        back = 2
        rows = np.flatnonzero(turns >= back)
        while len(rows):
            longest[rows] = np.maximum(longest[rows], lengths[self.replies[rows] - back])
            back += 1
            rows = rows[turns[rows] >= back]
        return longest

    def response_lengths(self) -> np.ndarray:
        """With the start token, before any cut."""
        return self.tokens.lengths[self.replies] + 1

    def count_cut(self, flat: bool, context_length: int, response_length: int) -> dict[str, int]:
        """How many examples each limit shortens."""
        if flat:
            is_context_cut = self.context_lengths(flat) > context_length
        else:
            long_turns_so_far = np.cumsum(self.tokens.lengths + 1 > context_length)
            is_context_cut = long_turns_so_far[self.replies - 1] > long_turns_so_far[self.firsts - 1]
        return {
            "contexts cut to max_turns": int(np.sum(self.firsts > self.origins)),
            "contexts cut to context_length": int(np.sum(is_context_cut)),
            "responses cut": int(np.sum(self.response_lengths() > response_length)),
        }

    def classes(self, flat: bool, limit: int) -> np.ndarray:
        """Numbers that rise with a context's turns, unless it is flat, and then with its length."""
        lengths = np.minimum(self.context_lengths(flat), limit)
        width = int(lengths.max()) + 1
        keys = lengths if flat else (self.replies - self.firsts) * width + lengths
        counts = np.bincount(keys)
        shapes = np.flatnonzero(counts)
        examples_before = (np.cumsum(counts) - counts)[shapes]
        begins_a_class = np.diff(shapes // width) + np.diff(examples_before // _CLASS_SIZE) > 0
        class_of_key = np.zeros_like(counts)
        class_of_key[shapes[1:]] = np.cumsum(begins_a_class)
        return class_of_key[keys]


def _last_turn_is_response(store: Store, speakers: Sequence[int] | None) -> np.ndarray:
    """For each record to predict on. It is if the assistant says it, or one of `speakers` if given."""
    if speakers is None:
        return store.array("follows_assistant")
    last_speakers = store.array("speakers")[store.array("replies") - 1]
    return store.array("follows_reply") & np.isin(last_speakers, speakers)
