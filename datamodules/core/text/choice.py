"""The `tokenizer` option: what it loads, what a store depends on, and how the fitted state keeps it."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from datamodules.core.errors import DataError
from datamodules.core.sources.listing import list_files
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.huggingface import HuggingFaceTokenizer, from_files, load_pretrained, saved_files
from datamodules.core.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    TokenizerOption = Any
else:
    TokenizerOption = str
    """A name or a folder. Python code may also pass a tokeniser, which the CLI need not know."""


class TokenizerChoice:
    """`value` is a key of `built_in`, a Hugging Face name or folder, or a Hugging Face tokeniser."""

    def __init__(self, value: Any, built_in: Mapping[str, Tokenizer], add_special_tokens: bool) -> None:
        self.value = str(value) if isinstance(value, Path) else value
        self.built_in = built_in
        self.add_special_tokens = add_special_tokens
        if not isinstance(self.value, str) and not hasattr(value, "save_pretrained"):
            raise DataError(
                f"tokenizer is a {type(value).__name__}. Give a name, a folder or a transformers one."
            )

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.value, str) and self.value in self.built_in

    @property
    def folder(self) -> Path | None:
        if isinstance(self.value, str) and not self.is_built_in and Path(self.value).expanduser().is_dir():
            return Path(self.value).expanduser().absolute()
        return None

    def key(self, cache: Path) -> Any:
        """A name counts as such. A folder or an object counts by all its files."""
        if not isinstance(self.value, str):
            return {
                name: xxhash.xxh3_128_hexdigest(content) for name, content in self._files_of_object.items()
            }
        if self.folder is None:
            return self.value
        listing = list_files(self.folder, skipped=cache.resolve())
        return {listed.relative: listed.file.digest(cache) for listed in listing if not listed.is_hidden}

    @cached_property
    def _files_of_object(self) -> dict[str, bytes]:
        return saved_files(self.value)

    def load(self, fitted: Store | None = None) -> Tokenizer:
        """From the files in the fitted state, if it has them."""
        if self.is_built_in:
            return self.built_in[self.value]
        if fitted is not None and "tokenizer_files" in fitted.meta:
            names = fitted.meta["tokenizer_files"]
            files = {name: fitted.array(f"tokenizer.{number}").tobytes() for number, name in enumerate(names)}
            return from_files(files, self.add_special_tokens)
        if not isinstance(self.value, str):  # a copy, so that the user's own stays as it is
            return from_files(self._files_of_object, self.add_special_tokens)
        return HuggingFaceTokenizer(load_pretrained("AutoTokenizer", self.value), self.add_special_tokens)


def save_tokenizer(writer: StoreWriter, tokenizer: Tokenizer) -> None:
    """Put a tokeniser's files into the fitted state, so a checkpoint needs neither them nor a network."""
    if isinstance(tokenizer, HuggingFaceTokenizer):
        writer.meta["tokenizer_files"] = list(tokenizer.files)
        for number, content in enumerate(tokenizer.files.values()):
            writer.append(f"tokenizer.{number}", np.frombuffer(content, np.uint8))
