"""Quicker ways to the very ids of some Hugging Face tokenisers."""

import json
from copy import deepcopy
from typing import Any

from datamodules.core.storage.store import digest_of

_GPT2_DIGEST = "0ee2b4e314bff13a"
_GPT2_PIECES = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"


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


def as_tiktoken(tokenizer: Any) -> Any:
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


def for_single_words(tokenizer: Any) -> Any:
    """The back end of a tokeniser like BERT's, where nothing reaches across a space. None for any other."""
    backend: Any = getattr(tokenizer, "backend_tokenizer", None)
    kinds = [type(getattr(backend, part, None)).__name__ for part in ("normalizer", "pre_tokenizer", "model")]
    if kinds != ["BertNormalizer", "BertPreTokenizer", "WordPiece"] or tokenizer.split_special_tokens:
        return None
    for token in tokenizer.added_tokens_decoder.values():
        if " " in token.content + backend.normalizer.normalize_str(token.content):
            return None
    backend = deepcopy(backend)  # transformers sets its truncation anew for each call
    backend.no_truncation()
    backend.no_padding()
    return backend
