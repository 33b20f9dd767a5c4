"""A model meets only the ids that it was trained with, and its checkpoints say what those mean."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn

from datamodules.core.errors import DataError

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
        keeper.link = self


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
    link: FittedLink

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        entries = self.link.checkpoint_entries()
        if getattr(trainer, "datamodule", None) is None:
            checkpoint.update(entries)
            return
        # The user's own DataModule keeps its place, and its options.
        name, state = next(iter(entries.items()))
        if name not in checkpoint:
            checkpoint[SPARE_KEY] = state
