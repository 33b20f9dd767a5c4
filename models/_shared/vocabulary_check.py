"""Keeps weights from meeting ids that they were not trained with.

A model knows its vocabulary by `sizes["vocabulary_digest"]`. Its state dict carries that digest in
`_metadata`, where torch keeps each module's version, so the keys are only those of the weights.
"""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule

from datamodules import DataError
from datamodules.core.storage.store import digest_of

_DIGEST = "vocabulary_digest"


def record_in_state_dict(
    model: LightningModule, state_dict: Any, prefix: str, metadata: dict[str, Any]
) -> None:
    """A hook that runs after `state_dict`."""
    digest = _digest_in(model.hparams)
    if digest is not None:
        metadata[_DIGEST] = digest


def check_state_dict(
    model: LightningModule, state_dict: Any, prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    """A hook that runs before `load_state_dict` changes any weight."""
    _require_same(trained_with=metadata.get(_DIGEST), built_for=_digest_in(model.hparams))


def check_checkpoint(model: LightningModule, checkpoint: Mapping[str, Any]) -> None:
    """Refuse a checkpoint of another vocabulary. A model with no digest takes the checkpoint's."""
    trained_with = _digest_of_checkpoint(checkpoint)
    built_for = _digest_in(model.hparams)
    _require_same(trained_with=trained_with, built_for=built_for)
    if built_for is None and trained_with is not None and "sizes" in model.hparams:
        model.hparams["sizes"] = {**model.hparams["sizes"], _DIGEST: trained_with}


def _digest_in(hyperparameters: Mapping[str, Any]) -> str | None:
    """None also for a number, which is what Lightning's parser makes of a digest such as `123e45`."""
    digest = hyperparameters.get("sizes", {}).get(_DIGEST)
    return digest if isinstance(digest, str) else None


def _digest_of_checkpoint(checkpoint: Mapping[str, Any]) -> str | None:
    """The hyperparameters come last, as `load_from_checkpoint(path, sizes=...)` overwrites them."""
    metadata = getattr(checkpoint.get("state_dict"), "_metadata", {})
    if digest := metadata.get("", {}).get(_DIGEST):
        return digest
    for state in checkpoint.values():  # the DataModule's state is under its class's name
        if isinstance(state, dict) and "vocabularies" in state:
            return digest_of(state["vocabularies"])
    return _digest_in(checkpoint.get("hyper_parameters", {}))


def _require_same(trained_with: str | None, built_for: str | None) -> None:
    if trained_with is None or built_for is None or trained_with == built_for:
        return
    raise DataError(
        f"These weights were trained with another vocabulary: its digest is {trained_with}, and that of the "
        f"model's sizes is {built_for}. Build the DataModule with fitted=CHECKPOINT (--data.fitted), so "
        "that it gives the ids that the weights know."
    )
