"""What a DataModule has at a given moment: its options, a saved state if it was given one, and its stores."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from datamodules.core import migration
from datamodules.core.console import say
from datamodules.core.errors import DataError, without_credentials
from datamodules.core.options import IN_FITTED_STATE, IN_KEYS, Shapes, select
from datamodules.core.prepare.preparation import TRAINED_ON, Preparation
from datamodules.core.settings import Settings
from datamodules.core.sources.finder import Finder
from datamodules.core.storage.fitted import SavedState, pack, read_checkpoint, states_in
from datamodules.core.storage.store import Store, digest_of
from datamodules.core.text.choice import TokenizerChoice

Value = TypeVar("Value")

_SHAPING_STORES = {*IN_KEYS, Shapes.FILES}
_LONGEST_MESSAGE = 300


class ModuleState:
    """Every use first looks at the options, so one that is set after construction takes effect."""

    def __init__(self, module: Any, passed_options: frozenset[str]) -> None:
        self.module = module
        self.settings = Settings(module, passed_options)
        self.saved: SavedState | None = None
        self._resolved: dict[str, Any] = {}
        self._forget()

    def _forget(self) -> None:
        self._preparation: Preparation | None = None
        self._cached: dict[str, Any] = {}
        self._said: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Another process opens the stores again."""
        return vars(self) | {"_preparation": None, "_cached": {}}

    # Options

    def follow_options(self) -> None:
        changed = self.settings.changed()
        if not changed:
            return
        self.settings.tidy(changed)
        shapes = {self.settings.declared[name].shapes for name in changed - {"predict"}}
        if "fitted" in changed:
            self.saved = self._read(self.module.fitted) if self.module.fitted else None
        elif Shapes.FITTED in shapes and not self.module.fitted:
            self.saved = None  # it came from an earlier run's checkpoint, and the user now wants another
        if self.saved:
            self.settings.take_over(self.saved.options)
        self._accept_options()
        if shapes & _SHAPING_STORES:
            self._forget()
        elif self._preparation:
            self._preparation.scheduler = self._resolved.get("scheduler")
            if "predict" in changed:
                self._preparation.rename("predict", self.module.predict)

    def _accept_options(self) -> None:
        self._resolved = self.settings.resolved(self.settings.plain_values())
        self.module.check_options()
        self.settings.accept()

    def plain_options(self) -> dict[str, Any]:
        self.follow_options()
        return self.settings.plain_values()

    def resolved_options(self) -> dict[str, Any]:
        """Those that were last accepted. The corpus's steps ask for them, also from other threads."""
        return self._resolved

    def changed_options(self) -> dict[str, Any]:
        values = self.plain_options()
        return {name: value for name, value in values.items() if not self.settings.has_default(name)}

    # Saved states

    def _read(self, path: Any) -> SavedState:
        saved = self._own_state_in(read_checkpoint(path))
        if saved is None:
            raise DataError(f"{without_credentials(str(path))} holds no fitted state of a DataModule.")
        self._require_same_corpus(saved)
        return saved

    def _own_state_in(self, checkpoint: dict[str, Any]) -> SavedState | None:
        """A model may have been trained on several of our DataModules at once."""
        states = states_in(checkpoint)
        own = [state for state in states if state.corpus == self.module.corpus] or states
        if len(own) > 1:
            own = [state for state in own if state.files_chosen == self._files_chosen()]
        if states and len(own) != 1:
            raise DataError(
                "The checkpoint holds the fitted states of several DataModules, and this one's files are of "
                "none of them. Give it the root and train that it had in training."
            )
        return own[0] if own else None

    def _files_chosen(self) -> str:
        options = self.settings.plain_values()
        return digest_of([options["variant"], options["root"], options["train"]])

    def _require_same_corpus(self, saved: SavedState) -> None:
        if saved.corpus not in (None, self.module.corpus):
            name = saved.class_path.rpartition(".")[2]
            raise DataError(f"The checkpoint was trained with a {name}, not a {type(self.module).__name__}.")

    def expect_checkpoint(self, path: Any) -> bool:
        """Take the state from the checkpoint that a Trainer will restore, before anything is prepared.

        False if only Lightning can read it. Preparing must then wait for `restore`.
        """
        if path is None:
            return True
        try:
            checkpoint = read_checkpoint(path)
        except DataError:
            return False
        saved = self._own_state_in(checkpoint)
        if saved:
            self.restore(saved)
        return True

    def restore(self, saved: SavedState) -> None:
        self.follow_options()
        self._require_same_corpus(saved)
        if self.module.fitted and self.saved and self.saved.vocabulary_digest != saved.vocabulary_digest:
            raise DataError(
                "The checkpoint was trained with another vocabulary than that of fitted. Give only one."
            )
        if not (self.saved and _is_same(saved, self.saved)):
            self._take(saved)
        self.settings.require_same_inputs(saved.options)

    def _take(self, saved: SavedState) -> None:
        before = self.settings.plain_values()
        self.settings.take_over(saved.options)
        self._accept_options()
        learnt = self._preparation.fitted if self._preparation else None
        is_own_state = learnt and saved.fitted and learnt.digest == saved.fitted.digest
        if not is_own_state or before != self.settings.plain_values():
            self._forget()
        self.saved = saved

    def packed(self) -> dict[str, Any]:
        """For a checkpoint."""
        self.fitted()
        arrays = self.cached("packed", lambda: pack(migration.with_tokenizer_files(self.preparation())))
        owner = type(self.module)
        return arrays | {
            "class_path": f"{owner.__module__}.{owner.__qualname__}",
            "corpus": self.module.corpus,
            "files_chosen": self._files_chosen(),
            "options": select(owner, self._resolved, IN_FITTED_STATE),
        }

    # Stores

    def preparation(self) -> Preparation:
        self.follow_options()
        if self._preparation is None:
            preparation = self._new_preparation()
            if self.saved:
                migration.use_saved_state(preparation, self.saved, self.module.corpus, self._resolved)
                self._require_same_tokenizer(preparation, self.saved)
            elif not preparation.find_fitted():
                migration.reuse_store(preparation, self.module.corpus, self._resolved)
            self._preparation = preparation
        return self._preparation

    def _new_preparation(self) -> Preparation:
        module = self.module
        options = select(type(module), self._resolved, IN_KEYS)
        tokenizer = None
        if "tokenizer" in options:
            name = options.pop("tokenizer")  # it counts by its files, and not by where they are
            value = name if module.tokenizer is None else module.tokenizer
            tokenizer = TokenizerChoice(value, module.built_in_tokenizers(), module.adds_special_tokens)
        choosing_files = select(type(module), self._resolved, [Shapes.FILES])
        finder = Finder(
            variants={**module.variants, module.variant: module.chosen_variant()},
            variant_name=module.variant,
            root=module.root,
            named=module.named_splits() | module.named_side_files(),
            encoding=module.encoding,
            cache=module.cache,
            choices={
                name: value
                for name, value in choosing_files.items()
                if not self.settings.declared[name].paths and name != "cache_dir"
            },
        )
        finder.has_given_state = self.saved is not None
        if self.saved and self.saved.fitted and "variant" not in self.settings.set_by_user:
            finder.uses_published = self.saved.fitted.meta.get(TRAINED_ON, {}).get("published", True)
        name = module.corpus if module.variant == module.corpus else f"{module.corpus}-{module.variant}"
        scheduler = self._resolved.get("scheduler")
        return Preparation(module, name, finder, module.named_side_files(), options, tokenizer, scheduler)

    def _require_same_tokenizer(self, preparation: Preparation, saved: SavedState) -> None:
        """Another name is fine, as for a folder that has moved, if it gives the same tokens."""
        choice = preparation.tokenizer_choice
        before = self.settings.resolved(saved.options).get("tokenizer")
        if choice is None or before in (None, self._resolved["tokenizer"]):
            return
        assert preparation.fitted
        vocabulary = choice.load().fixed_vocabulary
        symbols = preparation.fitted.group("vocabulary")
        if not (
            vocabulary and "tokens" in symbols and vocabulary.symbols.equals(symbols.string_array("tokens"))
        ):
            raise DataError(
                f"The checkpoint was trained with the tokenizer {before!r}, and "
                f"{self._resolved['tokenizer']!r} has another vocabulary. Leave it out, or train a new model."
            )

    def cached(self, name: str, compute: Callable[[], Value]) -> Value:
        self.follow_options()
        if name not in self._cached:
            self._cached[name] = compute()
        return self._cached[name]

    def fitted(self) -> Store:
        preparation = self.preparation()
        if preparation.fitted is None:
            self.prepare(preparation.splits)
        assert preparation.fitted
        return preparation.fitted

    def store(self, split: str) -> Store:
        preparation = self.preparation()
        if split not in preparation.stores:
            others = [] if self.saved else preparation.splits
            self.prepare(dict.fromkeys([*others, split]))
        return preparation.stores[split]

    def prepare(self, splits: Iterable[str]) -> None:
        """Open or build these stores, and print what is new in the report."""
        self.preparation().prepare(splits)
        for what, count in self.report().items():
            shortened = what if len(what) <= _LONGEST_MESSAGE else f"{what[:_LONGEST_MESSAGE]}..."
            self.say_once(f"{count:>11,} {shortened}")

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)

    def splits_at_hand(self) -> list[str]:
        """All splits. With a saved state, the training files may be gone. Nothing is fetched unasked."""
        preparation = self.preparation()
        named = [split for split in preparation.named_splits if split != "train"]
        if self.saved is None:
            return preparation.splits
        has_own_training = self.module.root is not None or "train" in preparation.named_splits
        if has_own_training or not named:
            with suppress(DataError):
                return preparation.splits
        at_hand = []
        for split in named:
            with suppress(DataError):
                if preparation.finder.sources(split):
                    at_hand.append(split)
        return at_hand or named

    def report(self) -> dict[str, int]:
        """Of the stores that are open."""
        preparation = self.preparation()
        reports = [preparation.fitted.meta["report"]] if preparation.fitted else []
        for split in preparation.ordered(preparation.stores):
            reports.append(self.module.report_of(split, preparation.stores[split]))
            reports.append({f"{split} rows that are also in training": preparation.count_shared(split)})
        finder = preparation.finder
        reports.append({"held-out files left out of training": finder.held_out_among_training})
        reports += [{f"{what}: {', '.join(names)}": len(names)} for what, names in finder.remarks().items()]
        total: dict[str, int] = {}
        for report in reports:
            for what, count in report.items():
                if count:
                    total[what] = total.get(what, 0) + count
        return total


def _is_same(new: SavedState, old: SavedState) -> bool:
    """Lightning passes a state of format 1 without the rest of its checkpoint, which was read before."""
    if new.fitted is None:
        return old.fitted is None and new.vocabularies == old.vocabularies and not new.options
    return old.fitted is not None and new.fitted.digest == old.fitted.digest and new.options == old.options
