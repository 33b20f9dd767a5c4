"""Turns `--data NAME` and `--ckpt_path FILE` into leading configs, so that other flags win over them."""

import argparse
import itertools
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from datamodules.cli import presets
from datamodules.cli.checkpoints import SPLIT_OPTIONS, from_checkpoint, from_fitted
from datamodules.core.errors import DataError

_DEFAULTS = {"seed_everything": 0, "trainer": {"devices": 1}}
_LIMITS = {"max_epochs", "max_steps"}
_NAMED_CHECKPOINTS = ("best", "last", "hpc")


def expand(command: str, flags: list[str]) -> list[str]:
    scanner = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("--data", "--ckpt_path", "--data.help", "--model.help"):
        scanner.add_argument(option, dest=option.strip("-").replace(".", "_"), nargs="?", const="")
    found, rest = scanner.parse_known_args(flags)
    for part, asked in (("data", found.data_help), ("model", found.model_help)):
        if asked is not None:
            return [f"--{part}.help", _class_for_help(part, asked or _value(rest, f"--{part}") or found.data)]

    preset = found.data.lower() if _is_preset_name(found.data) else None
    if found.data and not preset:
        rest = ["--data", found.data, *rest]
    checkpoint = found.ckpt_path or _checkpoint_in_configs(rest)
    fitted = _data_option(rest, "fitted")
    restored_config: dict[str, Any] = {}
    if checkpoint and checkpoint not in _NAMED_CHECKPOINTS:
        given = [name for name in ("root", *SPLIT_OPTIONS) if _data_option(rest, name)]
        preset, restored_config, has_state = from_checkpoint(command, checkpoint, preset, given)
        if has_state and "root" not in given:
            rest += _paths_from_here(rest)
        if has_state and not fitted:  # the model is built from the data's sizes before the Trainer restores
            rest += ["--data.init_args.fitted", checkpoint]
    elif fitted and fitted != "null" and (preset or not _names_its_data(rest)):
        preset, restored_config, _ = from_fitted(fitted, preset)
    elif not preset and not _names_its_data(rest):
        raise DataError(
            f"Choose a corpus with --data, such as --data {presets.names()[0]}. `list` shows them."
        )

    configs = [_DEFAULTS, presets.load(preset) if preset else {}, restored_config]
    if command == "predict":
        configs.append({"return_predictions": False})  # they are written; a list would only fill memory
    configs = [*(_without_replaced(config, rest) for config in configs), {"preset": preset}]
    leading = [flag for config in configs for flag in ("--config", json.dumps(config))]
    return [*leading, *rest, *(["--ckpt_path", checkpoint] if checkpoint else [])]


def _names_its_data(flags: list[str]) -> bool:
    return not {"--data", "-c", "--config", "-h", "--help", "--print_config"}.isdisjoint(_names(flags))


def _data_option(flags: list[str], name: str) -> str | None:
    return next(reversed(_values(flags, f"--data.{name}", f"--data.init_args.{name}")), None)


def _paths_from_here(flags: list[str]) -> list[str]:
    """A file in the current folder goes before one of the same name in the checkpoint's root."""
    absolute = []
    for name in SPLIT_OPTIONS:
        path = _data_option(flags, name)
        if path and os.path.exists(path):  # noqa: PTH110, as a long list is no valid name
            absolute += [f"--data.init_args.{name}", str(Path(path).absolute())]
    return absolute


def _without_replaced(config: dict[str, Any], flags: list[str]) -> dict[str, Any]:
    """Drop the Trainer settings that flags replace.

    Otherwise repeating a command would add its callbacks twice, and an old limit would end a longer run.
    """
    given = {match[1] for flag in flags if (match := re.match(r"--trainer\.(\w+)", flag))}
    if given & _LIMITS:
        given |= _LIMITS
    kept = {key: value for key, value in config.get("trainer", {}).items() if key not in given}
    return {key: value for key, value in (config | {"trainer": kept}).items() if value != {}}


def _is_preset_name(value: str | None) -> bool:
    """Anything else is a class path, a file or inline JSON, which jsonargparse reads."""
    return value is not None and bool(re.fullmatch(r"[\w-]*", value)) and not value.endswith("DataModule")


def _names(flags: list[str]) -> list[str]:
    return [flag.partition("=")[0] for flag in flags]


def _values(flags: list[str], *options: str) -> list[str]:
    words = [word for flag in flags for word in (flag.split("=", 1) if flag.startswith("-") else [flag])]
    return [value for option, value in itertools.pairwise(words) if option in options]


def _value(flags: list[str], option: str) -> str | None:
    return next(reversed(_values(flags, option)), None)


def _class_for_help(part: str, name: str | None) -> str:
    if not name:
        raise DataError(f"Name a corpus, as in --{part}.help {presets.names()[0]}.")
    return presets.load(name.lower())[part]["class_path"] if _is_preset_name(name) else name


def _checkpoint_in_configs(flags: list[str]) -> str | None:
    checkpoint = None
    for path in _values(flags, "-c", "--config"):
        with suppress(OSError, ValueError, AttributeError, yaml.YAMLError):  # the real parser reports these
            checkpoint = yaml.safe_load(Path(path).read_bytes()).get("ckpt_path") or checkpoint
    return checkpoint
