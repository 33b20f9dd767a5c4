"""Keeps weights from meeting ids that they were not trained with.

A model knows its vocabulary by `sizes["vocabulary_digest"]`. Its state dict carries that digest in
`_metadata`, where torch keeps each module's version, so the keys are only those of the weights.
"""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule

from datamodules import DataError
from datamodules.core.runtime.vocabulary_check import DIGEST
from datamodules.core.storage.fitted import states_in


def record_in_state_dict(
    model: LightningModule, state_dict: Any, prefix: str, metadata: dict[str, Any]
) -> None:
    """A hook that runs after `state_dict`."""
    digest = _digest_in(model.hparams)
    if digest is not None:
        metadata[DIGEST] = digest


def check_state_dict(
    model: LightningModule, state_dict: Any, prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    """A hook that runs before `load_state_dict` changes any weight."""
    _require_same(trained_with=metadata.get(DIGEST), built_for=_digest_in(model.hparams))


def check_checkpoint(model: LightningModule, checkpoint: Mapping[str, Any]) -> None:
    """Refuse a checkpoint of another vocabulary. A model with no digest takes the checkpoint's."""
    trained_with = _digest_of_checkpoint(checkpoint)
    built_for = _digest_in(model.hparams)
    _require_same(trained_with=trained_with, built_for=built_for)
    if built_for is None and trained_with is not None and "sizes" in model.hparams:
        model.hparams["sizes"] = {**model.hparams["sizes"], DIGEST: trained_with}


def _digest_in(hyperparameters: Mapping[str, Any]) -> str | None:
    return hyperparameters.get("sizes", {}).get(DIGEST)


def _digest_of_checkpoint(checkpoint: Mapping[str, Any]) -> str | None:
    """The hyperparameters come last, as `load_from_checkpoint(path, sizes=...)` overwrites them."""
    metadata = getattr(checkpoint.get("state_dict"), "_metadata", {})
    digest = metadata.get("", {}).get(DIGEST)
    if digest:
        return digest
    states = states_in(checkpoint)
    if len(states) == 1:
        return states[0].vocabulary_digest
    return _digest_in(checkpoint.get("hyper_parameters", {}))


def _require_same(trained_with: str | None, built_for: str | None) -> None:
    if trained_with is None or built_for is None or trained_with == built_for:
        return
    raise DataError(
        f"These weights were trained with another vocabulary: its digest is {trained_with}, and that of the "
        f"model's sizes is {built_for}. Build the DataModule with fitted=CHECKPOINT (--data.fitted), so "
        "that it gives the ids that the weights know."
    )
