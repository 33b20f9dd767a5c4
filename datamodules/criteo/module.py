"""The Criteo DataModule."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from datamodules.core.console import say
from datamodules.core.describe.statistics import Figures
from datamodules.core.errors import DataError, require_at_least, unknown
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.prepare.jobs import workers
from datamodules.core.runtime.loader import PerRank, current_shard
from datamodules.core.sampling.plan import Shard
from datamodules.core.storage.cache import Recipe
from datamodules.core.storage.store import StoreWriter
from datamodules.criteo import binaries, sources, synthetic
from datamodules.criteo.batches import CriteoGather, Features, StoredTable, Table
from datamodules.criteo.figures import criteo_figures
from datamodules.criteo.prepare import StoreOptions, prepare
from datamodules.criteo.schema import CATEGORICAL, DENSE, split_by_time

_READER_VERSION = 1
"""Raise this when the same files would give another store."""


@dataclass(kw_only=True, eq=False)
class CriteoDataModule(CorpusDataModule):
    """Click prediction on Criteo's logs, split by time."""

    variant: Literal["kaggle", "sample", "terabyte", "synthetic"] = "kaggle"
    """Which edition. synthetic generates fake files."""
    batch_size: int = 2048
    """Training examples per step, on each rank."""
    days: Sequence[int] | None = None
    """For terabyte: which of the days 0 to 23. The last is halved into validation and test. Unset: all."""
    min_count: int | None = None
    """Values seen fewer times in training get id 0. Unset: 3."""
    max_cardinality: int | None = None
    """The most rows that a table may have. Rarer values are hashed onto the ids of the others."""
    dense_transform: Literal["facebook", "nvidia"] = "facebook"
    """ln(x + 1) or ln(x + 3). Missing values give 0, and no result is negative."""
    columns: Sequence[str] | None = None
    """The features to load, from I1 to I13 and C1 to C26. Unset: all."""
    hybrid_parallel: bool = False
    """Give every rank the same rows, and only its own columns. batch_size is then the global size."""
    subset: float = 1.0
    """Train on this share of the training rows, the earliest."""
    shuffle_window: int = 50_000_000
    """More training rows than this are shuffled in windows. A window needs 160 bytes of memory a row."""
    binary_dense: Literal["logged", "raw"] | None = None
    """What a single binary's dense values are. Unset: found from the values, if they leave no doubt."""
    scheduler: str | None = None
    """The address of a Dask scheduler to prepare on. Its workers must see root and cache_dir."""
    synthetic_rows: int = 20_000
    """For synthetic: the number of labelled rows."""
    synthetic_cardinalities: Sequence[int] | None = None
    """For synthetic: how many values each of the 26 columns may have."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, min_count=self.min_count, shuffle_window=self.shuffle_window)
        require_at_least(2, max_cardinality=self.max_cardinality)
        require_at_least(14, synthetic_rows=self.synthetic_rows)
        if not 0 < self.subset <= 1:
            raise DataError(f"subset must be above 0 and at most 1, not {self.subset}.")
        if self.days is not None and self.variant != "terabyte":
            raise DataError("days is for the terabyte variant (--data.variant terabyte).")
        if not self._days or not set(self._days) <= set(range(sources.DAYS)):
            raise DataError(f"days must be some of 0 to {sources.DAYS - 1}, not {self.days}.")
        sizes = self.synthetic_cardinalities
        if sizes is not None and (len(sizes) != len(CATEGORICAL) or min(sizes) < 1):
            raise DataError(f"synthetic_cardinalities must be {len(CATEGORICAL)} numbers of at least 1.")
        if isinstance(self.columns, str) or self.columns == []:
            raise DataError("columns is a list of one or more names, such as ['I1', 'C3'].")
        for name in self.columns or ():
            if str(name).upper() not in DENSE + CATEGORICAL:
                raise unknown("column", name, DENSE + CATEGORICAL)

    @property
    def _days(self) -> list[int]:
        return list(range(sources.DAYS)) if self.days is None else sorted(set(self.days))

    @property
    def features(self) -> Features:
        """The chosen columns, in the order that batches have them."""
        names = dict.fromkeys(name.upper() for name in self.columns or DENSE + CATEGORICAL)
        return Features(
            [name for name in names if name in DENSE], [name for name in names if name not in DENSE]
        )

    @property
    def sizes(self) -> dict[str, Any]:
        """The number of dense columns, and the rows of each category column's table."""
        sizes = dict(zip(CATEGORICAL, self.store.array("vocabulary.sizes").tolist(), strict=True))
        return {
            "dense": len(self.features.dense),
            "cardinalities": [sizes[name] for name in self.features.categorical],
            "hybrid_parallel": self.hybrid_parallel,
        }

    def rank_features(self, shard: Shard | None = None) -> Features:
        """The columns in this rank's batches, or in those of `shard`, a (rank, world size) pair."""
        rank, world_size = (shard or current_shard()) if self.hybrid_parallel else Shard()
        return self.features.share(self.sizes["cardinalities"], world_size)[rank]

    def vocabulary(self, column: str) -> np.ndarray:  # type: ignore[override]
        """The hex values of a column's ids 1, 2, ..., as numbers, before any max_cardinality."""
        if f"vocabulary.{column}" not in self.store:
            raise DataError(f"There is no vocabulary for {column!r}. Binary files bring only their ids.")
        return self.store.array(f"vocabulary.{column}")

    def export_split_binary(self, folder: str | Path) -> None:
        """Write all columns of the training, validation and test rows in NVIDIA's split layout."""
        tables = {
            "train": self._table("train"),
            "validation": self._table("val"),
            "test": self._table("test"),
        }
        binaries.export(
            Path(folder).expanduser(), tables, self.store.array("vocabulary.sizes").tolist(), self._fold
        )

    def figures(self, batch: Any) -> Figures:
        tables = {split: self._table(split) for split in ("train", "val", "test")}
        splits = {
            split: (CriteoGather(table, Features(), rows.start, fold=self._fold), len(rows))
            for split, (table, rows) in tables.items()
        }
        return criteo_figures(self, splits, batch)

    def recipe(self) -> Recipe:
        key: dict[str, Any] = {"reader": _READER_VERSION}
        if found := self._binaries():
            if self.min_count or self.days:
                raise DataError(f"{self.root} holds binary files, which min_count and days cannot change.")
            key |= {"splits": list(found.places), "sizes": found.sizes}
            key |= {"binary_dense": self.binary_dense, "max_cardinality": self.max_cardinality}
            return Recipe(
                "criteo-binary",
                key,
                found.paths,
                lambda writer, _: binaries.check(writer, found, self.binary_dense, self.max_cardinality),
            )
        options = StoreOptions(self.min_count or 3, self.max_cardinality, self.dense_transform)
        logs = sources.find_logs(Path(self.root), self.variant, self._days) if self.root else None
        if logs:
            key["files"] = [[file.member for file in files] for files in (*logs.days, logs.unlabelled)]
        else:
            key["files"] = {
                "synthetic": [self.synthetic_rows, self.synthetic_cardinalities],
                "terabyte": self._days,
            }.get(self.variant, "published")

        def build(writer: StoreWriter, scratch: Path) -> None:
            with workers(self.scheduler, scratch) as pool:
                prepare(writer, scratch, logs or self._fetch(scratch), options, pool)

        return Recipe(f"criteo-{self.variant}", key | asdict(options), logs.paths if logs else [], build)

    def _fetch(self, scratch: Path) -> sources.Logs:
        if self.variant != "synthetic":
            return sources.download_logs(self.variant, self._days, self.cache / "downloads" / "criteo")
        synthetic.write_corpus(scratch / "raw", self.synthetic_rows, self.synthetic_cardinalities)
        return sources.find_logs(scratch / "raw", self.variant, self._days)

    def _binaries(self) -> binaries.Binaries | None:
        return binaries.find_binaries(Path(self.root)) if self.root else None

    @property
    def _fold(self) -> int | None:
        """A store's ids are folded already, and those of binaries are not."""
        return None if "train.labels" in self.store else self.max_cardinality

    def _table(self, split: str) -> tuple[Table, range]:
        """A split's table, and its rows there."""
        table: Table
        if "train.labels" in self.store or not (found := self._binaries()):
            table = StoredTable(*(self.store.array(f"{split}.{name}") for name in ("labels", "dense", "ids")))
            return table, range(len(table))
        source = split if split in found.places else list(found.places)[-1]
        table = found.table(source, self.dense_transform if source in self.store.meta["raw"] else None)
        if source not in self.store.meta["raw"] and self.dense_transform != "facebook":
            say(f"The dense values in {found.places[source]} are logged already, and stay as they are.")
        if len(found.places) == 1:
            return table, split_by_time(len(table))[split]
        if source != split:
            say(f"{self.root} has no {split} split, so {found.places[source].name} serves as both.")
        return table, range(len(table))

    def split(self, stage: Stage) -> Split:
        unlabelled = stage == "predict" and "unlabelled.labels" in self.store
        table, rows = self._table("unlabelled" if unlabelled else "test" if stage == "predict" else stage)
        gather = partial(CriteoGather, table, first=rows.start, labelled=not unlabelled, fold=self._fold)
        examples = max(1, round(len(rows) * self.subset)) if stage == "train" else len(rows)
        plan = replace(self.fixed_plan(stage, examples), window=self.shuffle_window)
        if self.hybrid_parallel:
            return Split(plan, PerRank(partial(self._rank_gather, gather), same_rows=True))
        return Split(plan, gather(self.features))

    def _rank_gather(self, gather: partial[CriteoGather], shard: Shard) -> CriteoGather:
        return gather(self.rank_features(shard))
