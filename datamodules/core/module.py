"""The base of every DataModule."""

import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import torch.distributed as dist
from lightning.pytorch import LightningDataModule

from datamodules.core.describe import plots, text
from datamodules.core.describe.statistics import Statistics
from datamodules.core.errors import DataError, unknown
from datamodules.core.options import FIXED_IN_MID_EPOCH, Shapes, select
from datamodules.core.prepare.steps import PreparingSteps
from datamodules.core.runtime import fit_loop
from datamodules.core.runtime.loader import Cursor, Gather, Loader, PerRank, TrainLoader, gather_of_rank
from datamodules.core.runtime.vocabulary_check import DIGEST, FittedLink
from datamodules.core.sampling.grouping import GroupedPlan
from datamodules.core.sampling.plan import FixedPlan, Plan, Shard
from datamodules.core.settings import RemembersArguments
from datamodules.core.shared_options import SharedOptions
from datamodules.core.sources import memory
from datamodules.core.sources.published import obtained
from datamodules.core.sources.variants import Variant
from datamodules.core.state import ModuleState
from datamodules.core.storage.cache import cache_folder
from datamodules.core.storage.fitted import SavedState, vocabulary_digest, write_state
from datamodules.core.storage.store import Store, digest_of
from datamodules.core.text.splitters import WordTokenizer
from datamodules.core.text.tokenizers import WORD, Tokenizer

Stage = Literal["train", "val", "test", "predict"]
Value = TypeVar("Value")

_STAGES_OF: dict[str, list[Stage]] = {
    "fit": ["train", "val"],
    "validate": ["val"],
    "test": ["test"],
    "predict": ["predict"],
}
_STAND_INS = {("test", "val"), ("predict", "val"), ("val", "test")}
"""Pairs of a stage and a split that the user is told of."""


class Split(NamedTuple):
    """The examples that one stage reads."""

    plan: Plan
    gather: Gather | PerRank


