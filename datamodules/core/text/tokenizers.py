"""The one tokeniser interface. Tokenisers turn whole columns of text into ragged arrays of ids.

They work in two steps, so that training text is split only once: `split` needs no vocabulary, and `encode`
gives ids by the vocabulary that `fit` learnt.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import digest_of
from datamodules.core.text.vocabulary import Counts, Vocabulary

WORD = "word"
CONTEXT_BYTES = 64
"""How far a token's neighbours may bear on it."""
_GAPS = re.compile(rb"(?<=\S)(?=\s)|(?<=\n)(?=\S)")
_NOT_SPACES = b"".join(bytes(range(256)).split())


class Pieces(NamedTuple):
    """Texts as indices into `distinct`."""

    distinct: pa.Array
    rows: Ragged

    def take(self, rows: np.ndarray) -> "Pieces":
        return Pieces(self.distinct, self.rows.take(rows))

    def counts(self) -> tuple[pa.Array, np.ndarray]:
        return self.distinct, np.bincount(self.rows.values, minlength=len(self.distinct))


class Truncated(NamedTuple):
    """Texts or pairs of texts, each as one row of at most so many ids."""

    tokens: Ragged
    types: np.ndarray | None
    """For each token of a pair, which of the two texts it is from."""
    rows_cut: int


class Tokenizer(ABC):
    unit = "token"
    """What it cuts text into: word, character, byte or token."""
    fixed_vocabulary: Vocabulary | None = None
    """If it learns none. Its pieces are then ids already."""
    special: Mapping[str, str] = {}
    """If it learns one: the symbols that come first, by their role."""
    added = (0, 0)
    """How many special tokens open each text, and how many close it."""

    @property
    def digest(self) -> str:
        """Equal for two tokenisers only if they split every text alike."""
        return digest_of([type(self).__qualname__, dict(self.special)])

    @abstractmethod
    def split(self, texts: pa.Array) -> Pieces: ...

    @abstractmethod
    def decode(self, ids: list[int], symbols: Sequence[str]) -> str: ...

    def split_blocks(self, blocks: Sequence[tuple[bytes, pa.Array]]) -> Pieces:
        """`split` for blocks of texts. Each has the bytes before its first text, if it was cut there."""
        return self.split(pa.concat_arrays([texts for _, texts in blocks]))

    def cut(self, data: bytes) -> int:
        """A late place at which `data` can be cut without changing its tokens, or 0."""
        return next(iter(late_gaps(data)), 0)

    def fit(self, counts: Counts, min_count: int = 1, max_size: int | None = None) -> Vocabulary:
        if self.fixed_vocabulary is not None:
            return self.fixed_vocabulary
        return Vocabulary.fit(counts, self.special, min_count, max_size)

    def encode(self, pieces: Pieces, vocabulary: Vocabulary) -> Ragged:
        if self.fixed_vocabulary is not None:
            return pieces.rows
        return pieces.rows.with_values(vocabulary.encode(pieces.distinct).take(pieces.rows.values))

    def split_columns(self, columns: Sequence[pa.Array]) -> list[Pieces]:
        """What `truncated` needs of one or two columns, beside their texts."""
        return [self.split(texts) for texts in columns]

    def truncated(
        self, columns: Sequence[pa.Array], pieces: Sequence[Pieces], vocabulary: Vocabulary, limit: int
    ) -> Iterator[Truncated]:
        """One or two texts a row as one run of ids. The longer of two is cut first."""
        first = self.encode(pieces[0], vocabulary)
        if len(pieces) == 1:
            kept = Ragged.ranges(first.offsets[:-1], np.minimum(first.lengths, limit))
            rows_cut = int(np.count_nonzero(first.lengths > limit))
            yield Truncated(
                kept.with_values(first.values[kept.values]) if rows_cut else first, None, rows_cut
            )
            return
        second = self.encode(pieces[1], vocabulary)
        lengths = np.stack([first.lengths, second.lengths], axis=1)
        halves = [(limit + 1) // 2, limit // 2]
        room = np.maximum(limit - lengths[:, ::-1], halves)
        starts = np.stack([first.offsets[:-1], second.offsets[:-1] + len(first.values)], axis=1)
        places = Ragged.ranges(starts.ravel(), np.minimum(lengths, room).ravel())
        values = np.concatenate([first.values, second.values])[places.values]
        types = (places.values >= len(first.values)).astype(np.uint8)
        rows_cut = int(np.count_nonzero(lengths.sum(axis=1) > limit))
        yield Truncated(Ragged(values, places.offsets[::2]), types, rows_cut)


def late_gaps(data: bytes) -> list[int]:
    """Places where white space starts or a line does, the last first."""
    for tail in (1 << 10, 1 << 20):  # anything earlier was searched when it was read
        start = max(len(data) - tail, 0)
        has_no_space = data[max(start - 1, 0) :].translate(None, _NOT_SPACES) == b""
        if has_no_space:  # far quicker to tell than with the pattern
            continue
        gaps = [gap.start() for gap in _GAPS.finditer(data, start, len(data) - CONTEXT_BYTES // 4)]
        if gaps:
            return gaps[::-1]
    return []
