"""The Criteo DataModule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from datamodules.core.console import say
from datamodules.core.describe.statistics import Statistics
from datamodules.core.errors import DataError, require_at_least, require_delimiter, unknown
from datamodules.core.formats.layout import NamedColumns
from datamodules.core.formats.reader import read_columns
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.options import Shapes, option
from datamodules.core.prepare.kept_columns import input_rows
from datamodules.core.prepare.steps import Step
from datamodules.core.runtime.loader import PerRank, current_shard
from datamodules.core.runtime.vocabulary_check import DIGEST
from datamodules.core.sampling.plan import Shard
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.published import Pending
from datamodules.core.sources.variants import Variant
from datamodules.core.storage.cache import remember
from datamodules.core.storage.fitted import vocabulary_digest
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.criteo import binaries, export, logs, prepare, prepare_binaries, variants
from datamodules.criteo.batches import CriteoGather, Features, SplitRows, StoredTable
from datamodules.criteo.columns import FEATURES, CriteoColumns
from datamodules.criteo.days import DAYS
from datamodules.criteo.logs import Log
from datamodules.criteo.prepare_binaries import BinaryLog
from datamodules.criteo.schema import CATEGORICAL, DENSE, HELD_OUT_TEST
from datamodules.criteo.statistics import criteo_statistics, is_in_training


@dataclass(kw_only=True, eq=False)
class CriteoDataModule(CorpusDataModule):
    """Click prediction on Criteo's logs, split by time."""

    variant: Literal["kaggle", "sample", "terabyte", "synthetic"] = "kaggle"
    """Which edition. synthetic generates fake files."""
    batch_size: int = 2048
    """Training examples per step, on each rank."""
    days: Sequence[int] | None = option(None, Shapes.FILES)
    """For terabyte: which of the days 0 to 23. The last is halved into validation and test. Unset: all."""
    min_count: int | None = option(None, Shapes.FITTED)
    """Values seen fewer times in training get id 0. Unset: 3."""
    max_cardinality: int | None = option(None, Shapes.FITTED)
    """The most rows that a table may have. Rarer values are hashed onto the ids of the others."""
    dense_transform: Literal["facebook", "nvidia"] = option("facebook", Shapes.FITTED)
    """ln(x + 1) or ln(x + 3). Missing values give 0, and no result is negative."""
    columns: Sequence[str] | None = option(None, Shapes.INPUTS)
    """The features to load, from I1 to I13 and C1 to C26. Unset: all."""
    keep: Sequence[str] = option((), Shapes.NOTHING)
    """Columns to copy into the prediction file, as the header names them."""
    delimiter: str | None = option(None, Shapes.STORE)
    """The character between cells. Unset: a tab, a comma, a semicolon or a bar, whichever fits."""
    hybrid_parallel: bool = option(False, Shapes.ORDER)
    """Give every rank the same rows, and only its own columns. batch_size is then the global size."""
    subset: float = option(1.0, Shapes.ORDER)
    """Train on this share of the training rows, the earliest."""
    shuffle_window: int = option(50_000_000, Shapes.ORDER)
    """More training rows than this are shuffled in windows. A window needs 160 bytes of memory a row."""
    binary_dense: Literal["logged", "raw"] | None = option(None, Shapes.STORE)
    """What a single binary's dense values are. Unset: found from the values, if they leave no doubt."""
    scheduler: str | None = option(None, Shapes.NOTHING)
    """The address of a Dask scheduler to prepare on. Its workers must see root and cache_dir."""
    synthetic_rows: int = option(20_000, Shapes.FILES)
    """For synthetic: the number of labelled rows."""
    synthetic_cardinalities: Sequence[int] | None = option(None, Shapes.FILES)
    """For synthetic: how many values each of the 26 columns may have."""

    corpus = "criteo"
    variants = variants.VARIANTS

    def check_options(self) -> None:
        super().check_options()
        require_at_least(1, min_count=self.min_count, shuffle_window=self.shuffle_window)
        require_at_least(2, max_cardinality=self.max_cardinality)
        require_at_least(14, synthetic_rows=self.synthetic_rows)
        require_delimiter(self.delimiter)
        if not 0 < self.subset <= 1:
            raise DataError(f"subset must be above 0 and at most 1, not {self.subset}.")
        if self.days is not None and self.variant != "terabyte":
            raise DataError("days is for the terabyte variant (--data.variant terabyte).")
        if self.days is not None and not (self.days and set(self.days) <= set(range(DAYS))):
            raise DataError(f"days must be some of 0 to {DAYS - 1}, not {self.days}.")
        sizes = self.synthetic_cardinalities
        if sizes is not None and (len(sizes) != len(CATEGORICAL) or min(sizes) < 1):
            raise DataError(f"synthetic_cardinalities must be {len(CATEGORICAL)} numbers of at least 1.")
        if isinstance(self.columns, str) or self.columns == [] or isinstance(self.keep, str):
            raise DataError("columns and keep are each a list of one or more names, such as ['I1', 'C3'].")
        for name in self.columns or ():
            if str(name).upper() not in FEATURES:
                raise unknown("column", name, FEATURES)

    def chosen_variant(self) -> Variant:
        if self.variant == "synthetic":
            return variants.synthetic(self.synthetic_rows, self.synthetic_cardinalities)
        return variants.terabyte(sorted(set(self.days))) if self.days else super().chosen_variant()

    # For users

    @property
    def sizes(self) -> dict[str, Any]:
        """The number of dense columns, and the rows of each category column's table."""
        fitted = self.fitted_state
        table_sizes = dict(zip(CATEGORICAL, fitted.array("vocabulary.sizes").tolist(), strict=True))
        return {
            "dense": len(self.features.dense),
            "cardinalities": [table_sizes[name] for name in self.features.categorical],
            "columns": [*self.features.dense, *self.features.categorical],
            "hybrid_parallel": self.hybrid_parallel,
            DIGEST: vocabulary_digest(fitted),
        }

    @property
    def features(self) -> Features:
        """The chosen columns, in the order that batches have them."""
        names = dict.fromkeys(name.upper() for name in self.columns or FEATURES)
        return Features(
            dense=[name for name in names if name in DENSE],
            categorical=[name for name in names if name in CATEGORICAL],
        )

    def rank_features(self, shard: Shard | None = None) -> Features:
        """The columns in this rank's batches, or in those of `shard`, a (rank, world size) pair."""
        rank, world_size = (shard or current_shard()) if self.hybrid_parallel else Shard()
        return self.features.share(self.sizes["cardinalities"], world_size)[rank]

    def vocabulary(self, column: str) -> np.ndarray:  # type: ignore[override]
        """The hex values of a column's ids 1, 2, ..., as numbers, before any max_cardinality."""
        if f"vocabulary.{column}" not in self.fitted_state:
            raise DataError(f"There is no vocabulary for {column!r}. Binary files bring only their ids.")
        return self.fitted_state.array(f"vocabulary.{column}")

    def export_split_binary(self, folder: str | Path) -> None:
        """Write all columns of the training, validation and test rows in NVIDIA's split layout."""
        splits = self._labelled_splits()
        splits["validation"] = splits.pop("val")
        sizes = self.fitted_state.array("vocabulary.sizes").tolist()
        export.export(Path(folder).expanduser(), splits, sizes, self.state_dict())

    # Preparing

    def named_side_files(self) -> dict[str, Any]:
        return dict.fromkeys(binaries.HELD_OUT_ROLES.values())

    def fitting_inputs(self) -> list[str]:
        return [*binaries.SIDE_FILES, *binaries.HELD_OUT_ROLES.values()]

    def _file_columns(self, split: str) -> CriteoColumns:
        return CriteoColumns.of(split, require_delimiter(self.delimiter))

    def read_split(self, sources: Sequence[Any], step: Step) -> Log | BinaryLog:
        if binaries.is_binary(sources):
            return BinaryLog(binaries.place_of(sources), self.binary_dense)
        return logs.read_log(sources, self._file_columns(step.split), step)

    def held_out_splits(self, sources: Mapping[str, Sequence[Any]]) -> list[str]:
        test = sources.get("test", [])
        if "val" in sources or binaries.is_binary(test):
            return []
        return ["val"] if test and self._has_labels(test[0]) else ["val", HELD_OUT_TEST]

    def _has_labels(self, test: Any) -> bool:
        is_kaggles_own = isinstance(test, Pending) or getattr(test, "member", None) == "test.txt"
        if is_kaggles_own:
            return False
        look = partial(logs.has_labels, test, self._file_columns("test"))
        if not isinstance(test, RawFile):
            return look()
        question = ["has labels", self.reader_version, test.stamp(), test.member, self.delimiter]
        return remember(self.cache, question, lambda: str(look())) == "True"

    def hold_out(self, records: Log | BinaryLog, splits: Sequence[str], step: Step) -> dict[str, Any]:
        return records.split_by_time(splits) if splits else {"train": records}

    def fit_state(self, records: Log | BinaryLog, writer: StoreWriter, step: Step) -> None:
        if isinstance(records, Log):
            prepare.fit(records, self.setting("min_count"), self.max_cardinality, writer, step)
        elif self.min_count or self.days:
            raise DataError(f"{records.place} holds binary files, which min_count and days cannot change.")
        else:
            prepare_binaries.fit(records, self.max_cardinality, writer, step)

    def encode_split(self, records: Log | BinaryLog, fitted: Store, writer: StoreWriter, step: Step) -> None:
        if isinstance(records, BinaryLog):
            prepare_binaries.encode(records, fitted, writer, step)
            return
        make_tables = partial(prepare.lookup_tables, fitted, step.scratch)
        tables = make_tables() if step.scratch.folder else self.cached("lookup tables", make_tables)
        prepare.encode(records, tables, self.max_cardinality, self.dense_transform, writer, step)

    def count_shared(self, training: Store, held_out: Store) -> int:
        if held_out.meta.get("unlabelled"):
            return 0
        return int(is_in_training(self._rows(training), self._rows(held_out)).sum())

    # Batches

    def splits_for(self, stage: Stage) -> list[str]:
        for_testing = ["test", HELD_OUT_TEST, "val"]
        choices = {"val": ["val", "test"], "test": for_testing, "predict": ["predict", *for_testing]}
        return choices.get(stage, [stage])

    def serves(self, store: Store, stage: Stage) -> bool:
        return bool(store.arrays) and super().serves(store, stage)

    def fallback_message(self, stage: Stage) -> str:
        return "There is only one held-out split, which serves as both validation and test."

    def _rows(self, store: Store) -> SplitRows:
        if "binaries" not in store.meta:
            stored = StoredTable(store.array("labels"), store.array("dense"), store.array("ids"))
            return SplitRows(stored, range(len(stored)), labelled=not store.meta.get("unlabelled"))
        found = store.meta["binaries"]
        place = binaries.place_of(list(self.raw_sources(found["origin"])))
        if not found["has_raw_counts"] and self.dense_transform != "facebook":
            say(f"The dense values in {place} are logged already, and stay as they are.")
        transform = self.dense_transform if found["has_raw_counts"] else None
        table = binaries.open_table(place, prepare_binaries.layout_in(self.fitted_state), transform)
        return SplitRows(table, range(*found["rows"]), fold=self.max_cardinality)

    def _labelled_splits(self) -> dict[str, SplitRows]:
        stages: list[Stage] = ["train", "val", "test"]
        return {stage: self._rows(self.store(self.split_for(stage))) for stage in stages}

    def examples(self, store: Store, stage: Stage) -> Split:
        split = self._rows(store)
        count = max(1, round(len(split.rows) * self.subset)) if stage == "train" else len(split.rows)
        plan = replace(self.fixed_plan(stage, count), window=self.shuffle_window)
        if self.hybrid_parallel:
            return Split(plan, PerRank(partial(self._rank_gather, split), same_rows=True))
        return Split(plan, split.gather(self.features))

    def _rank_gather(self, split: SplitRows, shard: Shard) -> CriteoGather:
        return split.gather(self.rank_features(shard))

    def rows_to_predict(self) -> pa.Table | None:
        if not self.keep:
            return None
        split = self.split_for("predict")
        if self.origin_of(split) != split:
            raise DataError("keep copies columns of the files to predict on. Name those with predict.")
        wanted = NamedColumns(
            required=self.keep,
            delimiter=require_delimiter(self.delimiter),
            keep_blank_rows=split != "val",
            verbatim=True,
            hint="Choose with keep. It needs a file with a header.",
        )
        blocks = (cells for source in self.raw_sources(split) for cells in read_columns(source, wanted))
        total = len(self._rows(self.store(split)).rows)
        return input_rows(blocks, self.keep, np.arange(total), total, is_hold_out=False)

    def statistics(self, batch: Any) -> Statistics:
        return criteo_statistics(self.fitted_state, self._labelled_splits(), self.rank_features(), batch)
