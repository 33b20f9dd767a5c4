"""Keeps a run's settings in its checkpoints, and makes new optimiser settings count on a resume."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.cli.checkpoints import CONFIG_KEY
from datamodules.core.errors import DataError, changes

_SAVED_SETTINGS = ("preset", "seed_everything", "trainer", "optimizer", "lr_scheduler")
_OPTIMIZERS_KEY = f"{CONFIG_KEY}_optimizers"


class RunSettings(Callback):
    """Lightning restores an optimiser's settings along with its state, which would undo `--model.lr`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = {key: settings[key] for key in _SAVED_SETTINGS if key in settings}
        self.settings["model_class"] = settings["model"]["class_path"]
        # The settings of each parameter group, as the checkpoint's run and this run configured them.
        self._saved_groups: list[dict[str, Any]] = []
        self._current_groups: list[dict[str, Any]] = []

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[CONFIG_KEY] = self.settings
        checkpoint[_OPTIMIZERS_KEY] = self._current_groups

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        saved_settings = checkpoint.get(CONFIG_KEY, self.settings)
        changed = changes(_fixed_choices(saved_settings), _fixed_choices(self.settings))
        if changed:
            raise DataError(f"The checkpoint holds the state of another optimiser or schedule: {changed}.")
        self._saved_groups = checkpoint.get(_OPTIMIZERS_KEY) or _groups_from_optimizer_states(checkpoint)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The optimisers are still as this run configured them."""
        self._current_groups = [_as_configured(group) for group in _param_groups(trainer)]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning has now restored the optimisers, so put back the settings that this run changed."""
        # With no checkpoint there are no saved groups, and so nothing to do.
        groups = zip(_param_groups(trainer), self._saved_groups, self._current_groups, strict=False)
        for group, saved, current in groups:
            changed = changes(saved, current)
            if changed and trainer.lr_scheduler_configs:
                raise DataError(f"The checkpoint's learning-rate schedule cannot go on when {changed}.")
            for key, value in current.items():
                if value != saved.get(key):
                    group[key] = value


def _fixed_choices(settings: dict[str, Any]) -> dict[str, Any]:
    """What a resumed run cannot change: the optimiser's class, and the schedule."""
    optimizer = settings.get("optimizer") or {}
    return {"optimizer": optimizer.get("class_path"), "lr_scheduler": settings.get("lr_scheduler")}


def _param_groups(trainer: Trainer) -> list[dict[str, Any]]:
    return [group for optimizer in trainer.optimizers for group in optimizer.param_groups]


def _groups_from_optimizer_states(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """Each parameter group's settings, for a checkpoint that was saved without this callback."""
    states = checkpoint.get("optimizer_states", [])
    return [_as_configured(group) for state in states for group in state["param_groups"]]


def _as_configured(group: dict[str, Any]) -> dict[str, Any]:
    """A parameter group's settings, with the learning rate from before any schedule changed it."""
    settings = {key: value for key, value in group.items() if key not in ("params", "initial_lr")}
    settings["lr"] = group.get("initial_lr", group.get("lr"))
    return settings
