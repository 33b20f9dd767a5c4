"""Turns what a model returned for one batch into Arrow columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.core.errors import DataError, quote

_WHAT_CAN_BE_WRITTEN = (
    "Return a tensor [B] or [B, K], a list of strings, or a dict or NamedTuple of those, "
    "from predict_step or from a method prediction_columns(batch, output)."
)


def as_columns(output: Any) -> dict[str, pa.Array]:
    """Columns of one length. A value [B, K] named `score` gives `score_0` to `score_<K - 1>`."""
    columns: dict[str, pa.Array] = {}
    for name, value in _named_values(output).items():
        for column_name, column in _columns_of(str(name), value).items():
            if column_name in columns:
                raise DataError(f"Two prediction columns are named {quote(column_name)}. Rename one.")
            columns[column_name] = column

    lengths = {name: len(column) for name, column in columns.items()}
    if not lengths:
        raise DataError(f"The predictions have no columns. {_WHAT_CAN_BE_WRITTEN}")
    if len(set(lengths.values())) > 1:
        raise DataError(f"The prediction columns of one batch differ in length: {lengths}.")
    return columns


def _named_values(output: Any) -> Mapping[Any, Any]:
    if isinstance(output, Mapping):
        return output
    if isinstance(output, tuple) and hasattr(output, "_asdict"):
        return output._asdict()
    return {"prediction": output}


def _columns_of(name: str, value: Any) -> dict[str, pa.Array]:
    if isinstance(value, Tensor):
        value = _to_numpy(value)
    if not isinstance(value, np.ndarray):
        return {name: _column(name, value)}

    # Arrow would share the array's memory, which a model may fill again for its next batch.
    if value.ndim == 1:
        return {name: _column(name, value.copy())}
    if value.ndim == 2:
        by_column = value.T.copy()
        return {f"{name}_{number}": _column(name, values) for number, values in enumerate(by_column)}
    raise _cannot_write(name, f"it has the shape {list(value.shape)}")


def _to_numpy(tensor: Tensor) -> np.ndarray:
    if tensor.is_floating_point() and tensor.dtype != torch.float64:
        tensor = tensor.float()  # NumPy has no bfloat16
    return tensor.detach().cpu().numpy()


def _column(name: str, values: Any) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.Array):
        column = values
    elif isinstance(values, np.ndarray | list | tuple):
        try:
            column = pa.array(values)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise _cannot_write(name, "its items are neither all strings nor all numbers") from error
    else:
        raise _cannot_write(name, f"it is of type {type(values).__name__}")

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_text(column.type):
        return column.cast(pa.large_string())  # all batches together may hold over 2 GB
    if _is_number(column.type) or pa.types.is_null(column.type):
        return column
    if isinstance(values, pa.ListArray) and _is_number(column.type.value_type):
        return column
    raise _cannot_write(name, f"its items are of type {column.type}")


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _cannot_write(name: str, cause: str) -> DataError:
    return DataError(f"Cannot write {quote(name)} to the prediction file: {cause}. {_WHAT_CAN_BE_WRITTEN}")
