"""Options: each is a dataclass field that says once what it shapes. Every key is derived from that."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from datamodules.core.errors import DataError, unknown, without_credentials


class Shapes(Enum):
    """What an option shapes."""

    FITTED = auto()
    """What is learnt, or from which records. It comes with the fitted state, and cannot change afterwards."""
    STORE = auto()
    """How files are read and encoded. It comes with the fitted state, unless the user sets it."""
    BATCHES = auto()
    """The content of a batch's rows. It comes with the fitted state, unless the user sets it."""
    INPUTS = auto()
    """What each of a model's inputs means. As `BATCHES`, but a trained model refuses another value."""
    ORDER = auto()
    """Which training examples come when. It cannot change in mid-epoch."""
    FILES = auto()
    """Which files are read. Their content counts, and their place does not."""
    NOTHING = auto()
    UNDECLARED = auto()
    """A plain field. To be safe, it counts as shaping both the stores and the batches."""


IN_KEYS = (Shapes.FITTED, Shapes.STORE, Shapes.UNDECLARED)
IN_FITTED_STATE = (*IN_KEYS, Shapes.BATCHES, Shapes.INPUTS)
FIXED_IN_MID_EPOCH = (Shapes.BATCHES, Shapes.INPUTS, Shapes.ORDER, Shapes.UNDECLARED)


def option(default: Any, shapes: Shapes, paths: bool = False) -> Any:
    """Declare an option. With `paths`, it names a user's files, relative to `root`."""
    return dataclasses.field(default=default, repr=not paths, metadata={"shapes": shapes, "paths": paths})


class Option(NamedTuple):
    default: Any
    shapes: Shapes
    paths: bool
    types: tuple[Any, ...]
    """The members of its union, or its one type."""


@cache
def declared_options(owner: type) -> dict[str, Option]:
    """A subclass that only changes an option's default or type keeps what the option shapes."""
    hints = get_type_hints(owner)
    options = {}
    for field in dataclasses.fields(owner):
        if not field.init:
            continue
        declaration = _declaration(owner, field.name)
        hint = hints[field.name]
        factory = field.default_factory
        options[field.name] = Option(
            default=field.default if factory is dataclasses.MISSING else factory(),
            shapes=declaration.get("shapes", Shapes.UNDECLARED),
            paths=declaration.get("paths", False),
            types=get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,),
        )
    return options


def _declaration(owner: type, name: str) -> Mapping[str, Any]:
    for ancestor in owner.__mro__:
        field = getattr(ancestor, "__dataclass_fields__", {}).get(name)
        if field and "shapes" in field.metadata:
            return field.metadata
    return {}


def select(owner: type, values: Mapping[str, Any], shapes: Iterable[Shapes]) -> dict[str, Any]:
    """Those of `values` whose options shape one of `shapes`."""
    options = declared_options(owner)
    return {
        name: value for name, value in values.items() if name in options and options[name].shapes in shapes
    }


def require_choice(name: str, value: Any, types: tuple[Any, ...]) -> None:
    """Check an option whose type lists its choices. Its type may also allow others, such as any int."""
    choices = [choice for kind in types if get_origin(kind) is Literal for choice in get_args(kind)]
    if not choices or value in choices:
        return
    for kind in types:
        if get_origin(kind) is Literal:
            continue
        is_named_by_text = isinstance(value, str) and kind not in (str, Any)
        is_only_none = kind is type(None) and value is not None
        if not is_named_by_text and not is_only_none:
            return
    raise unknown(name, value, map(str, choices))


def plain(value: Any) -> Any:
    """A value as JSON and a `weights_only` checkpoint can hold it, with no credentials."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str):
        return without_credentials(value) if "://" in value else value
    if isinstance(value, bool | int | float | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value))
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if hasattr(value, "name_or_path"):  # a tokeniser
        return str(value.name_or_path) or type(value).__name__
    if callable(value):
        name = getattr(value, "__qualname__", f"<{type(value).__name__} object>")
        return f"{value.__module__}.{name}"
    raise DataError(f"An option holds a {type(value).__name__}, which a checkpoint cannot record.")


def typed(value: Any, types: tuple[Any, ...]) -> Any:
    """Undo `plain`, where the option's type leaves no doubt."""
    kinds = [get_origin(kind) or kind for kind in types if kind is not type(None)]
    if len(kinds) != 1 or not isinstance(kinds[0], type) or value is None:
        return value
    kind = kinds[0]
    if kind is Path and isinstance(value, str):
        return Path(value)
    if kind in (tuple, set, frozenset) and isinstance(value, list):
        return kind(value)
    return kind(value) if issubclass(kind, Enum) else value
