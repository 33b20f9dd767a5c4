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
    """[tokens]"""
    ends: np.ndarray
    """[documents], the place in `tokens` after each document's last."""
    start: int
    """The symbol that the first token is predicted from, which also pads the inputs."""
    unscored: int | None
    """A symbol that is never scored as a target."""
    length: int
    """The scored positions in a row."""
    context: int
    """The positions before those, which the model only reads."""
    documents: bool
    """Whether batches have `document` and `position`."""

    def around(self, firsts: np.ndarray) -> np.ndarray:
        """[B, T + 1] positions, from the first input to the last target. Scoring begins at `firsts`, [B]."""
        return firsts[:, None] + np.arange(-self.context - 1, self.length)

    @cached_property
    def _windows(self) -> np.ndarray:
        """Item i is the T + 1 tokens from place i on."""
        return overlapping(self.tokens, self.context + self.length + 1)

    def run(
        self, ids: np.ndarray, firsts: np.ndarray, counts: np.ndarray | None, reset: np.ndarray
    ) -> LanguageModelBatch:
        """Rows of `counts` targets from `firsts` on, or of all that fit before the text's end. All are [B].

        With `counts`, a row that passes the end goes on at the start.
        """
        if not self.documents and self._needs_no_padding(firsts, counts):
            # The usual case: each row is one slice of the tokens, and is copied in one move.
            rows = self._windows[firsts - (self.context + 1)]
            tokens = rows[:, None].view(self.tokens.dtype)
            return self._batch(ids, tokens, reset)
        if counts is None:
            counts = len(self.tokens) - firsts
        places = self.around(firsts)
        places = np.where(places < 0, -1, places % len(self.tokens))
        return self.at(ids, places, counts, reset)

    def _needs_no_padding(self, firsts: np.ndarray, counts: np.ndarray | None) -> bool:
        """Whether there are rows, and each lies inside the text and has all its targets."""
        first_places = firsts.tolist()  # for a few numbers, Python's min is quicker than NumPy's
        if not first_places:
            return False
        if min(first_places) <= self.context or max(first_places) + self.length > len(self.tokens):
            return False
        return counts is None or counts.min() >= self.length

    def at(
        self, ids: np.ndarray, places: np.ndarray, counts: np.ndarray, reset: np.ndarray
    ) -> LanguageModelBatch:
        """Rows of the tokens at `places`, [B, T + 1], where -1 is before the start.

        A row is padded after its context and `counts[row]` targets.
        """
        tokens = np.where(places < 0, self.start, self.tokens.take(places, mode="clip"))
        batch = self._batch(ids, tokens, reset)

        target_places = places[:, 1:]
        row_lengths = self.context + np.clip(counts, 0, self.length)
        real = length_mask(row_lengths, self.context + self.length)
        real &= target_places >= 0
        padding = ~real
        # The text's first token follows the start symbol, even in a row that wrapped round from the end.
        batch.inputs.numpy()[padding | (target_places == 0)] = self.start
        batch.targets.numpy()[padding] = IGNORED
        if not self.documents:
            return batch

        document = np.where(real, np.searchsorted(self.ends, target_places, side="right"), -1)
        position = _positions_in_documents(document)
        return batch._replace(document=torch.from_numpy(document), position=torch.from_numpy(position))

    def _batch(self, ids: np.ndarray, tokens: np.ndarray, reset: np.ndarray) -> LanguageModelBatch:
        """`tokens`, [B, T + 1], as inputs and as the targets one place later."""
        inputs = tokens[:, :-1].astype(np.int64)
        targets = tokens[:, 1:].astype(np.int64)
        if self.context:
            targets[:, : self.context] = IGNORED
        if self.unscored is not None:
            targets[targets == self.unscored] = IGNORED
        return LanguageModelBatch(
            example_id=torch.from_numpy(ids),
            inputs=torch.from_numpy(inputs),
            targets=torch.from_numpy(targets),
            reset=torch.from_numpy(reset),
        )

    def windows(self, ids: np.ndarray, epoch: int) -> LanguageModelBatch:
        """The shuffled layout: example i scores the i-th run of `length` tokens."""
        reset = ids >= 0  # all true, and quicker than np.ones
        return self.run(ids, firsts=ids * self.length, counts=None, reset=reset)


