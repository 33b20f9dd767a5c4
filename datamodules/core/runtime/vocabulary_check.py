"""A model meets only the ids that it was trained with, and its checkpoints say what those mean."""

import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn

from datamodules.core.errors import DataError
from datamodules.core.storage.fitted import is_same_state, is_saved_state, read_checkpoint, state_in

DIGEST = "vocabulary_digest"
"""Its key in `sizes`."""
SPARE_KEY = "datamodules_fitted"
"""Where a checkpoint keeps the fitted state if our loaders came through another DataModule."""


@dataclass(frozen=True)
class FittedLink:
    """What a loader knows of the fitted state that its batches were encoded with."""

    vocabulary_digest: str
    checkpoint_entries: Callable[[], dict[str, Any]]
    """What Lightning would save of the DataModule."""

    def require_fitting(self, model: nn.Module) -> None:
        """A model that keeps no `sizes` cannot be checked."""
        self.require_digest(set(_digests_in(model)), "The model")

    def require_fitting_checkpoint(self, path: Any) -> None:
        """A loader that was made beforehand cannot take the state of the checkpoint that a Trainer restores."""
        try:
            saved = state_in(read_checkpoint(path))
        except DataError:  # only Lightning can read it
            return
        if saved:
            self.require_digest([saved.vocabulary_digest], "The checkpoint")

    def require_digest(self, digests: Collection[str], whose: str) -> None:
        if digests and self.vocabulary_digest not in digests:
            raise DataError(
                f"{whose} was made for another vocabulary than this data has, so it would misread the ids. "
                "Pass its checkpoint to the DataModule as fitted=, and build any model from that one's sizes."
            )

    def keep_in_checkpoints(self, trainer: Trainer) -> None:
        """Lightning saves only the DataModule that it was given, and it may have been given just a loader."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        keeper = next((callback for callback in callbacks if isinstance(callback, _KeepFittedState)), None)
        if keeper is None:
            keeper = _KeepFittedState()
            callbacks.append(keeper)
        if keeper.link is not self or keeper.model() is not trainer.lightning_module:
            keeper.keep(self, trainer.lightning_module)


def _digests_in(model: nn.Module) -> Iterator[str]:
    """Of any `sizes` among the hyperparameters or the attributes of the model or its parts."""
    for module in model.modules():
        hyperparameters = getattr(module, "hparams", {})
        values = [hyperparameters, *vars(module).values()]
        if isinstance(hyperparameters, Mapping):
            values += hyperparameters.values()
        for value in values:
            if isinstance(value, Mapping) and isinstance(value.get(DIGEST), str):
                yield value[DIGEST]


class _KeepFittedState(Callback):
    """A checkpoint gets the state that its weights were trained with, whatever the Trainer has run since."""

    def __init__(self) -> None:
        self.link: FittedLink | None = None
        self.model: Callable[[], LightningModule | None] = lambda: None
        self.entries: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts afresh."""
        return type(self), ()

    def keep(self, link: FittedLink, model: LightningModule) -> None:
        self.link = link
        self.model = weakref.ref(model)
        self.entries = link.checkpoint_entries()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self.model() is not pl_module:
            return
        trained_with = next(iter(self.entries.values()))
        present = [key for key, value in checkpoint.items() if is_saved_state(value)]
        if any(is_same_state(checkpoint[key], trained_with) for key in present):
            return
        if present or getattr(trainer, "datamodule", None) is None:
            for key in present:
                del checkpoint[key]
            checkpoint.update(self.entries)
        else:  # the user's own DataModule keeps its place, and its options
            checkpoint[SPARE_KEY] = trained_with
