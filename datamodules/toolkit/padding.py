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
_ARRAYS_AND_NUMBERS = (Tensor, np.ndarray, np.number, np.bool_, Real)
_PAD_SYMBOLS = (PAD, "[PAD]")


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
            if flat is None:
                batch[name] = values
                continue
            batch[name] = _pad(name, flat, levels, fill=self.pad.get(name, 0))
            if name in self.masks:
                all_real = torch.ones(len(flat), dtype=torch.bool)
                batch[f"{name}_mask"] = _pad(name, all_real, levels, fill=False)
        return batch


def _pad_value(name: str, source: Any) -> Any:
    if isinstance(source, Real | np.generic):
        return source
    if getattr(source, "pad_token_id", None) is not None:
        return source.pad_token_id
    for symbol in _PAD_SYMBOLS:
        if isinstance(source, Mapping) and symbol in source:
            return source[symbol]
        if isinstance(source, list | tuple) and symbol in source:
            return source.index(symbol)
    raise DataError(f"pad[{name!r}] is neither a number nor a vocabulary with a padding symbol.")


def _flatten(name: str, items: list[Any]) -> tuple[Tensor | None, list[list[int]]]:
    """The innermost values, or None if they are not numbers, and the lengths at each level above them.

    Two examples, `[[1, 2], [3]]` and `[[4]]`, give the values `[1, 2, 3, 4]`, and the levels `[2, 1]` and
    `[2, 1, 1]`.
    """
    levels: list[list[int]] = []
    while items:
        types = set(map(type, items))
        if types <= _PYTHON_NUMBERS:
            flat = torch.from_numpy(np.array(items))  # quicker than torch.tensor on a long list
            if float in types:
                flat = flat.to(torch.get_default_dtype())
            return flat, levels

        if all(issubclass(item_type, _ARRAYS_AND_NUMBERS) for item_type in types):
            if any(map(_is_text_or_object_array, items)):
                return None, levels
            items = [item if isinstance(item, Tensor) else torch.from_numpy(np.array(item)) for item in items]
            row_shapes = {(item.ndim, item.shape[1:]) for item in items}
            if row_shapes == {(0, ())}:  # all scalars
                return torch.stack(items), levels
            if len(row_shapes) == 1:  # only the first dimension varies, so the others need no padding
                levels.append([len(item) for item in items])
                return torch.cat(items), levels

        nested = [isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0 for item in items]
        if not any(nested):
            return None, levels
        if not all(nested):
            raise DataError(f"The field {name!r} is nested to different depths in different examples.")
        levels.append([len(item) for item in items])
        items = list(chain.from_iterable(items))
    return torch.zeros(0, dtype=torch.int64), levels


def _is_text_or_object_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind in "OSU"


def _pad(name: str, flat: Tensor, levels: list[list[int]], fill: Any) -> Tensor:
    """Undo `_flatten`, from the innermost level out: [values, ...] to [B, each level's longest, ...]."""
    if levels and fill and not flat.is_floating_point() and not _fits(fill, flat.dtype):
        raise DataError(f"The pad value {fill} does not fit {name!r}, which is {flat.dtype}.")
    for lengths in reversed(levels):
        item_shape = flat.shape[1:]
        mask = length_mask(np.array(lengths), max(lengths))
        real_places = torch.from_numpy(np.flatnonzero(mask))
        padded = flat.new_full((mask.size, *item_shape), fill)
        padded[real_places] = flat
        flat = padded.view(*mask.shape, *item_shape)
    return flat


def _fits(value: Any, dtype: torch.dtype) -> bool:
    try:
        return torch.tensor(value, dtype=dtype).item() == value
    except (RuntimeError, OverflowError, ValueError):
        return False
