"""Hugging Face tokenisers, behind the core's interface."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from datamodules.core.console import progress
from datamodules.core.errors import DataError, quote
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import digest_of
from datamodules.core.text.fast_paths import as_tiktoken, for_single_words
from datamodules.core.text.tokenizers import CONTEXT_BYTES, Pieces, Tokenizer, Truncated, late_gaps
from datamodules.core.text.vocabulary import Vocabulary, id_dtype, split_distinct

_TEXTS_AT_ONCE = 4096
_WORDS_IN_A_RUN = 128
_loading = Lock()


def load_pretrained(kind: str, name: str) -> Any:
    """One of transformers' auto classes, by name or folder. It runs no code that comes with the files."""
    import transformers

    place = str(Path(name).expanduser()) if name.startswith("~") else name
    try:
        return getattr(transformers, kind).from_pretrained(place, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise DataError(f"{kind} cannot load {quote(name, 200)} by name or as a folder: {cause}") from error


def saved_files(pretrained: Any) -> dict[str, bytes]:
    """All that it takes to load a tokeniser again, by each file's path in its folder."""
    with tempfile.TemporaryDirectory() as name:
        pretrained.save_pretrained(name)
        paths = sorted(path for path in Path(name).rglob("*") if path.is_file())
        return {path.relative_to(name).as_posix(): path.read_bytes() for path in paths}


def from_files(files: Mapping[str, bytes], add_special_tokens: bool) -> "HuggingFaceTokenizer":
    """Each process loads the same files once, which spares a worker from doing so for every job."""
    with _loading:
        return _from_files(tuple(files.items()), add_special_tokens)


@lru_cache(maxsize=4)
def _from_files(files: tuple[tuple[str, bytes], ...], add_special_tokens: bool) -> "HuggingFaceTokenizer":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for relative, content in files:
            path = (folder / relative).resolve()
            if folder not in path.parents:
                raise DataError(f"The saved tokeniser has a file outside its folder: {quote(relative)}.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return HuggingFaceTokenizer(load_pretrained("AutoTokenizer", name), add_special_tokens, dict(files))


def special_ids(pretrained: Any) -> dict[str, int | None]:
    """The one rule for special tokens. A role that the tokeniser lacks falls to the nearest that it has."""

    def first_of(*ids: int | None) -> int | None:
        return next((number for number in ids if number is not None), None)

    end = first_of(pretrained.eos_token_id, pretrained.sep_token_id)
    pad = first_of(pretrained.pad_token_id, end, 0)
    start = first_of(pretrained.cls_token_id, pretrained.bos_token_id, pad)
    unknown = None if pretrained.unk_token_id == end else pretrained.unk_token_id
    return {"pad": pad, "start": start, "end": end, "unknown": unknown}


class HuggingFaceTokenizer(Tokenizer):
    """Gives the ids that transformers gives, with or without the special tokens around each text."""

    fixed_vocabulary: Vocabulary

    def __init__(
        self, pretrained: Any, add_special_tokens: bool = True, files: dict[str, bytes] | None = None
    ) -> None:
        self.pretrained = pretrained
        self.add_special_tokens = add_special_tokens
        self.files = files or saved_files(pretrained)

        texts = {number: text for text, number in pretrained.get_vocab().items()}
        symbols = pa.array([texts.get(number, "") for number in range(max(texts) + 1)], pa.string())
        self.fixed_vocabulary = Vocabulary(symbols, special_ids(pretrained))
        self.dtype = id_dtype(len(symbols))

        example = pretrained("a", add_special_tokens=add_special_tokens, return_special_tokens_mask=True)
        is_added = example["special_tokens_mask"]
        if 0 not in is_added:
            raise DataError(f"The tokeniser {pretrained.name_or_path} gives no token for the text 'a'.")
        self.added = is_added.index(0), is_added[::-1].index(0)
        self.added_ids = [
            number for number, added in zip(example["input_ids"], is_added, strict=True) if added
        ]
        self.tiktoken = None if self.added_ids else as_tiktoken(pretrained)
        self.wordwise = for_single_words(pretrained)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_files, (self.files, self.add_special_tokens)

    @property
    def digest(self) -> str:
        files = {name: xxhash.xxh3_128_hexdigest(content) for name, content in self.files.items()}
        return digest_of([files, self.add_special_tokens])

    def ids(self, texts: Sequence[str]) -> list[Any]:
        if self.tiktoken:
            try:
                return [self.tiktoken.encode_to_numpy(text, allowed_special="all") for text in texts]
            except ValueError:
                pass  # its regex engine gives up on about a million spaces in a row
        encoded = self.pretrained(
            list(texts),
            add_special_tokens=self.add_special_tokens,
            return_attention_mask=False,
            verbose=False,
        )
        return encoded["input_ids"]

    def decode(self, ids: list[int], symbols: Sequence[str]) -> str:
        return self.pretrained.decode(ids)

    def split(self, texts: pa.Array) -> Pieces:
        rows = self._by_words(texts) if self.wordwise else self._by_texts(texts)
        return Pieces(self.fixed_vocabulary.symbols, rows)

    def _by_texts(self, texts: pa.Array) -> Ragged:
        values = [np.empty(0, self.dtype)]
        lengths = []
        for (block,) in _in_lists([texts]):
            rows = self.ids(block)
            values.append(np.concatenate(rows, dtype=self.dtype, casting="unsafe"))
            lengths += [len(row) for row in rows]
        return Ragged.from_lengths(np.concatenate(values), np.array(lengths, np.int64))

    def _by_words(self, texts: pa.Array) -> Ragged:
        """Each distinct word is tokenised once."""
        words, in_texts = split_distinct(pc.split_pattern(texts, " "))
        values = [np.empty(0, self.dtype)]
        lengths = [np.empty(0, np.int64)]
        for (block,) in _in_lists([words]):
            runs = [block[start : start + _WORDS_IN_A_RUN] for start in range(0, len(block), _WORDS_IN_A_RUN)]
            encodings = self.wordwise.encode_batch(runs, is_pretokenized=True, add_special_tokens=False)
            for run, encoding in zip(runs, encodings, strict=True):
                values.append(np.array(encoding.ids, self.dtype))
                lengths.append(np.bincount(np.array(encoding.word_ids, np.int64), minlength=len(run)))
        rows = Ragged.from_lengths(np.concatenate(values), np.concatenate(lengths)).joined(in_texts)
        starts_and_ends = np.stack([rows.offsets[:-1], rows.offsets[1:]], axis=1)
        places = starts_and_ends.repeat(self.added, axis=1).ravel()
        wrapped = np.insert(rows.values, places, np.tile(self.added_ids, len(rows)))
        return Ragged.from_lengths(wrapped, rows.lengths + len(self.added_ids))

    def cut(self, data: bytes) -> int:
        for place in late_gaps(data)[:100]:
            left = _context(data[max(place - CONTEXT_BYTES, 0) : place])
            right = _context(data[place : place + CONTEXT_BYTES])
            alone, together = map(list, self.ids([left, left + right]))
            # How a run of spaces splits depends on its far end, so no run is cut.
            is_in_a_run = left.removesuffix("\n")[-1:].isspace()
            if together[: len(alone)] == alone and not is_in_a_run:
                return place
        return 0

    def split_blocks(self, blocks: Sequence[tuple[bytes, pa.Array]]) -> Pieces:
        """A text that goes on is read after its context, whose own tokens are then dropped."""
        values = []
        lengths = []
        for before, texts in blocks:
            context = _context(before)
            first = pa.array([context + texts[0].as_py()], pa.string())
            rows = self.split(pa.concat_arrays([first, texts[1:]])).rows
            context_length = len(self.ids([context])[0])
            values.append(rows.values[context_length:])
            lengths.append(np.diff(np.maximum(rows.offsets, context_length)))
        rows = Ragged.from_lengths(np.concatenate(values), np.concatenate(lengths))
        return Pieces(self.fixed_vocabulary.symbols, rows)

    def split_columns(self, columns: Sequence[pa.Array]) -> list[Pieces]:
        """Nothing: there is no vocabulary to learn, and a pair is tokenised as one."""
        return []

    def truncated(
        self, columns: Sequence[pa.Array], pieces: Sequence[Pieces], vocabulary: Vocabulary, limit: int
    ) -> Iterator[Truncated]:
        """Cut as by transformers."""
        if limit <= self.pretrained.num_special_tokens_to_add(pair=len(columns) > 1):
            raise DataError(f"A max_length of {limit} leaves no room beside the tokeniser's special tokens.")
        limit = min(limit, self.pretrained.model_max_length)
        if len(columns) > 1:
            yield from (self._pairs(texts, limit) for texts in _in_lists(columns))
            return
        rows = self.split(columns[0]).rows
        starts, lengths = rows.spans(np.flatnonzero(rows.lengths > limit))
        cuts_the_start = self.pretrained.truncation_side == "left"
        kept_before_cut = self.added[0] if cuts_the_start else limit - self.added[1]
        removed = Ragged.ranges(starts + kept_before_cut, lengths - limit).values
        yield Truncated(rows.without(removed), None, rows_cut=len(starts))

    def _pairs(self, texts: list[list[str]], limit: int) -> Truncated:
        encoded = self.pretrained(*texts, truncation=True, max_length=limit, return_attention_mask=False)
        lengths = np.array([len(row) for row in encoded["input_ids"]])
        values = np.fromiter(chain.from_iterable(encoded["input_ids"]), self.dtype)
        types = None
        if "token_type_ids" in encoded:
            types = np.fromiter(chain.from_iterable(encoded["token_type_ids"]), np.uint8)
        full = [[column[row] for row in np.flatnonzero(lengths == limit)] for column in texts]
        uncut = self.pretrained(*full, verbose=False)["input_ids"] if full[0] else []
        rows_cut = sum(len(row) > limit for row in uncut)
        return Truncated(Ragged.from_lengths(values, lengths), types, rows_cut)


def _context(data: bytes) -> str:
    return data.decode(errors="ignore")  # its ends may cut a character


def _in_lists(columns: Sequence[pa.Array]) -> Iterator[list[list[str]]]:
    with progress("tokenising", len(columns[0]), unit="text") as bar:
        for start in range(0, len(columns[0]), _TEXTS_AT_ONCE):
            texts = [column[start : start + _TEXTS_AT_ONCE].to_pylist() for column in columns]
            yield texts
            bar.update(len(texts[0]))
