"""Language-model batches, and how each layout's windows are gathered from the tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.core.sampling.plan import Shard
from datamodules.core.sampling.randomness import Permutation, derive_key
from datamodules.core.storage.ragged import length_mask, overlapping
from datamodules.lm.streams import StreamPlan

IGNORED = -100


class LanguageModelBatch(NamedTuple):
    """B rows of T = context_length + sequence_length positions."""

    example_id: Tensor
    """[B]"""
    inputs: Tensor
    """[B, T]"""
    targets: Tensor
    """[B, T], the token that follows each input, or -100 where nothing is scored."""
    reset: Tensor
    """[B], true where the row does not continue the same row of the last batch."""
    document: Tensor | None = None
    """[B, T], the number of the target's document. -1 on padding."""
    position: Tensor | None = None
    """[B, T], from 0 at the start of the row and of each document."""


@dataclass(frozen=True, eq=False)
class Text:
    """A split's tokens, and the shape of the rows to cut from them."""

    tokens: np.ndarray
    ends: np.ndarray
    start: int
    """The symbol that the first token is predicted from, which also pads the inputs."""
    unscored: int | None
    length: int
    context: int
    documents: bool

    def around(self, firsts: np.ndarray) -> np.ndarray:
        """[B, T + 1] positions, from the first input to the last target. Scoring begins at `firsts`."""
        return firsts[:, None] + np.arange(-self.context - 1, self.length)

    @cached_property
    def _windows(self) -> np.ndarray:
        return overlapping(self.tokens, self.context + self.length + 1)

    def run(
        self, ids: np.ndarray, firsts: np.ndarray, counts: np.ndarray | None, reset: np.ndarray
    ) -> LanguageModelBatch:
        """Rows of `counts` targets from `firsts` on, or of all that fit before the text's end.

        With `counts`, a row that passes the end goes on at the start.
        """
        listed = firsts.tolist()  # for a few numbers, Python's min is quicker than NumPy's
        inside = listed and min(listed) > self.context and max(listed) + self.length <= len(self.tokens)
        if inside and not self.documents and (counts is None or counts.min() >= self.length):
            rows = self._windows[firsts - (self.context + 1)]
            return self._batch(ids, rows[:, None].view(self.tokens.dtype), reset)
        counts = len(self.tokens) - firsts if counts is None else counts
        places = self.around(firsts)
        return self.at(ids, np.where(places < 0, -1, places % len(self.tokens)), counts, reset)

    def at(
        self, ids: np.ndarray, places: np.ndarray, counts: np.ndarray, reset: np.ndarray
    ) -> LanguageModelBatch:
        """Rows of the tokens at `places`, [B, T + 1], where -1 is before the start."""
        batch = self._batch(
            ids, np.where(places < 0, self.start, self.tokens.take(places, mode="clip")), reset
        )
        real = length_mask(self.context + np.clip(counts, 0, self.length), self.context + self.length)
        real &= places[:, 1:] >= 0
        batch.inputs.numpy()[~real | (places[:, 1:] == 0)] = self.start
        batch.targets.numpy()[~real] = IGNORED
        if not self.documents:
            return batch
        document = np.where(real, np.searchsorted(self.ends, places[:, 1:], side="right"), -1)
        columns = np.arange(real.shape[1])
        begins = np.diff(document, prepend=-2) != 0
        position = columns - np.maximum.accumulate(columns * begins, axis=1)
        return batch._replace(document=torch.from_numpy(document), position=torch.from_numpy(position))

    def _batch(self, ids: np.ndarray, tokens: np.ndarray, reset: np.ndarray) -> LanguageModelBatch:
        inputs, targets = tokens[:, :-1].astype(np.int64), tokens[:, 1:].astype(np.int64)
        if self.context:
            targets[:, : self.context] = IGNORED
        if self.unscored is not None:
            targets[targets == self.unscored] = IGNORED
        return LanguageModelBatch(*map(torch.from_numpy, (ids, inputs, targets, reset)))

    def windows(self, ids: np.ndarray, epoch: int) -> LanguageModelBatch:
        """The shuffled layout: example i scores the i-th run of `length` tokens."""
        return self.run(ids, ids * self.length, None, reset=ids >= 0)  # all true, and quicker than np.ones


class StreamGather:
    """The contiguous layout. After the first epoch, shuffling moves the place where the text starts."""

    def __init__(self, text: Text, plan: StreamPlan, offset: int, shard: Shard) -> None:
        self.text, self.plan, self.offset = text, plan, offset
        self.bounds, self.steps = plan.bounds(shard.world_size), plan.steps(shard.world_size)

    def __call__(self, ids: np.ndarray, epoch: int) -> LanguageModelBatch:
        streams, step = np.divmod(ids, self.steps)
        firsts = self.bounds[streams] + step * self.text.length
        return self._rows(ids, streams, firsts, self.bounds[streams + 1] - firsts, step == 0, epoch)

    def _rows(
        self,
        ids: np.ndarray,
        streams: np.ndarray,
        firsts: np.ndarray,
        counts: np.ndarray,
        reset: np.ndarray,
        epoch: int,
    ) -> LanguageModelBatch:
        turn = derive_key("turn", self.plan.seed, epoch) if self.plan.shuffle and epoch else 0
        shift = (self.offset + turn) % self.plan.tokens
        return self.text.run(ids, (firsts + shift) % self.plan.tokens, counts, reset)


class SentenceGather(StreamGather):
    """The sentences layout. Each stream keeps its own sentences, in a new order each epoch.

    So streams keep their lengths and epochs their steps, while each batch draws on the whole corpus.
    """

    _arranged: tuple[tuple[int, bytes], np.ndarray, np.ndarray] | None = None

    def _rows(
        self,
        ids: np.ndarray,
        streams: np.ndarray,
        firsts: np.ndarray,
        counts: np.ndarray,
        reset: np.ndarray,
        epoch: int,
    ) -> LanguageModelBatch:
        positions = self.text.around(firsts)
        places = positions
        if self.plan.shuffle and len(ids):
            if not self._arranged or self._arranged[0] != (epoch, streams.tobytes()):
                self._arranged = (epoch, streams.tobytes()), *self._arrange(np.sort(streams), epoch)
            _, ends, shifts = self._arranged
            places = positions + shifts.take(np.searchsorted(ends, positions, side="right"), mode="clip")
        return self.text.at(ids, np.where(positions < self.bounds[streams, None], -1, places), counts, reset)

    def _arrange(self, streams: np.ndarray, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """For the sentences of `streams` in their new order: where each now ends, and how far it moved."""
        ends, shifts = [], []
        for stream in streams:
            start, (first, last) = (
                self.bounds[stream],
                np.searchsorted(self.text.ends, self.bounds[stream:][:2], "right"),
            )
            old = self.text.ends[first:last]
            order = Permutation(derive_key("sentences", self.plan.seed, epoch, stream), len(old))(
                np.arange(len(old))
            )
            ends.append(start + np.cumsum(np.diff(old, prepend=start)[order]))
            shifts.append(old[order] - ends[-1])
        return np.concatenate(ends), np.concatenate(shifts)