def _positions_in_documents(document: np.ndarray) -> np.ndarray:
    """[B, T], counting from 0 at the start of each row and wherever `document`, [B, T], changes."""
    columns = np.arange(document.shape[1])
    begins = np.diff(document, prepend=-2) != 0  # -2 is neither a document nor padding
    # The running maximum carries the column where a document begins along to its end.
    first_columns = np.maximum.accumulate(columns * begins, axis=1)
    return columns - first_columns


class StreamGather:
    """The contiguous layout. After the first epoch, shuffling moves the place where the text starts."""

    def __init__(self, text: Text, plan: StreamPlan, offset: int, shard: Shard) -> None:
        self.text = text
        self.plan = plan
        self.offset = offset
        self.bounds = plan.bounds(shard.world_size)
        self.steps = plan.steps(shard.world_size)

    def __call__(self, ids: np.ndarray, epoch: int) -> LanguageModelBatch:
        streams, step = np.divmod(ids, self.steps)
        firsts = self.bounds[streams] + step * self.text.length
        tokens_left = self.bounds[streams + 1] - firsts
        return self._rows(ids, streams, firsts, counts=tokens_left, reset=step == 0, epoch=epoch)

    def _rows(
        self,
        ids: np.ndarray,
        streams: np.ndarray,
        firsts: np.ndarray,
        counts: np.ndarray,
        reset: np.ndarray,
        epoch: int,
    ) -> LanguageModelBatch:
        """Row i scores up to `counts[i]` tokens of stream `streams[i]`, from `firsts[i]` on. All are [B]."""
        shift = self.offset
        if self.plan.shuffle and epoch > 0:
            shift += derive_key("turn", self.plan.seed, epoch)
        shift %= self.plan.tokens  # a 64-bit key would overflow the array's int64
        firsts = (firsts + shift) % self.plan.tokens
        return self.text.run(ids, firsts, counts, reset)


class _SentenceOrder(NamedTuple):
    """The sentences of one rank's streams, as one epoch shuffles them."""

    made_for: tuple[int, bytes]
    """The epoch and the streams."""
    ends: np.ndarray
    """[sentences], where each ends in the shuffled text."""
    shifts: np.ndarray
    """[sentences], what to add to a position in the shuffled text to get its place in the stored tokens."""


class SentenceGather(StreamGather):
    """The sentences layout. Each stream keeps its own sentences, in a new order each epoch.

    So streams keep their lengths and epochs their steps, while each batch draws on the whole corpus.
    """

    _last_order: _SentenceOrder | None = None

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
            order = self._sentence_order(streams, epoch)
            sentences = np.searchsorted(order.ends, positions, side="right")
            places = positions + order.shifts.take(sentences, mode="clip")
        before_stream = positions < self.bounds[streams, None]
        places = np.where(before_stream, -1, places)
        return self.text.at(ids, places, counts, reset)

    def _sentence_order(self, streams: np.ndarray, epoch: int) -> _SentenceOrder:
        """A rank has the same streams all through an epoch, so the last order is kept."""
        wanted = (epoch, streams.tobytes())
        order = self._last_order
        if order is None or order.made_for != wanted:
            ends, shifts = self._shuffle_sentences(np.sort(streams), epoch)
            order = _SentenceOrder(made_for=wanted, ends=ends, shifts=shifts)
            self._last_order = order
        return order

    def _shuffle_sentences(self, streams: np.ndarray, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """For the sentences of `streams` in their new order: where each now ends, and how far it moved."""
        ends = []
        shifts = []
        for stream in streams:
            start, stop = self.bounds[stream : stream + 2]
            first_sentence, stop_sentence = np.searchsorted(self.text.ends, [start, stop], side="right")
            stored_ends = self.text.ends[first_sentence:stop_sentence]
            lengths = np.diff(stored_ends, prepend=start)
            permutation = Permutation(derive_key("sentences", self.plan.seed, epoch, stream), len(lengths))
            order = permutation(np.arange(len(lengths)))
            shuffled_ends = start + np.cumsum(lengths[order])
            ends.append(shuffled_ends)
            shifts.append(stored_ends[order] - shuffled_ends)
        return np.concatenate(ends), np.concatenate(shifts)
