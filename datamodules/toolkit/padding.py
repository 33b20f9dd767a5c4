"""A collate function that pads every field of dicts, to any depth."""

from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.core.errors import DataError
from datamodules.core.storage.ragged import length_mask
from datamodules.core.text.vocabulary import PAD

_PYTHON_NUMBERS = {bool, int, float}


class PadCollate:
    """Turns a list of dicts into a dict of tensors, padded on the right at every level.

    Arrays and tensors keep their dtype. Python's bools, ints and floats become bool, int64 and torch's
    default float. A field of anything else, such as strings, stays a list.

    Args:
        pad: By field, a pad value, a tokeniser, or a vocabulary with `<pad>` or `[PAD]` in it. Others get 0.
        masks: The fields that also get a `<field>_mask`, true on real values.
    """

    def __init__(self, pad: Mapping[str, Any] | None = None, masks: Sequence[str] = ()) -> None:
        self.pad = {name: _pad_value(name, source) for name, source in (pad or {}).items()}
        self.masks = masks

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        if not examples or not isinstance(examples[0], Mapping):
            raise DataError(
                "PadCollate takes a list of one or more dicts. For others, pass your own collate."
            )
        for example in examples:
            if example.keys() != examples[0].keys():
                raise DataError(f"Examples have different fields: {list(examples[0])} and {list(example)}.")
        batch: dict[str, Any] = {}
        for name, first in examples[0].items():
            values = [example[name] for example in examples]
            if isinstance(first, Mapping):
                batch[name] = self(values)
                continue
            flat, levels = _flatten(name, values)
            batch[name] = values if flat is None else _nest(name, flat, levels, self.pad.get(name, 0))
            if flat is not None and name in self.masks:
                batch[f"{name}_mask"] = _nest(name, torch.ones(len(flat), dtype=torch.bool), levels, False)
        return batch


def _pad_value(name: str, source: Any) -> Any:
    if isinstance(source, Real | np.generic):
        return source
    if getattr(source, "pad_token_id", None) is not None:
        return source.pad_token_id
    for symbol in (PAD, "[PAD]") if isinstance(source, Mapping | list | tuple) else ():
        if symbol in source:
            return source[symbol] if isinstance(source, Mapping) else source.index(symbol)
    raise DataError(f"pad[{name!r}] is neither a number nor a vocabulary with a padding symbol.")


def _flatten(name: str, items: list[Any]) -> tuple[Tensor | None, list[list[int]]]:
    """The innermost values, or None if they are not numbers, and the lengths at each level above them."""
    levels: list[list[int]] = []
    while items:
        kinds = set(map(type, items))
        if kinds <= _PYTHON_NUMBERS:
            flat = torch.from_numpy(np.array(items))
            return flat.to(torch.get_default_dtype()) if float in kinds else flat, levels
        if all(issubclass(kind, Tensor | np.ndarray | np.number | np.bool_ | Real) for kind in kinds):
            if any(isinstance(item, np.ndarray) and item.dtype.kind in "OSU" for item in items):
                return None, levels
            items = [item if isinstance(item, Tensor) else torch.from_numpy(np.array(item)) for item in items]
            shapes = {(item.ndim, item.shape[1:]) for item in items}
            if shapes == {(0, ())}:
                return torch.stack(items), levels
            if len(shapes) == 1:
                return torch.cat(items), [*levels, [len(item) for item in items]]
        nested = [isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0 for item in items]
        if not all(nested):
            if any(nested):
                raise DataError(f"The field {name!r} is nested to different depths in different examples.")
            return None, levels
        levels.append([len(item) for item in items])
        items = list(chain.from_iterable(items))
    return torch.zeros(0, dtype=torch.int64), levels


def _nest(name: str, flat: Tensor, levels: list[list[int]], fill: Any) -> Tensor:
    if levels and fill and not flat.is_floating_point():
        try:
            fits = torch.tensor(fill, dtype=flat.dtype).item() == fill
        except (RuntimeError, OverflowError, ValueError):
            fits = False
        if not fits:
            raise DataError(f"The pad value {fill} does not fit {name!r}, which is {flat.dtype}.")
    for lengths in reversed(levels):
        mask = length_mask(np.array(lengths), max(lengths))
        padded = flat.new_full((mask.size, *flat.shape[1:]), fill)
        padded[torch.from_numpy(np.flatnonzero(mask))] = flat
        flat = padded.view(*mask.shape, *flat.shape[1:])
    return flat
