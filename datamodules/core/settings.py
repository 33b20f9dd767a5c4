"""A DataModule's options: which the user set, which have changed, and which a fitted state supplies."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.options import (
    IN_FITTED_STATE,
    Shapes,
    declared_options,
    plain,
    require_choice,
    select,
    typed,
)
from datamodules.core.sources import memory
from datamodules.core.sources.finder import absolute
from datamodules.core.sources.variants import Variant


class RemembersArguments:
    """An option that is passed wins over a fitted state's value, even if it is passed its default."""

    _passed_options: frozenset[str]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        instance = super().__new__(cls)
        instance._passed_options = frozenset(kwargs)
        return instance


class Settings:
    """The options are the attributes of `owner`, which may be set at any time."""

    def __init__(self, owner: Any, passed: frozenset[str]) -> None:
        self.owner = owner
        owner_class: type = type(owner)
        self.declared = declared_options(owner_class)
        self.set_by_user = {name for name in self.declared if name in passed or not self.has_default(name)}
        self._all_were_passed = passed >= self.declared.keys()
        self._last_seen: dict[str, tuple[Any, Any]] = {}

    def has_default(self, name: str) -> bool:
        default = self.declared[name].default
        return getattr(self.owner, name) is default or self._plain(name) == _plain_or_none(default)

    def _plain(self, name: str) -> Any:
        value = getattr(self.owner, name)
        return _plain_paths(value) if self.declared[name].paths else plain(value)

    def plain_values(self) -> dict[str, Any]:
        """As a `weights_only` checkpoint can hold them."""
        return {name: self._plain(name) for name in self.declared}

    def resolved(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values`, with their variant's own in place of each that is at its default."""
        variant = self.owner.variants.get(values.get("variant"), Variant())
        resolved = dict(values)
        for name, value in variant.defaults.items():
            default = _plain_or_none(self.declared[name].default)
            if values.get(name, default) == default:
                resolved[name] = value
        return resolved

    def changed(self) -> set[str]:
        """The options that have been set or edited since `accept`."""
        changed = set()
        for name in self.declared:
            if name not in self._last_seen:
                changed.add(name)
                continue
            value, plain_value = self._last_seen[name]
            # Functions and data in memory count by identity. Numbers lose theirs when they are pickled.
            is_replaced = getattr(self.owner, name) is not value and not isinstance(value, int | float | str)
            if is_replaced or self._plain(name) != plain_value:
                changed.add(name)
                self.set_by_user.add(name)
        return changed

    def accept(self) -> None:
        self._last_seen = {name: (getattr(self.owner, name), self._plain(name)) for name in self.declared}

    def tidy(self, names: set[str]) -> None:
        """Check each option's choices. Make paths absolute, unless they are relative to root."""
        for name in names:
            option = self.declared[name]
            value = typed(getattr(self.owner, name), option.types)
            require_choice(name, value, option.types)
            if name in ("root", "fitted") or (option.paths and self.owner.root is None):
                value = absolute(value)
            setattr(self.owner, name, value)

    def take_over(self, saved: Mapping[str, Any]) -> None:
        """Use a fitted state's options where the user set none. Refuse any that contradict it."""
        saved = self.resolved(saved)
        has_other_files = self.owner.root is not None or self.owner.train is not None
        if "variant" in saved and "variant" not in self.set_by_user and not has_other_files:
            self.owner.variant = saved["variant"]
        current = self.resolved(self.plain_values())
        taken = []
        for name, option in self.declared.items():
            is_kept = option.shapes in IN_FITTED_STATE and name in saved and name != "variant"
            if not is_kept or current[name] == saved[name]:
                continue
            if self._is_open(name):
                setattr(self.owner, name, typed(saved[name], option.types))
                taken.append(f"{name}={saved[name]!r}")
            elif option.shapes is Shapes.FITTED and name != "tokenizer":  # which is compared by its tokens
                raise DataError(
                    f"{name} was {saved[name]!r} when the checkpoint's vocabulary was learnt, and is now "
                    f"{current[name]!r}. Leave {name} out, or train a new model."
                )
        if taken:
            say(f"Options from the checkpoint: {', '.join(taken)}")

    def require_same_inputs(self, saved: Mapping[str, Any]) -> None:
        """For the options of a checkpoint whose weights are restored."""
        for name, before in select(type(self.owner), saved, [Shapes.INPUTS]).items():
            if str(before).lower() != str(self._plain(name)).lower():
                raise DataError(
                    f"The checkpoint was trained with {name}={before!r}, and would misread "
                    f"{self._plain(name)!r}. Leave {name} out, or train a new model."
                )

    def _is_open(self, name: str) -> bool:
        """A command line passes every option, so there a default cannot contradict what was learnt."""
        if name not in self.set_by_user:
            return True
        return (
            self._all_were_passed and self.declared[name].shapes is Shapes.FITTED and self.has_default(name)
        )


def _plain_or_none(default: Any) -> Any:
    try:
        return plain(default)
    except DataError:  # the option has no default
        return None


def _plain_paths(value: Any) -> Any:
    if value is None or isinstance(value, str | Path):
        return plain(value)
    if type(value) is dict:
        return {name: _plain_paths(paths) for name, paths in value.items()}
    if isinstance(value, list | tuple) and all(isinstance(path, str | Path) for path in value[:1]):
        return [_plain_paths(path) for path in value]
    return memory.PLACEHOLDER
