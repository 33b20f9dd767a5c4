"""The DataModule for tables of labelled text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from datamodules.core.describe.statistics import Statistics
from datamodules.core.errors import DataError, require_at_least, require_delimiter, require_share
from datamodules.core.formats.layout import NamedColumns
from datamodules.core.formats.reader import read_columns
from datamodules.core.formats.transforms import Transform
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.options import Shapes, option
from datamodules.core.prepare.kept_columns import input_rows
from datamodules.core.prepare.steps import Step
from datamodules.core.sampling.grouping import GroupedPlan, bucket_boundaries, kmeans_boundaries
from datamodules.core.sampling.plan import FixedPlan, Plan
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.choice import TokenizerOption
from datamodules.core.text.tokenizers import WORD
from datamodules.table import prepare, rows, stray_rows
from datamodules.table.batches import TableGather
from datamodules.table.rows import Schema, TableRows
from datamodules.table.statistics import is_in_training, table_statistics
from datamodules.table.variants import VARIANTS

_DEFAULT_BATCH_SIZE = 32


@dataclass(kw_only=True, eq=False)
class TableDataModule(CorpusDataModule):
    """Classification or regression on one or two text columns of any table."""

    variant: Literal["table", "sst2", "banking77", "synthetic"] = "table"
    """table is your own files, and synthetic generates small fake ones."""
    batch_size: int | None = None  # type: ignore[assignment]
    """The most training examples per step, on each rank. Unset: 32, or no limit if max_tokens is set."""
    max_tokens: int | None = option(None, Shapes.NOTHING)
    """The most tokens per step on each rank, counting padding."""
    text: str | Sequence[str] | None = option(None, Shapes.STORE)
    """The text column, or a pair. Unset: text, or the variant's own."""
    label: str | None = option("label", Shapes.STORE)
    """The label column, or none. The built-in variants know their own."""
    task: Literal["classification", "regression"] | None = option(None, Shapes.FITTED)
    """Unset: regression if the labels are numbers and some are not whole."""
    minus_one: Literal["class", "unlabelled"] | None = option(None, Shapes.STORE)
    """What the label -1 is. Unlabelled rows are left out. Unset: a class, unless that is in doubt."""
    numeric: Sequence[str] = option((), Shapes.FITTED)
    """Columns of numbers, given to the model as features."""
    keep: Sequence[str] = option((), Shapes.NOTHING)
    """Columns to copy into the prediction file."""
    columns: Sequence[str] | None = option(None, Shapes.STORE)
    """The names of all columns, for files with no header."""
    delimiter: str | None = option(None, Shapes.STORE)
    """The character between cells. Unset: a comma, a tab, a semicolon or a bar, whichever fits."""
    quoted: bool | None = option(None, Shapes.STORE)
    """Whether cells may be in CSV quotes. Unset: yes, and between tabs if a CSV writer wrote them."""
    transform: Any = option(None, Shapes.STORE)
    """A function, or its import path, from a row's dict to a new one, or to None to leave the row out."""
    transform_version: str | None = option(None, Shapes.STORE)
    """Change it whenever the transform changes. Unset: it runs at every start, to find that out."""
    tokenizer: TokenizerOption = option(WORD, Shapes.FITTED)
    """word, or a Hugging Face name or folder."""
    max_length: int = option(256, Shapes.STORE)
    """Tokens kept of a row, special tokens included."""
    min_count: int = option(1, Shapes.FITTED)
    """Words seen fewer times in training are unknown."""
    val_share: float = option(0.1, Shapes.FITTED)
    """About this share of the rows is held out if there is no validation file."""
    split_seed: int = option(0, Shapes.FITTED)
    """Decides which rows those are, with each row's own content."""
    grouping: Literal["sorting", "bucket", "kmeans", "none"] = option("sorting", Shapes.ORDER)
    """How training batches are grouped by length."""
    buckets: int | Sequence[int] = option(10, Shapes.ORDER)
    """For bucket and kmeans: how many, or the longest length of each but the last."""

    corpus = "table"
    variants = VARIANTS

    def check_options(self) -> None:
        super().check_options()
        require_at_least(1, max_tokens=self.max_tokens, max_length=self.max_length, min_count=self.min_count)
        require_share(val_share=self.val_share)
        require_delimiter(self.delimiter)
        has_bare_name = any(isinstance(names, str) for names in (self.numeric, self.columns, self.keep))
        schema = self._schema()
        if has_bare_name or len(schema.text) not in (1, 2):
            raise DataError("text is one column or a list of two, and numeric, columns and keep are lists.")
        if schema.label in (*schema.text, *schema.numeric):
            raise DataError(f"The column {schema.label!r} cannot be both the label and an input.")
        if self.max_tokens and self.grouping == "none":
            raise DataError("max_tokens needs batches that are grouped by length.")

    @property
    def sizes(self) -> dict[str, Any]:
        """The task, the classes' names, the vocabulary's size, and training statistics of the numbers."""
        return super().sizes | {"tokenizer": self.setting("tokenizer")}

    # Preparing

    def _schema(self) -> Schema:
        text = self.setting("text")
        if text is None:
            text = "text"
        return Schema(
            text=[text] if isinstance(text, str) else text,
            label=self.setting("label"),
            numeric=list(self.numeric),
            task=self.task,
            minus_one=self.minus_one,
        )

    def _columns(self, split: str) -> NamedColumns:
        schema = self._schema()
        label = [schema.label] if schema.label else []
        return NamedColumns(
            required=[*schema.text, *schema.numeric, *(label if split in ("train", "val") else [])],
            optional={"train": [stray_rows.SPLIT_COLUMN], "test": label}.get(split, []),
            lists=label,
            all_names=self.columns,
            delimiter=require_delimiter(self.delimiter),
            quoted=self.quoted,
            keep_blank_rows=split == "predict" or (split == "test" and self.transform is None),
            hint="Choose with text and label. If the file has no header, name its columns with columns. "
            "If it is no data, name the others with train, val and test.",
        )

    def transform_for(self, split: str) -> Transform | None:
        if self.transform is None:
            return None
        return Transform(self.transform, self.transform_version, self._columns(split))

    def read_split(self, sources: Sequence[Any], step: Step) -> TableRows:
        return rows.read_rows(sources, self._columns(step.split), self._schema(), step)

    def held_out_splits(self, sources: Mapping[str, Sequence[Any]]) -> list[str]:
        return [] if "val" in sources else ["val"]

    def hold_out(self, records: TableRows, splits: Sequence[str], step: Step) -> dict[str, TableRows]:
        records = rows.with_task(records)
        return rows.hold_out(records, self.val_share, self.split_seed, step) if splits else {"train": records}

    def fit_state(self, records: TableRows, writer: StoreWriter, step: Step) -> None:
        prepare.fit(records, self.min_count, writer)

    def encode_split(self, records: TableRows, fitted: Store, writer: StoreWriter, step: Step) -> None:
        prepare.encode(records, step.split, self.max_length, fitted, writer)

    def count_shared(self, training: Store, held_out: Store) -> int:
        return int(is_in_training(training, held_out).sum())

    # Batches

    def examples(self, store: Store, stage: Stage) -> Split:
        gather = TableGather(store, pad=self.fitted_state.meta["special"]["tokens"]["pad"])
        return Split(self._plan(stage, gather.lengths), gather)

    def _plan(self, stage: Stage, lengths: np.ndarray) -> Plan:
        batch_size = self.batch_size if stage == "train" else self.eval_batch_size or self.batch_size
        if batch_size is None and not self.max_tokens:
            batch_size = _DEFAULT_BATCH_SIZE
        order: dict[str, Any] = {}
        if stage == "train":
            order = {"shuffle": self.shuffle, "drop_last": self.drop_last, "seed": self.seed}
        if self.grouping == "none" or batch_size == 1 or not len(lengths):
            return FixedPlan(len(lengths), batch_size or 1, **order)
        boundaries = None
        if stage == "train" and self.grouping != "sorting":
            find_boundaries = bucket_boundaries if self.grouping == "bucket" else kmeans_boundaries
            boundaries = find_boundaries(lengths, self.buckets)
        return GroupedPlan(lengths, batch_size, self.max_tokens, boundaries, **order)

    def rows_to_predict(self) -> pa.Table:
        split = self.split_for("predict")
        store = self.store(split)
        example_count = len(store.ragged("tokens"))
        example_rows = store.array("input_row") if "input_row" in store else np.arange(example_count)
        total = store.meta.get("input_rows", example_count)
        origin = self.origin_of(split)
        wanted = replace(
            self._columns(origin),
            required=self.keep,
            optional=(),
            lists=self.keep,
            verbatim=True,
            hint="Choose with keep.",
        )
        blocks = (cells for source in self.raw_sources(origin) for cells in read_columns(source, wanted))
        return input_rows(blocks, self.keep, example_rows, total, is_hold_out=origin != split)

    def statistics(self, batch: Any) -> Statistics:
        return table_statistics(self.fitted_state, self.stores_at_hand(), self.report, batch)