@dataclass(kw_only=True, eq=False)
class CorpusDataModule(SharedOptions, PreparingSteps, RemembersArguments, LightningDataModule):
    """A corpus supplies its `variants`, the steps of `PreparingSteps` and `examples`.

    Its options are dataclass fields, each declared with `option`.
    """

    corpus: ClassVar[str]
    """Starts the names of its stores."""
    adds_special_tokens: ClassVar[bool] = True
    """Whether a Hugging Face tokeniser puts its special tokens around each text."""

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        self._cursor = Cursor()
        self._state = ModuleState(self, self._passed_options)
        self._state.follow_options()

    # What a corpus may supply, beside `PreparingSteps`

    @abstractmethod
    def examples(self, store: Store, stage: Stage) -> Split:
        """The plan and the gather function for a split's store."""

    def chosen_variant(self) -> Variant:
        """For a corpus whose files depend on other options too."""
        return self.variants[self.variant]

    def named_splits(self) -> dict[str, Any]:
        """What the user gave for each split."""
        return {"train": self.train, "val": self.val, "test": self.test, "predict": self.predict}

    def named_side_files(self) -> dict[str, Any]:
        """What the user gave for files that belong to no split, by their role."""
        return {}

    def built_in_tokenizers(self) -> Mapping[str, Tokenizer]:
        """For a corpus with a `tokenizer` option: the values that name no Hugging Face tokeniser."""
        return {WORD: WordTokenizer()}

    def splits_for(self, stage: Stage) -> list[str]:
        """The splits that a stage may read, the first choice first."""
        fallbacks = {"test": ["test", "val"], "predict": ["predict", "test", "val"]}
        return fallbacks.get(stage, [stage])

    def serves(self, store: Store, stage: Stage) -> bool:
        return stage == "predict" or not store.meta.get("unlabelled")

    def training_digests(self, store: Store) -> dict[str, str]:
        """What must stay the same for a resume in mid-epoch."""
        return {"the training data's digest": digest_of(store.digests())}

    def report_of(self, split: str, store: Store) -> dict[str, int]:
        return store.meta["report"]

    def statistics(self, batch: Any) -> Statistics:
        """What `describe` says beyond what every corpus has. `batch` is the one to decode."""
        return Statistics()

    def rows_to_predict(self) -> pa.Table | None:
        """For the prediction file: each input row's `example_id` and kept columns. None: the examples."""
        return None

    # What a corpus may use

    def setting(self, name: str) -> Any:
        """An option's plain value, or the variant's own if the option is at its default."""
        return self._state.resolved_options()[name]

    def cached(self, name: str, compute: Callable[[], Value]) -> Value:
        """A value that is kept for as long as the fitted state is."""
        return self._state.cached(name, compute)

    def fixed_plan(self, stage: Stage, examples: int) -> FixedPlan:
        """The usual plan, from the shared options."""
        if stage != "train":
            return FixedPlan(examples, self.eval_batch_size or self.batch_size)
        return FixedPlan(
            examples, self.batch_size, shuffle=self.shuffle, drop_last=self.drop_last, seed=self.seed
        )

    def grouped_plan(self, stage: Stage, lengths: np.ndarray, exact: bool = False) -> Plan:
        """Batches of similar length. `exact` lengths are classes, and near ones are not taken as equal."""
        plan = self.fixed_plan(stage, len(lengths))
        if plan.batch_size == 1 or not len(lengths):
            return plan
        return GroupedPlan(
            lengths,
            plan.batch_size,
            shuffle=plan.shuffle,
            drop_last=plan.drop_last,
            seed=plan.seed,
            exact=exact,
        )

    @property
    def cache(self) -> Path:
        return cache_folder(self.cache_dir)

    @property
    def fitted_state(self) -> Store:
        """What was learnt from the training records. The first use downloads and prepares if need be."""
        return self._state.fitted()

    @property
    def fitted_tokenizer(self) -> Tokenizer:
        """For a corpus with a `tokenizer` option: the one that the fitted state was learnt with."""
        self._state.fitted()
        return self._state.preparation().tokenizer()

    def store(self, split: str) -> Store:
        """One split, encoded."""
        return self._state.store(split)

    def origin_of(self, split: str) -> str:
        """The split whose files hold this one's records: `train` for a hold-out, and otherwise itself."""
        return self._state.preparation().origin(split)

    def raw_sources(self, split: str) -> Iterator[Any]:
        """A split's files or records as the user has them. They are downloaded or generated if need be."""
        with tempfile.TemporaryDirectory() as scratch:
            yield from obtained(self._state.preparation().finder.sources(split), Path(scratch))

    def split_for(self, stage: Stage) -> str:
        """The split that a stage reads."""
        choices = self.splits_for(stage)
        for split in choices:
            if self._state.preparation().has(split) and self.serves(self.store(split), stage):
                if (stage, split) in _STAND_INS:
                    self._state.say_once(self.fallback_message(stage))
                return split
        raise DataError(f"There is no split for {stage} to read. Name its files with {stage}.")

    def fallback_message(self, stage: Stage) -> str:
        lacking = "labelled test file" if stage == "test" else "test file"
        return f"There is no {lacking}, so {stage} scores the validation split."

    # For users

    @property
    def sizes(self) -> dict[str, Any]:
        """What a model needs to build itself."""
        fitted = self.fitted_state
        return fitted.meta["sizes"] | {DIGEST: vocabulary_digest(fitted)}

    @property
    def report(self) -> dict[str, int]:
        """Counts of whatever was left out or is unknown."""
        self.stores_at_hand()
        return self._state.report()

    def vocabulary(self, name: str = "tokens") -> Any:
        """The text of each id of one of the corpus's vocabularies."""
        known = self.fitted_state.group("vocabulary").digests()
        if name not in known:
            raise unknown("vocabulary", name, known)
        return self.fitted_state.strings(f"vocabulary.{name}")

    def encode(self, records: Any) -> Any:
        """One batch of all `records`, in their order, as a file of them would give it to predict on."""
        store = self._encoded(memory.as_records(records))
        return self._whole_batch(store)

    def _encoded(self, source: memory.InMemory) -> Store:
        self._state.fitted()
        return self._state.preparation().encode_in_memory(source)

    def _whole_batch(self, store: Store) -> Any:
        plan, gather = self.examples(store, "predict")
        gather = gather_of_rank(gather, Shard())
        return gather(np.arange(plan.size(world_size=1)), 0)

    def save_fitted(self, path: str | Path) -> None:
        """Write the fitted state and the options that shaped it, for `fitted=`."""
        write_state(self.state_dict(), path)

    def describe(self, plot: str | Path | None = None) -> str:
        """An account of the prepared data. `plot` names a picture to draw its distributions in."""
        loaders = {"train": self._loader("train"), "val": self._loader("val")}
        with suppress(DataError):  # there may be nothing to test on
            loaders["test"] = self._loader("test")
        report = self.report
        batch = text.typical_batch(loaders["train"])
        statistics = self.statistics(batch)
        if plot:
            plots.plot(statistics, plot)
        variant = self.chosen_variant() if self.train is None else Variant()
        stores = [self.fitted_state, *self.open_stores().values()]
        about = text.about(variant, stores)
        return text.describe(type(self).__name__, about, self.sizes, report, loaders, batch, statistics)

    def open_stores(self) -> dict[str, Store]:
        """By split, those that have been prepared or opened so far."""
        preparation = self._state.preparation()
        return {split: preparation.stores[split] for split in preparation.ordered(preparation.stores)}

    def stores_at_hand(self) -> dict[str, Store]:
        """By split, all of them. With a given fitted state, those whose files are there."""
        self._state.prepare(self._state.splits_at_hand())
        return self.open_stores()

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._state.changed_options().items())
        return f"{type(self).__name__}({options})"

    # For Lightning

    @property
    def hparams(self) -> Any:
        """The options as they are now. A checkpoint has the fitted state itself, so `fitted` is empty."""
        hparams = super().hparams
        hparams.update(self._state.plain_options(), fitted=None)
        return hparams

    def prepare_data(self) -> None:
        if self._state.expect_checkpoint(fit_loop.checkpoint_to_restore()):
            trainer = fit_loop.running_trainer()
            self._prepare_for(trainer.state.fn if trainer else None)

    def setup(self, stage: str | None = None) -> None:
        if not self._state.expect_checkpoint(fit_loop.checkpoint_to_restore()):
            return
        self._state.preparation().follow_files()
        splits = self._prepare_for(stage)
        trainer = fit_loop.running_trainer()
        if trainer and trainer.world_size > 1 and dist.is_initialized():
            digests: list[Any] = [None] * dist.get_world_size()
            own = [vocabulary_digest(self.fitted_state), *(self.store(split).digests() for split in splits)]
            dist.all_gather_object(digests, digest_of(own))
            if len(set(digests)) > 1:
                raise DataError(
                    f"The ranks have different files or options. Their data's digests are {digests}."
                )
        if trainer and getattr(trainer, "datamodule", None) is self:
            self._fitted_link().require_fitting(trainer.lightning_module)

    def _prepare_for(self, command: str | None) -> Iterable[str]:
        """With a given fitted state, a command prepares only the splits that it reads."""
        if command is None or self._state.saved is None:
            splits = self._state.splits_at_hand()
            self._state.prepare(splits)
            return splits
        stages = _STAGES_OF[command]
        if "train" in stages:  # in one go, as a hold-out is read with the training rows
            self._state.prepare(["train", *self._state.preparation().held_out])
        return [self.split_for(stage) for stage in stages]

    def train_dataloader(self) -> TrainLoader:
        store = self.store("train")
        plan, gather = self.examples(store, "train")
        identity = select(type(self), self._state.plain_options(), FIXED_IN_MID_EPOCH)
        return TrainLoader(
            plan,
            gather,
            prefetch=self.prefetch,
            identity=identity | self.training_digests(store),
            cursor=self._cursor,
            fitted=self._fitted_link(),
        )

    def val_dataloader(self) -> Any:
        return self._loader("val")

    def test_dataloader(self) -> Loader:
        return self._loader("test")

    def predict_dataloader(self) -> Loader:
        self._state.preparation().follow_files(["predict"])
        return self._loader("predict")

    def _loader(self, stage: Stage, split: str | None = None) -> Loader:
        plan, gather = self.examples(self.store(split or self.split_for(stage)), stage)
        return Loader(plan, gather, prefetch=self.prefetch, fitted=self._fitted_link())

    def _fitted_link(self) -> FittedLink:
        inputs = select(type(self), self.sizes, [Shapes.INPUTS])
        return FittedLink(vocabulary_digest(self.fitted_state), inputs, partial(_checkpoint_entries, self))

    def state_dict(self) -> dict[str, Any]:
        return self._state.packed()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._state.restore(SavedState.of(state_dict, checkpoint={}))


def _checkpoint_entries(data: CorpusDataModule) -> dict[str, Any]:
    return {type(data).__qualname__: data.state_dict(), data.CHECKPOINT_HYPER_PARAMS_KEY: dict(data.hparams)}
