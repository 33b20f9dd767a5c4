"""Tokenisers turn whole columns of text into ragged arrays of ids.

They work in two steps, so that training text is split only once: `split` needs no vocabulary, and `encode`
gives ids after `fit`.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.storage.ragged import Ragged
from datamodules.core.text.vocabulary import PAD, UNKNOWN, Vocabulary, fold, split_distinct

WORD = "word"
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_STANDS_ALONE = rf"((?:[^\pL\pM\pN_]|[{_UNSPACED}])\pM*)"


class Pieces(NamedTuple):
    """Texts as indices into `distinct`."""

    distinct: pa.Array
    rows: Ragged

    def take(self, rows: np.ndarray) -> "Pieces":
        return Pieces(self.distinct, self.rows.take(rows))

    def counts(self) -> tuple[pa.Array, np.ndarray]:
        return self.distinct, np.bincount(self.rows.values, minlength=len(self.distinct))

    def encode(self, vocabulary: Vocabulary) -> Ragged:
        return self.rows.with_values(vocabulary.encode(self.distinct).take(self.rows.values))


class Tokenizer(Protocol):
    symbols: pa.Array
    """The text of each id."""
    pad: int
    unknown: int | None
    added: tuple[int, int]
    """How many special tokens open and close each text."""

    def split(self, texts: pa.Array) -> Pieces: ...

    def fit(self, training: Iterable[Pieces]) -> None: ...

    def encode(self, pieces: Pieces) -> Ragged: ...


def make_tokenizer(name: str, min_count: int = 1) -> Tokenizer:
    from datamodules.core.text.huggingface import HuggingFaceTokenizer

    return WordTokenizer(min_count) if name == WORD else HuggingFaceTokenizer(name)


def tokenizer_key(name: str) -> tuple[str, list[Path]]:
    """What a store made with this tokeniser depends on: a name, or the files of a folder."""
    folder = Path(name).expanduser()
    if name == WORD or not folder.is_dir():
        return name, []
    suffixes = {".json", ".txt", ".model", ".tiktoken"}
    return "folder", sorted(path for path in folder.iterdir() if path.suffix in suffixes)


def split_words(texts: pa.Array, refine: Callable[[pa.Array], pa.Array] | None = None) -> Pieces:
    """Split at white space. `refine` rewrites each distinct chunk first, and may put spaces into it."""
    chunks, in_texts = split_distinct(pc.ascii_split_whitespace(texts))
    words, in_chunks = split_distinct(pc.utf8_split_whitespace(refine(chunks) if refine else chunks))
    return Pieces(words, in_chunks.joined(in_texts))


def _space_out_signs(chunks: pa.Array) -> pa.Array:
    plain = pc.ascii_is_alnum(chunks).to_numpy(zero_copy_only=False)  # most are, and skip the slow kernels
    others = pc.replace_substring_regex(fold(chunks.filter(~plain)), _STANDS_ALONE, r" \1 ")
    return pc.replace_with_mask(pc.ascii_lower(chunks), ~plain, others)


class WordTokenizer:
    """Words are lower-cased runs of letters and digits.

    Any other sign is a word by itself, and so is each character of a script that is written without spaces.
    """

    pad = 0
    unknown: int | None = 1
    added = (0, 0)

    def __init__(self, min_count: int = 1) -> None:
        self.min_count = min_count

    def split(self, texts: pa.Array) -> Pieces:
        return split_words(texts, _space_out_signs)

    def fit(self, training: Iterable[Pieces]) -> None:
        self.vocabulary = Vocabulary.fit(map(Pieces.counts, training), (PAD, UNKNOWN), self.min_count)
        self.symbols = self.vocabulary.symbols

    def encode(self, pieces: Pieces) -> Ragged:
        return pieces.encode(self.vocabulary)
