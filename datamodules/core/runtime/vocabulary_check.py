"""A model meets only the ids that it was trained with, and its checkpoints say what those mean."""

import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn

from datamodules.core.errors import DataError, changes
from datamodules.core.runtime.fit_loop import callback_of
from datamodules.core.storage.fitted import is_same_state, is_saved_state, read_checkpoint, states_in

DIGEST = "vocabulary_digest"
"""Its key in `sizes`."""
SPARE_KEY = "datamodules_fitted"
"""Starts the keys of the fitted states in a checkpoint whose loaders came through another DataModule."""

Entries = dict[str, Any]
"""What Lightning would save of a DataModule: its state, and then its options."""


@dataclass(frozen=True)
class FittedLink:
    """What a loader knows of the fitted state that its batches were encoded with."""

    vocabulary_digest: str
    inputs: Mapping[str, Any]
    """Other entries of `sizes` that a model must agree with."""
    checkpoint_entries: Callable[[], Entries]

    def require_fitting(self, model: nn.Module) -> None:
        """A model that keeps no `sizes` cannot be checked."""
        all_sizes = list(_sizes_in(model))
        self.require_digest([sizes[DIGEST] for sizes in all_sizes], "The model")
        own_sizes = [sizes for sizes in all_sizes if sizes[DIGEST] == self.vocabulary_digest]
        differences = [
            changes({name: sizes.get(name, value) for name, value in self.inputs.items()}, self.inputs)
            for sizes in own_sizes
        ]
        if differences and all(differences):
            raise DataError(
                f"The model was made for other inputs, and would misread these: {differences[0]}."
            )

    def require_fitting_checkpoint(self, path: Any) -> None:
        """A loader that was made beforehand cannot take the state of the checkpoint that is restored."""
        try:
            checkpoint = read_checkpoint(path)
        except DataError:  # only Lightning can read it
            return
        self.require_digest([state.vocabulary_digest for state in states_in(checkpoint)], "The checkpoint")

    def require_digest(self, digests: Collection[str], whose: str) -> None:
        if digests and self.vocabulary_digest not in digests:
            raise DataError(
                f"{whose} was made for another vocabulary than this data has, so it would misread the ids. "
                "Pass its checkpoint to the DataModule as fitted=, and build any model from that one's sizes."
            )

    def keep_in_checkpoints(self, trainer: Trainer) -> None:
        """Lightning saves only the DataModule that it was given, and it may have been given just a loader."""
        callback_of(trainer, _KeepFittedStates).keep(self, trainer.lightning_module)


def _sizes_in(model: nn.Module) -> Iterator[Mapping[str, Any]]:
    """Any `sizes` among the hyperparameters or the attributes of the model or its parts."""
    for module in model.modules():
        hyperparameters = getattr(module, "hparams", {})
        values = [hyperparameters, *vars(module).values()]
        if isinstance(hyperparameters, Mapping):
            values += hyperparameters.values()
        for value in values:
            if isinstance(value, Mapping) and isinstance(value.get(DIGEST), str):
                yield value


class _KeepFittedStates(Callback):
    """A checkpoint gets the states that its weights were trained with, whatever the Trainer has run since."""

    def __init__(self) -> None:
        self._model: Callable[[], LightningModule | None] = lambda: None
        self._entries: dict[str, Entries] = {}
        self._has_new_fit_begun = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts afresh."""
        return type(self), ()

    def keep(self, link: FittedLink, model: LightningModule) -> None:
        if self._has_new_fit_begun or self._model() is not model:
            self._entries = {}
        self._has_new_fit_begun = False
        self._model = weakref.ref(model)
        if link.vocabulary_digest not in self._entries:
            self._entries[link.vocabulary_digest] = link.checkpoint_entries()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._has_new_fit_begun = True

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._model() is not pl_module:
            return
        trained_with = [next(iter(entries.values())) for entries in self._entries.values()]
        present = [key for key, value in checkpoint.items() if is_saved_state(value)]
        has_users_module = getattr(trainer, "datamodule", None) is not None and not present
        needs_spare_keys = len(trained_with) > 1 or has_users_module  # whose own entries must stay
        if not needs_spare_keys and any(is_same_state(checkpoint[key], trained_with[0]) for key in present):
            return
        for key in present:
            del checkpoint[key]
        if needs_spare_keys:
            checkpoint.update({f"{SPARE_KEY}_{number}": state for number, state in enumerate(trained_with)})
        else:
            (entries,) = self._entries.values()
            checkpoint.update(entries)
