"""The options of every DataModule."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from datamodules.core.errors import DataError, require_at_least, unknown
from datamodules.core.options import Shapes, option
from datamodules.core.sources.finder import Data
from datamodules.core.sources.variants import Variant


@dataclass(kw_only=True, eq=False)
class SharedOptions:
    variant: str = option("default", Shapes.STORE)
    """Which edition of the corpus."""
    root: str | Path | None = option(None, Shapes.FILES, paths=True)
    """A folder with your own copy, packed or unpacked. It is only read. Unset: download into the cache."""
    train: Data | None = option(None, Shapes.FILES, paths=True)
    """Your own training files, folders, globs or URLs, relative to root."""
    val: Data | None = option(None, Shapes.FILES, paths=True)
    """Validation files. Unset: those found with the training files, or else a hold-out."""
    test: Data | None = option(None, Shapes.FILES, paths=True)
    """Test files."""
    predict: Data | None = option(None, Shapes.FILES, paths=True)
    """The files that predict reads. Unset: the test split, or else the validation split."""
    fitted: str | Path | None = option(None, Shapes.FILES, paths=True)
    """A checkpoint, or a file of save_fitted. Its vocabularies and options are used; nothing is learnt."""
    encoding: str = option("utf-8", Shapes.STORE)
    """Of text files."""
    cache_dir: str | Path | None = option(None, Shapes.FILES)
    """Where downloads and stores go. Unset: DATAMODULES_CACHE, or else your cache folder."""
    batch_size: int = option(64, Shapes.NOTHING)
    """Training examples per step, on each rank."""
    eval_batch_size: int | None = option(None, Shapes.NOTHING)
    """Evaluation examples per step, on each rank. Unset: batch_size."""
    shuffle: bool = option(True, Shapes.ORDER)
    """Train in a new order each epoch."""
    drop_last: bool = option(False, Shapes.ORDER)
    """Leave out the training examples that do not fill the last global batch."""
    seed: int = option(0, Shapes.ORDER)
    """Decides the training order and all random sampling."""
    prefetch: int | None = option(None, Shapes.NOTHING)
    """How many batches a thread builds ahead. Unset: 2 for a GPU, and no thread otherwise."""

    variants: ClassVar[Mapping[str, Variant]] = {"default": Variant()}

    def check_options(self) -> None:
        """Raise a `DataError` for values that cannot work. This runs whenever an option has changed."""
        require_at_least(1, batch_size=self.batch_size, eval_batch_size=self.eval_batch_size)
        require_at_least(0, prefetch=self.prefetch)
        if self.variant not in self.variants:
            raise unknown("variant", self.variant, self.variants)
        if self.root is not None and self.variants[self.variant].generate:
            raise DataError(
                f"The {self.variant} variant writes its own files. Leave out root or the variant."
            )
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise unknown("encoding", self.encoding, ["utf-8", "utf-16", "latin-1", "cp1252"]) from None
