"""The base of every DataModule."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np
import torch.distributed as dist
from lightning.pytorch import LightningDataModule

from datamodules.core.console import say
from datamodules.core.describe import text as describe
from datamodules.core.describe.statistics import Figures
from datamodules.core.errors import DataError, changes, require_at_least, unknown
from datamodules.core.runtime import fit_loop
from datamodules.core.runtime.loader import Cursor, Gather, Loader, PerRank, TrainLoader
from datamodules.core.sampling.grouping import GroupedPlan
from datamodules.core.sampling.plan import FixedPlan, Plan
from datamodules.core.sources.paths import absolute
from datamodules.core.storage.cache import Recipe, cache_folder, open_or_build
from datamodules.core.storage.store import Store, digest_of

Stage = Literal["train", "val", "test", "predict"]


class Split(NamedTuple):
    """The examples that one stage reads."""

    plan: Plan
    gather: Gather | PerRank


@dataclass(kw_only=True, eq=False)
class CorpusDataModule(LightningDataModule, ABC):
    """A corpus supplies `recipe` and `split`, and declares its options as dataclass fields.

    Its store keeps what a model needs in `meta["sizes"]`, whatever gives ids their meaning in arrays named
    `vocabulary.*`, and the training examples in arrays named `train.*`.
    """

    variant: str = "default"
    """Which edition of the corpus."""
    root: str | Path | None = None
    """A folder with your own copy, packed or unpacked. It is only read. Unset: download into the cache."""
    cache_dir: str | Path | None = None
    """Where downloads and stores go. Unset: DATAMODULES_CACHE, or else your cache folder."""
    batch_size: int = 64
    """Training examples per step, on each rank."""
    eval_batch_size: int | None = None
    """Evaluation examples per step, on each rank. Unset: batch_size."""
    shuffle: bool = True
    """Train in a new order each epoch."""
    drop_last: bool = False
    """Leave out the training examples that do not fill the last global batch."""
    seed: int = 0
    """Decides the training order and all random sampling."""
    prefetch: int | None = None
    """How many batches a thread builds ahead. Unset: 2 for a GPU, and no thread otherwise."""

    free_options: ClassVar[frozenset[str]] = frozenset(
        {"variant", "root", "cache_dir", "batch_size", "eval_batch_size", "prefetch", "scheduler"}
    )
    """Options that may change in mid-epoch, as long as the plan and the training data stay the same."""
    path_options: ClassVar[tuple[str, ...]] = ()
    """Options that name a user's files, relative to root. They may change in mid-epoch too."""

    def __post_init__(self) -> None:
        super().__init__()
        for name, hint in get_type_hints(type(self)).items():
            kinds = get_args(hint) if get_origin(hint) is Union else (hint,)
            known = [value for kind in kinds if get_origin(kind) is Literal for value in get_args(kind)]
            if known and getattr(self, name) not in known + [None] * (type(None) in kinds):
                raise unknown(name, getattr(self, name), known)
        require_at_least(1, batch_size=self.batch_size, eval_batch_size=self.eval_batch_size)
        require_at_least(0, prefetch=self.prefetch)
        if self.root is not None:
            if self.variant == "synthetic":
                raise DataError("The synthetic variant writes its own files. Leave out root or the variant.")
            self.root = Path(self.root).expanduser().absolute()
        else:
            for name in self.path_options:
                setattr(self, name, absolute(getattr(self, name)))
        for name, value in self.options.items():
            setattr(self, name, value)
        self._set_hparams(self.options)
        self._store: Store | None = None
        self._cursor = Cursor()

    @abstractmethod
    def recipe(self) -> Recipe:
        """How to build the store. Cheap, because it is also called to find a finished one."""

    @abstractmethod
    def split(self, stage: Stage) -> Split:
        """The examples for a stage, from `self.store`."""

    def fixed_plan(self, stage: Stage, examples: int) -> FixedPlan:
        """The usual plan, from the shared options."""
        if stage == "train":
            return FixedPlan(examples, self.batch_size, self.shuffle, self.drop_last, self.seed)
        return FixedPlan(examples, self.eval_batch_size or self.batch_size)

    def grouped_plan(self, stage: Stage, lengths: np.ndarray, exact: bool = False) -> Plan:
        """Batches of similar length. `exact` lengths are classes, and near ones are not taken as equal."""
        plan = self.fixed_plan(stage, len(lengths))
        order = plan.shuffle, plan.drop_last, plan.seed
        return (
            plan if plan.batch_size == 1 else GroupedPlan(lengths, plan.batch_size, None, None, *order, exact)
        )

    def figures(self, batch: Any) -> Figures:
        """What `describe` says beyond what every corpus has. `batch` is the one to decode."""
        return Figures()

    def describe(self, plot: str | Path | None = None) -> str:
        """An account of the prepared data. `plot` names a picture to draw its distributions in."""
        loaders = {"train": self._loader("train"), "val": self._loader("val")}
        with suppress(DataError):  # there may be nothing to test on
            loaders["test"] = self._loader("test")
        batch = describe.typical_batch(loaders["train"])
        figures = self.figures(batch)
        if self.variant == "synthetic":
            figures.licence, figures.citation = "none: the files are generated", ""
        if plot:
            describe.plot(figures, plot)
        return describe.describe(self, loaders, batch, figures)

    def stored_split(self, stage: Stage, array: str) -> str:
        """The stored split that a stage reads. Without `test.<array>`, test and predict read `val`."""
        if stage not in ("test", "predict"):
            return stage
        if f"test.{array}" in self.store:
            return "test"
        lacking = "labelled test file" if array == "labels" else "test file"
        say(f"There is no {lacking}, so {stage} scores the validation split.")
        return "val"

    @property
    def options(self) -> dict[str, Any]:
        """The options as plain values, which a `weights_only` checkpoint can hold."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return json.loads(json.dumps(values, default=self.plain_option))

    def plain_option(self, value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else os.fspath(value)

    @property
    def cache(self) -> Path:
        return cache_folder(self.cache_dir)

    @property
    def store(self) -> Store:
        """The prepared corpus. The first use downloads and prepares it if need be."""
        if self._store is None:
            if self.root is not None and not Path(self.root).exists():
                raise DataError(f"The root folder {self.root} does not exist.")
            self._store = open_or_build(self.recipe(), self.cache)
            for what, count in self.report.items():
                say(f"{count:>11,} {what}")
        return self._store

    @property
    def sizes(self) -> dict[str, Any]:
        """What a model needs to build itself."""
        return dict(self.store.meta["sizes"])

    @property
    def report(self) -> dict[str, int]:
        """Counts of whatever was left out or is unknown."""
        return dict(self.store.meta["report"])

    def vocabulary(self, name: str = "tokens") -> Any:
        """The text of each id of one of the corpus's vocabularies."""
        if name not in (known := self.store.digests("vocabulary")):
            raise unknown("vocabulary", name, known)
        return self.store.strings(f"vocabulary.{name}")

    def prepare_data(self) -> None:
        _ = self.store

    def setup(self, stage: str | None = None) -> None:
        own = self.store.folder.name
        trainer = fit_loop.running_trainer()
        if trainer and trainer.world_size > 1 and dist.is_initialized():
            stores: list[Any] = [None] * dist.get_world_size()
            dist.all_gather_object(stores, own)
            if len(set(stores)) > 1:
                raise DataError(f"The ranks have different files or options. Their stores are {stores}.")

    def train_dataloader(self) -> TrainLoader:
        plan, gather = self.split("train")
        free = self.free_options | {*self.path_options}
        identity = {name: value for name, value in self.options.items() if name not in free}
        identity["the training data's digest"] = digest_of(self.store.digests("train"))
        return TrainLoader(plan, gather, prefetch=self.prefetch, identity=identity, cursor=self._cursor)

    def val_dataloader(self) -> Any:
        return self._loader("val")

    def test_dataloader(self) -> Loader:
        return self._loader("test")

    def predict_dataloader(self) -> Loader:
        return self._loader("predict")

    def _loader(self, stage: Stage) -> Loader:
        plan, gather = self.split(stage)
        return Loader(plan, gather, prefetch=self.prefetch)

    def state_dict(self) -> dict[str, Any]:
        return {
            "class_path": f"{type(self).__module__}.{type(self).__qualname__}",
            "vocabularies": self.store.digests("vocabulary"),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if changed := changes(state_dict["vocabularies"], self.store.digests("vocabulary")):
            raise DataError(
                f"The checkpoint was trained with another vocabulary (by digest: {changed}). "
                "Use the training files and data options that it was trained with."
            )
