"""The presets: one YAML file for each `--data` name, which opens with comments that describe it."""

import re
from pathlib import Path
from typing import Any

import yaml

from datamodules.core.errors import unknown

_PACKAGE = Path(__file__).parents[1]
# An installed package holds the presets. In a checkout they lie beside it.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_FACT_COMMENT = re.compile(r"^# (about|size|licence): (.*)$", re.MULTILINE)


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def _read_preset(name: str) -> str:
    if name not in names():
        raise unknown("corpus", name, names())
    return (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8")


def load(name: str) -> dict[str, Any]:
    return yaml.safe_load(_read_preset(name))


def describe_all() -> str:
    lines = []
    for name in names():
        facts = dict(_FACT_COMMENT.findall(_read_preset(name)))
        lines.append(f"{name}: {facts['about']}")
        lines.append(f"  size:     {facts['size']}")
        lines.append(f"  licence:  {facts['licence']}")
    return "\n".join(lines)
