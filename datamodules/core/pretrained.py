"""Hugging Face tokenisers, behind the core's interface."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.core.console import progress
from datamodules.core.errors import DataError, quote
from datamodules.core.ragged import Ragged
from datamodules.core.store import digest_of
from datamodules.core.tokenizers import Pieces
from datamodules.core.vocabulary import id_dtype

_TEXTS_AT_ONCE = 4096
_GPT2_DIGEST = "0ee2b4e314bff13a"
_GPT2_PIECES = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"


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
        self.fast = None if any(self.added) else _as_tiktoken(self.tokenizer)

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
        dtype = id_dtype(len(self.symbols))
        values, lengths = [np.empty(0, dtype)], []
        for (some,) in _in_lists([texts]):
            rows = self.ids(some)
            values.append(np.concatenate(rows, dtype=dtype, casting="unsafe"))
            lengths += [len(row) for row in rows]
        return Pieces(self.symbols, Ragged.from_lengths(np.concatenate(values), np.array(lengths, np.int64)))

    def truncated(
        self, columns: Sequence[pa.Array], limit: int
    ) -> Iterator[tuple[Ragged, np.ndarray | None, int]]:
        """Blocks of texts or pairs, cut as by transformers: ids, token types, and how many were cut."""
        if limit <= self.tokenizer.num_special_tokens_to_add(pair=len(columns) > 1):
            raise DataError(f"A max_length of {limit} leaves no room beside the tokeniser's special tokens.")
        limit, dtype = min(limit, self.tokenizer.model_max_length), id_dtype(len(self.symbols))
        for texts in _in_lists(columns):
            found = self.tokenizer(*texts, truncation=True, max_length=limit, return_attention_mask=False)
            lengths = np.array([len(row) for row in found["input_ids"]])
            full = [[column[row] for row in np.flatnonzero(lengths == limit)] for column in texts]
            cut = (
                sum(len(row) > limit for row in self.tokenizer(*full, verbose=False)["input_ids"])
                if full[0]
                else 0
            )
            tokens = Ragged.from_lengths(np.fromiter(chain.from_iterable(found["input_ids"]), dtype), lengths)
            types = found.get("token_type_ids") if len(columns) > 1 else None
            yield tokens, types and np.fromiter(chain.from_iterable(types), np.uint8), cut

    def fit(self, training: Iterable[Pieces]) -> None:
        """Its vocabulary is fixed."""

    def encode(self, pieces: Pieces) -> Ragged:
        return pieces.rows


def _in_lists(columns: Sequence[pa.Array]) -> Iterator[list[list[str]]]:
    with progress("tokenising", len(columns[0]), unit="text") as bar:
        for start in range(0, len(columns[0]), _TEXTS_AT_ONCE):
            yield (texts := [column[start : start + _TEXTS_AT_ONCE].to_pylist() for column in columns])
            bar.update(len(texts[0]))


def _behaviour(tokenizer: Any) -> str | None:
    """A digest of all that decides a byte-level tokeniser's ids."""
    if (
        len(tokenizer) != 50_257
        or not hasattr(tokenizer, "backend_tokenizer")
        or tokenizer.split_special_tokens
    ):
        return None
    config = json.loads(tokenizer.backend_tokenizer.to_str())
    splitting = [
        (config["pre_tokenizer"] or {}).get(key) for key in ("type", "add_prefix_space", "use_regex")
    ]
    added = [
        [token[key] for key in ("id", "lstrip", "rstrip", "single_word")] for token in config["added_tokens"]
    ]
    return digest_of(
        [config["normalizer"], splitting, added, config["model"]["vocab"], config["model"]["merges"]]
    )


def _as_tiktoken(tokenizer: Any) -> Any:
    """GPT-2's tokeniser in tiktoken, which is several times faster. None for any other.

    The two libraries choose merges in different ways, which agree on this vocabulary but need not on others.
    """
    if _behaviour(tokenizer) != _GPT2_DIGEST:
        return None
    import tiktoken

    # The vocabulary spells each byte that is not a visible Latin-1 character as one from U+0100 on.
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == ord(" ")]
    to_byte = {256 + place: byte for place, byte in enumerate(hidden)}
    special = tokenizer.get_added_vocab()
    vocabulary = tokenizer.get_vocab().items()
    ranks = {text.translate(to_byte).encode("latin-1"): n for text, n in vocabulary if text not in special}
    return tiktoken.Encoding("gpt2", pat_str=_GPT2_PIECES, mergeable_ranks=ranks, special_tokens=special)
