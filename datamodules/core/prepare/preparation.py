"""Fit, then encode: finds the fitted state and each split's store by their keys, and builds those missing."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.formats.transforms import Transformed
from datamodules.core.prepare.build import Build, sparing_old_objects
from datamodules.core.prepare.jobs import workers
from datamodules.core.prepare.parts import Scratch
from datamodules.core.prepare.steps import PreparingSteps, Step
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.finder import Finder
from datamodules.core.sources.published import Pending, obtained
from datamodules.core.storage.cache import build_store, exclusive, find_store, remember, scratch_folder
from datamodules.core.storage.store import Store, StoreWriter, digest_of
from datamodules.core.text.choice import TokenizerChoice, save_tokenizer
from datamodules.core.text.tokenizers import Tokenizer

SPLITS = ("train", "val", "test", "predict")
FITTED = "fitted"
TRAINED_ON = "trained_on"
"""In the fitted state's `meta`: which files it is from, and which splits were held out of them."""


class Preparation:
    """The fitted state is keyed by the training files, and a split's store by that state and its own files.

    `options` has the values that shape either. `side_roles` are those of the finder's that are no splits.
    """

    def __init__(
        self,
        steps: PreparingSteps,
        name: str,
        finder: Finder,
        side_roles: Iterable[str],
        options: Mapping[str, Any],
        tokenizer_choice: TokenizerChoice | None,
        scheduler: str | None,
    ) -> None:
        self.steps = steps
        self.name = name
        self.finder = finder
        self.cache = finder.cache
        self.side_roles = {*side_roles, *finder.variant.side_files}
        self.options = options
        self.tokenizer_choice = tokenizer_choice
        self.scheduler = scheduler
        self.fitted: Store | None = None
        """Set it to use a given state. Otherwise it is learnt when it is first needed."""
        self.stores: dict[str, Store] = {}
        """Those that are open."""
        self.migrated: Callable[[str], Store | None] | None = None
        """Gives a split from a store of an earlier format, if that has it."""
        self._keys: dict[str, Any] = {}
        self._stamps: dict[str, list[Any]] = {}
        self._transformed: dict[str, list[Any]] = {}

    # Which splits there are

    @cached_property
    def held_out(self) -> list[str]:
        """The splits that are taken from the training files."""
        roles = {*self.finder.all_sources, *self.finder.named} - {"predict", *self.side_roles}
        return self.steps.held_out_splits({role: self.finder.sources_at_hand(role) for role in roles})

    @property
    def named_splits(self) -> list[str]:
        return [role for role in self.finder.named if role not in self.side_roles]

    @property
    def splits(self) -> list[str]:
        """A published file to predict on is not among them, so that only predicting fetches it."""
        found = [role for role in self.finder.all_sources if role not in {"predict", *self.side_roles}]
        return self.ordered(dict.fromkeys(["train", *self.held_out, *found, *self.named_splits]))

    @staticmethod
    def ordered(splits: Iterable[str]) -> list[str]:
        return sorted(splits, key=lambda split: SPLITS.index(split) if split in SPLITS else 1)

    def has(self, split: str) -> bool:
        """A split that the user named needs no look at the training files."""
        if split in self.named_splits or split in self.splits:
            return True
        return split == "predict" and split in self.finder.all_sources

    def origin(self, split: str) -> str:
        """The split whose files hold this one's records."""
        is_from_training = split not in self.named_splits and split in self.held_out
        return "train" if is_from_training else split

    def rename(self, split: str, data: Any) -> None:
        """Follow an option that has changed, and that does not bear on training."""
        self.finder.rename(split, data)
        for known in (self.stores, self._keys, self._transformed):
            known.pop(split, None)

    def follow_files(self, roles: Iterable[str] | None = None) -> None:
        """Let go of the stores whose files have changed since they were opened. The fitted state stays."""
        roles = [role for role in self._stamps if roles is None or role in roles]
        for role in roles:
            self.finder.look_again(role)
        for role in roles:
            with suppress(DataError):  # a store outlives its files
                is_in_memory = role == "predict" and None in self._stamps[role]
                if is_in_memory or self._stamps_now(role) != self._stamps[role]:
                    self._forget_files(role)

    def _forget_files(self, role: str) -> None:
        self._keys.pop(role, None)
        self._transformed.pop(role, None)
        self.stores = {split: store for split, store in self.stores.items() if role not in self.inputs(split)}
        if role == "train":
            vars(self).pop("held_out", None)

    # Keys

    def inputs(self, split: str) -> list[str]:
        """The roles whose files a split's store, or the fitted state, depends on."""
        if split == FITTED:
            return [*self.inputs("train"), *self.steps.fitting_inputs()]
        origin = "train" if split == "train" else self.origin(split)
        return [origin, *self.steps.other_inputs(origin)]

    def _key(self, split: str) -> dict[str, Any]:
        origin = "train" if split == FITTED else self.origin(split)
        key = {
            "corpus": type(self.steps).__qualname__,
            "reader": self.steps.reader_version,
            "options": self.options,
            "files": {role: self._files_key(role) for role in self.inputs(split)},
            "held_out": self.held_out if origin == "train" else [],
        }
        if split != FITTED:
            assert self.fitted
            return key | {"fitted": self.fitted.digest}
        return key | {"tokenizer": self.tokenizer_choice and self.tokenizer_choice.key(self.cache)}

    def _files_key(self, role: str) -> list[Any]:
        """Their content, names and grouping into folders count. Their place does not."""
        if role not in self._keys:
            self._stamps[role] = self._stamps_now(role)
            transform = self.steps.transform_for(role)
            keyed_by_output = transform is not None and transform.version is None
            sources = self._run_transform(role) if keyed_by_output else self.finder.sources(role)
            folders: dict[str, int] = {}
            self._keys[role] = [
                [
                    getattr(source, "member", None) or source.name,
                    source.digest(self.cache),
                    folders.setdefault(source.folder, len(folders)),
                ]
                for source in sources
            ]
        return self._keys[role]

    def _stamps_now(self, role: str) -> list[Any]:
        return [source.stamp() for source in self.finder.sources(role)]

    def _require_unchanged(self, split: str) -> None:
        """A store must hold what its key says."""
        for role in self.inputs(split):
            stamps = zip(self.finder.sources(role), self._stamps[role], self._stamps_now(role), strict=True)
            for source, before, now in stamps:
                if before != now:
                    self._forget_files(role)
                    raise DataError(f"{source} changed while it was being read. Run again.")

    def _run_transform(self, role: str) -> list[Any]:
        with tempfile.TemporaryDirectory() as folder:
            sources = self.sources(role, Path(folder))
            for source in sources:
                source.run()
        return sources

    def sources(self, role: str, scratch: Path) -> list[Any]:
        """Ready to read: downloaded or generated if need be, and behind the user's transform."""
        transform = self.steps.transform_for(role)
        if transform is None:
            return obtained(self.finder.sources(role), scratch)
        if role not in self._transformed:
            sources = obtained(self.finder.sources(role), scratch)
            self._transformed[role] = [Transformed(source, transform) for source in sources]
        return self._transformed[role]

    # Finding and building

    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        if self.tokenizer_choice is None:
            raise TypeError(f"{type(self.steps).__name__} has no option named tokenizer.")
        return self.tokenizer_choice.load(self.fitted)

    def find_fitted(self) -> Store | None:
        self.fitted = self.fitted or find_store(self.cache, f"{self.name}-{FITTED}", self._key(FITTED))
        return self.fitted

    def _find(self, split: str) -> Store | None:
        if split not in self.stores and self.find_fitted():
            store = self.migrated(split) if self.migrated else None
            store = store or find_store(self.cache, f"{self.name}-{split}", self._key(split))
            if store:
                self.stores[split] = store
        return self.stores.get(split)

    def prepare(self, splits: Iterable[str]) -> None:
        """Open the stores of `splits`. Missing ones are built in one go, so no file is read twice."""
        missing = [split for split in splits if not self._find(split)]
        if missing:
            self._build(missing)
        self._transformed.clear()

    def _build(self, splits: list[str]) -> None:
        reads_training = self.fitted is None or any(self.origin(split) == "train" for split in splits)
        # Builds of one name share a scratch folder, so finished parts outlive a mended input file.
        scratch = scratch_folder(self.cache, self.name if reads_training else f"{self.name}-held-out")
        with exclusive(scratch):
            splits = [split for split in splits if not self._find(split)]
            if not splits:
                return
            say(f"Preparing {self.name} ({', '.join(splits)}) in {self.cache / 'stores'}")
            scratch.mkdir(exist_ok=True)
            with workers(self.scheduler, scratch) as pool, sparing_old_objects():
                new_step = partial(
                    Step,
                    load_tokenizer=self.tokenizer,
                    scratch=Scratch(scratch).below(self.steps.reader_version),
                    workers=pool,
                    shared={},
                    files=partial(self.sources, scratch=scratch),
                )
                self._run(Build(self.steps, new_step, lambda: self.held_out), splits)
            shutil.rmtree(scratch, ignore_errors=True)

    def _run(self, build: Build, splits: list[str]) -> None:
        with build.reading_ahead(self._to_read_ahead(splits)):
            if self.fitted is None:
                self.fitted = self._build_store(FITTED, partial(self._fit, build))
            for split in splits:
                if not self._find(split):
                    self._require_unseen(split)
                    self.stores[split] = self._build_store(split, partial(self._encode, build, split))

    def _to_read_ahead(self, splits: list[str]) -> list[str]:
        """Only files that are at hand. Their keys are taken first, so that any later edit is noticed."""
        if self.fitted or not self.steps.reads_splits_at_once:
            return []
        own = [split for split in splits if self.origin(split) != "train"]
        for split in own:
            self._files_key(split)
        return [split for split in own if not isinstance(self.finder.sources(split)[0], Pending)]

    def _fit(self, build: Build, writer: StoreWriter) -> None:
        build.fit(writer)
        writer.meta[TRAINED_ON] = self._trained_on()
        if self.tokenizer_choice:
            save_tokenizer(writer, self.tokenizer())

    def _encode(self, build: Build, split: str, writer: StoreWriter) -> None:
        assert self.fitted
        records = build.share_of_training(split) if self.origin(split) == "train" else build.read(split)
        build.encode(split, records, self.fitted, writer)

    def _build_store(self, split: str, write: Callable[[StoreWriter], None]) -> Store:
        def write_and_check(writer: StoreWriter) -> None:
            write(writer)
            self._require_unchanged(split)

        return build_store(self.cache, f"{self.name}-{split}", self._key(split), write_and_check)

    def _trained_on(self) -> dict[str, Any]:
        """Each training file is known by its content, and by its place in case that it grows."""
        sources = self.finder.sources("train")
        places = [digest_of(str(source)) for source in sources if isinstance(source, RawFile)]
        return {
            "files": [digest for _, digest, _ in self._files_key("train")] + places,
            "held_out": self.held_out,
            "published": isinstance(sources[0], Pending) and not self.finder.root,
        }

    def _require_unseen(self, split: str) -> None:
        """A hold-out that the model was not trained with would score it on its training rows."""
        before = self.fitted.meta.get(TRAINED_ON) if self.fitted else None
        if not before or self.origin(split) == split or before["held_out"]:
            return
        if not set(before["files"]).isdisjoint(self._trained_on()["files"]):
            raise DataError(
                "The fitted state is from all rows of these training files, so none can be held out now. "
                "Name the validation files that it was trained with (val), or test files (test)."
            )

    def encode_in_memory(self, source: Any) -> Store:
        """The store that a file of these records would give to predict on."""
        assert self.fitted
        transform = self.steps.transform_for("predict")
        step = Step(split="predict", load_tokenizer=self.tokenizer)
        records = self.steps.read_split([Transformed(source, transform) if transform else source], step)
        writer = StoreWriter()
        self.steps.encode_split(records, self.fitted, writer, step)
        return writer.in_memory()

    def count_shared(self, split: str) -> int:
        """The rows of a held-out split that are also in training."""
        training = self.stores.get("train")
        if training is None or split in ("train", "predict"):
            return 0
        if self.origin(split) == "train" and not self.steps.hold_out_may_overlap:
            return 0
        held_out = self.stores[split]
        question = ["shared rows", self.steps.reader_version, training.digest, held_out.digest]
        return int(remember(self.cache, question, lambda: str(self.steps.count_shared(training, held_out))))
