"""Hugging Face tokenisers, behind the core's interface."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.console import progress
from datamodules.core.errors import DataError, quote
from datamodules.core.storage.ragged import Ragged
from datamodules.core.text.fast_paths import as_tiktoken, for_single_words
from datamodules.core.text.tokenizers import Pieces
from datamodules.core.text.vocabulary import id_dtype, split_distinct

_TEXTS_AT_ONCE, _WORDS_IN_A_RUN = 4096, 128


def load_pretrained(kind: str, name: str) -> Any:
    """One of transformers' auto classes, by name or folder."""
    import transformers

    try:
        return getattr(transformers, kind).from_pretrained(str(Path(name).expanduser()))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise DataError(f"{kind} cannot load {quote(name, 200)} by name or as a folder: {cause}") from error


class HuggingFaceTokenizer:
    """Gives the ids that transformers gives, with or without the special tokens around each text."""

    def __init__(self, name: str, special: bool = True) -> None:
        self.tokenizer, self.special = load_pretrained("AutoTokenizer", name), special
        symbols = {number: text for text, number in self.tokenizer.get_vocab().items()}
        self.symbols = pa.array([symbols.get(number, "") for number in range(max(symbols) + 1)], pa.string())
        self.pad = self.tokenizer.pad_token_id or 0
        self.unknown = self.tokenizer.unk_token_id
        added = self.tokenizer("a", add_special_tokens=special, return_special_tokens_mask=True)
        self.added = added["special_tokens_mask"].index(0), added["special_tokens_mask"][::-1].index(0)
        self.marks = [
            n for n, mark in zip(added["input_ids"], added["special_tokens_mask"], strict=True) if mark
        ]
        self.dtype = id_dtype(len(self.symbols))
        self.fast = None if any(self.added) else as_tiktoken(self.tokenizer)
        self.wordwise = for_single_words(self.tokenizer)

    @property
    def end(self) -> int:
        """The token that closes a document or a turn."""
        for end in (self.tokenizer.eos_token_id, self.tokenizer.sep_token_id):
            if end is not None:
                return int(end)
        raise DataError(f"The tokeniser {self.tokenizer.name_or_path} has no end or separator token.")

    def ids(self, texts: Sequence[str]) -> list[Any]:
        if self.fast:
            try:
                return [self.fast.encode_to_numpy(text, allowed_special="all") for text in texts]
            except ValueError:
                pass  # its regex engine gives up on about a million spaces in a row
        options = {"add_special_tokens": self.special, "return_attention_mask": False, "verbose": False}
        return self.tokenizer(list(texts), **options)["input_ids"]

    def split(self, texts: pa.Array) -> Pieces:
        return Pieces(self.symbols, self._by_words(texts) if self.wordwise else self._by_texts(texts))

    def _by_texts(self, texts: pa.Array) -> Ragged:
        values, lengths = [np.empty(0, self.dtype)], []
        for (some,) in _in_lists([texts]):
            rows = self.ids(some)
            values.append(np.concatenate(rows, dtype=self.dtype, casting="unsafe"))
            lengths += [len(row) for row in rows]
        return Ragged.from_lengths(np.concatenate(values), np.array(lengths, np.int64))

    def _by_words(self, texts: pa.Array) -> Ragged:
        """Each distinct word is tokenised once."""
        words, in_texts = split_distinct(pc.split_pattern(texts, " "))
        values, lengths = [np.empty(0, self.dtype)], [np.empty(0, np.int64)]
        for (some,) in _in_lists([words]):
            runs = [some[start : start + _WORDS_IN_A_RUN] for start in range(0, len(some), _WORDS_IN_A_RUN)]
            encoded = self.wordwise.encode_batch(runs, is_pretokenized=True, add_special_tokens=False)
            for run, found in zip(runs, encoded, strict=True):
                values.append(np.array(found.ids, self.dtype))
                lengths.append(np.bincount(np.array(found.word_ids, np.int64), minlength=len(run)))
        rows = Ragged.from_lengths(np.concatenate(values), np.concatenate(lengths)).joined(in_texts)
        places = np.stack([rows.offsets[:-1], rows.offsets[1:]], 1).repeat(self.added, 1)
        marked = np.insert(rows.values, places.ravel(), np.tile(self.marks, len(rows)))
        return Ragged.from_lengths(marked, rows.lengths + len(self.marks))

    def truncated(
        self, columns: Sequence[pa.Array], limit: int
    ) -> Iterator[tuple[Ragged, np.ndarray | None, int]]:
        """Blocks of texts or pairs, cut as by transformers: ids, token types, and how many were cut."""
        if limit <= self.tokenizer.num_special_tokens_to_add(pair=len(columns) > 1):
            raise DataError(f"A max_length of {limit} leaves no room beside the tokeniser's special tokens.")
        limit = min(limit, self.tokenizer.model_max_length)
        if len(columns) > 1:
            yield from (self._pairs(texts, limit) for texts in _in_lists(columns))
            return
        rows = self.split(columns[0]).rows
        starts, lengths = rows.spans(np.flatnonzero(rows.lengths > limit))
        before = self.added[0] if self.tokenizer.truncation_side == "left" else limit - self.added[1]
        yield rows.without(Ragged.ranges(starts + before, lengths - limit).values), None, len(starts)

    def _pairs(self, texts: list[list[str]], limit: int) -> tuple[Ragged, np.ndarray | None, int]:
        found = self.tokenizer(*texts, truncation=True, max_length=limit, return_attention_mask=False)
        lengths = np.array([len(row) for row in found["input_ids"]])
        full = [[column[row] for row in np.flatnonzero(lengths == limit)] for column in texts]
        uncut = self.tokenizer(*full, verbose=False)["input_ids"] if full[0] else []
        tokens = Ragged.from_lengths(
            np.fromiter(chain.from_iterable(found["input_ids"]), self.dtype), lengths
        )
        types = found.get("token_type_ids")
        types = types and np.fromiter(chain.from_iterable(types), np.uint8)
        return tokens, types, sum(len(row) > limit for row in uncut)

    def fit(self, training: Iterable[Pieces]) -> None:
        """Its vocabulary is fixed."""

    def encode(self, pieces: Pieces) -> Ragged:
        return pieces.rows


def _in_lists(columns: Sequence[pa.Array]) -> Iterator[list[list[str]]]:
    with progress("tokenising", len(columns[0]), unit="text") as bar:
        for start in range(0, len(columns[0]), _TEXTS_AT_ONCE):
            yield (texts := [column[start : start + _TEXTS_AT_ONCE].to_pylist() for column in columns])
            bar.update(len(texts[0]))
