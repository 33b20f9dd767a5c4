"""The configs that restore a checkpoint's data, model and run."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from datamodules.cli import presets
from datamodules.core.errors import DataError
from datamodules.core.runtime.vocabulary_check import SPARE_KEY
from datamodules.core.storage.fitted import is_saved_state, read_checkpoint

CONFIG_KEY = "datamodules_cli"
"""Where a checkpoint keeps the settings of the command that wrote it."""
SPLIT_OPTIONS = ("train", "val", "test", "predict")

Config = dict[str, Any]


class Restored(NamedTuple):
    preset: str | None
    config: Config
    has_fitted_state: bool


def from_checkpoint(command: str, path: str, preset: str | None, given: Collection[str]) -> Restored:
    """`given` has the options for files that the command line sets."""
    checkpoint = read_checkpoint(path)
    run = dict(checkpoint.get(CONFIG_KEY, {}))
    saved_preset = run.pop("preset", None)
    if preset and saved_preset and preset != saved_preset:
        raise DataError(f"{path} was trained with --data {saved_preset}, not {preset}.")
    data_class = _state_in(checkpoint).get("class_path")

    data_options = dict(checkpoint.get("datamodule_hyper_parameters") or {})
    if data_class:
        data_options = _usable_here(data_options, command, given)
    config = {
        "data": _section(data_options, data_class),
        "model": _section(checkpoint.get("hyper_parameters") or {}, run.pop("model_class", None)),
    }
    if command == "fit":
        config |= run
    elif "trainer" in run:
        config["trainer"] = {"precision": run["trainer"]["precision"]}
    config = {key: value for key, value in config.items() if value}
    return Restored(preset or saved_preset or _preset_for(data_class), config, data_class is not None)


def from_fitted(path: str, preset: str | None) -> Restored:
    """For `--data.fitted`: only the options that shaped the state, and none of the files."""
    checkpoint = read_checkpoint(path)
    state = _state_in(checkpoint) or checkpoint.get(f"{SPARE_KEY}_0", {})
    options = state.get("options", {})
    config = {"data": {"init_args": options}} if options else {}
    saved_preset = checkpoint.get(CONFIG_KEY, {}).get("preset")
    return Restored(preset or saved_preset or _preset_for(state.get("class_path")), config, bool(state))


def _state_in(checkpoint: Config) -> Config:
    """That of the run's own DataModule, if it was one of ours."""
    return next(
        (
            state
            for key, state in checkpoint.items()
            if not key.startswith(SPARE_KEY) and is_saved_state(state)
        ),
        {},
    )


def _usable_here(options: Config, command: str, given: Collection[str]) -> Config:
    """A checkpoint may have come from another machine."""
    dropped = {"fitted"}
    if command != "fit":
        dropped.add("scheduler")
    if options.get("cache_dir") and not _can_be_used(Path(options["cache_dir"]).expanduser().absolute()):
        dropped.add("cache_dir")
    if "test" in given or "val" in given:
        dropped.add("predict")
    if "root" in given and not options.get("root"):  # they are absolute paths, which would win over it
        dropped.update(SPLIT_OPTIONS)
    return {name: value for name, value in options.items() if name not in dropped}


def _can_be_used(cache: Path) -> bool:
    nearest = next(folder for folder in (cache, *cache.parents) if os.path.exists(folder))  # noqa: PTH110
    return nearest == cache or os.access(nearest, os.W_OK)


def _preset_for(class_path: str | None) -> str | None:
    """For a checkpoint from a plain Trainer: the first preset with its DataModule."""
    if class_path is None:
        return None
    wanted = f"datamodules.{class_path.rpartition('.')[2]}"
    return next(
        (name for name in presets.names() if presets.load(name)["data"]["class_path"] == wanted), None
    )


def _section(hyperparameters: Config, class_path: str | None) -> Config:
    section: Config = {}
    class_path = hyperparameters.get("_class_path", class_path)
    if class_path:
        section["class_path"] = class_path
    options = {
        key: value for key, value in hyperparameters.items() if not key.startswith("_") and key != "sizes"
    }
    if options:
        section["init_args"] = options
    return section
