"""The DataModule for tables of labelled text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from datamodules.core.describe.statistics import Figures
from datamodules.core.errors import DataError, require_at_least, require_share
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.sampling.grouping import GroupedPlan, bucket_boundaries, kmeans_boundaries
from datamodules.core.sampling.plan import FixedPlan
from datamodules.core.sources.paths import Paths, expand, without_held_out
from datamodules.core.storage.cache import Recipe
from datamodules.core.storage.store import StoreWriter, digest_of
from datamodules.core.text.tokenizers import WORD, tokenizer_key
from datamodules.table import transforms, variants
from datamodules.table.batches import TableGather
from datamodules.table.figures import table_figures
from datamodules.table.prepare import StoreOptions, prepare

_READER_VERSION = 1
"""Raise this when the same files would give another store."""
_SPLITS = ("train", "val", "test", "predict")


@dataclass(kw_only=True, eq=False)
class TableDataModule(CorpusDataModule):
    """Classification or regression on one or two text columns of CSV, TSV, JSON lines or Parquet files."""

    variant: Literal["table", "sst2", "banking77", "synthetic"] = "table"
    """table is your own files, and synthetic generates small fake ones."""
    batch_size: int | None = None  # type: ignore[assignment]
    """The most training examples per step, on each rank. Unset: 32, or no limit if max_tokens is set."""
    max_tokens: int | None = None
    """The most tokens per step on each rank, counting padding."""
    train: Paths | None = None
    """Training files, folders or globs, relative to root."""
    val: Paths | None = None
    """Validation files. With none, val_share of the training rows is held out."""
    test: Paths | None = None
    """Test files, with or without labels."""
    predict: Paths | None = None
    """The files that predict reads. Unset: the test files, or else the validation rows."""
    text: str | Sequence[str] | None = None
    """The text column, or a pair. Unset: text, or the variant's own."""
    label: str | None = "label"
    """The label column, or none. The built-in variants know their own."""
    task: Literal["classification", "regression"] | None = None
    """Unset: regression if the labels are numbers and some are not whole."""
    numeric: Sequence[str] = ()
    """Columns of numbers, given to the model as features."""
    columns: Sequence[str] | None = None
    """The names of all columns, for files with no header."""
    quoted: bool | None = None
    """Whether cells may be in CSV quotes. Unset: yes, unless the separator is a tab."""
    transform: Any = None
    """A function, or its import path, from a row's dict to a new one, or to None to leave the row out."""
    tokenizer: str = WORD
    """word, or a Hugging Face name or folder."""
    max_length: int = 256
    """Tokens kept of a row, special tokens included."""
    min_count: int = 1
    """Words seen fewer times in training are unknown."""
    val_share: float = 0.1
    """The share of each class that is held out if there is no validation file."""
    split_seed: int = 0
    """Decides which rows those are."""
    grouping: Literal["sorting", "bucket", "kmeans", "none"] = "sorting"
    """How training batches are grouped by length."""
    buckets: int | Sequence[int] = 10
    """For bucket and kmeans: how many, or the longest length of each but the last."""

    free_options = CorpusDataModule.free_options | {"max_tokens", "transform"}
    path_options = _SPLITS

    def __post_init__(self) -> None:
        transform = self.transform
        super().__post_init__()
        self.transform = transform
        require_at_least(1, max_tokens=self.max_tokens, max_length=self.max_length, min_count=self.min_count)
        require_share(val_share=self.val_share)
        if len(self._text) not in (1, 2) or isinstance(self.numeric, str) or isinstance(self.columns, str):
            raise DataError("text is one column or a list of two, and numeric and columns are lists.")
        if self._label in (*self._text, *self.numeric):
            raise DataError(f"The column {self._label!r} cannot be both the label and an input.")
        if self.max_tokens and self.grouping == "none":
            raise DataError("max_tokens needs batches that are grouped by length.")

    def plain_option(self, value: Any) -> Any:
        """A checkpoint can hold only a transform's name."""
        return transforms.name_of(value) if callable(value) else super().plain_option(value)

    @property
    def _text(self) -> list[str]:
        text = variants.VARIANTS[self.variant].text if self.text is None else self.text
        return [text] if isinstance(text, str) else list(text)

    @property
    def _label(self) -> str | None:
        return variants.VARIANTS[self.variant].label if self.label == "label" else self.label

    @property
    def sizes(self) -> dict[str, Any]:
        """The task, the classes' names, the vocabulary's size, and training statistics of the numbers."""
        return super().sizes | {"tokenizer": self.tokenizer}

    def figures(self, batch: Any) -> Figures:
        return table_figures(self, batch)

    def recipe(self) -> Recipe:
        tokenizer, inputs = tokenizer_key(self.tokenizer)
        shared = self.columns, self.quoted, self.tokenizer, self.max_length, self.min_count
        options = StoreOptions(
            self._text, self._label, self.task, list(self.numeric), *shared, self.val_share, self.split_seed
        )
        root = Path(self.root or "")
        files = {split: expand(paths, root) for split in _SPLITS if (paths := getattr(self, split))}
        if self.variant == "table" and "train" not in files:
            raise DataError("Name your training file with train (--data.train FILE), or choose a variant.")
        if self.root and "train" not in files:
            files = variants.find_files(root, self.variant) | files
        transform = transforms.resolve(self.transform) if isinstance(self.transform, str) else self.transform
        key = asdict(options) | {"tokenizer": tokenizer, "reader": _READER_VERSION}
        key["transform"] = transform and digest_of(transforms.fingerprint(transform))
        key["files"] = {split: [file.form for file in some] for split, some in files.items()}

        def build(writer: StoreWriter, scratch: Path) -> None:
            own = (
                files
                if "train" in files
                else variants.fetch(self.variant, self.cache / "downloads" / self.variant, scratch) | files
            )
            # Predicting on the training file is fine. Validating on it is not.
            kept, removed = without_held_out(
                {split: some for split, some in own.items() if split != "predict"}
            )
            writer.count("held-out files left out of training", removed)
            prepare(writer, own | kept, options, transform)

        return Recipe(
            self.variant if self.variant == "table" else f"table-{self.variant}",
            key,
            inputs + [file.path for some in files.values() for file in some],
            build,
        )

    def split(self, stage: Stage) -> Split:
        gather = TableGather(self.store, self._stored(stage))
        rows = (
            (stage != "train" and self.eval_batch_size)
            or self.batch_size
            or (None if self.max_tokens else 32)
        )
        training: dict[str, Any] = (
            {"shuffle": self.shuffle, "drop_last": self.drop_last, "seed": self.seed}
            if stage == "train"
            else {}
        )
        if rows and (self.grouping == "none" or rows == 1):
            return Split(FixedPlan(len(gather.lengths), rows, **training), gather)
        find = {"bucket": bucket_boundaries, "kmeans": kmeans_boundaries}.get(
            self.grouping if training else ""
        )
        boundaries = find(gather.lengths, self.buckets) if find else None
        return Split(GroupedPlan(gather.lengths, rows, self.max_tokens, boundaries, **training), gather)

    def _stored(self, stage: Stage) -> str:
        if stage == "predict":
            return next(split for split in _SPLITS[::-1] if f"{split}.tokens" in self.store)
        return self.stored_split(stage, "labels")
