"""The columns, the dense transforms and the split by time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

DENSE = [f"I{number}" for number in range(1, 14)]
CATEGORICAL = [f"C{number}" for number in range(1, 27)]
ROW_WIDTH = 1 + len(DENSE) + len(CATEGORICAL)
"""The label, the dense values and the categories, in that order."""
DENSE_PLACES = slice(1, 1 + len(DENSE))
ID_PLACES = slice(DENSE_PLACES.stop, ROW_WIDTH)
HELD_OUT_TEST = "held_out_test"
"""Test rows from the end of the training log. The split named test is a file, which may have no labels."""

Transform = Literal["facebook", "nvidia"]


def transform_dense(counts: np.ndarray, transform: Transform) -> np.ndarray:
    """ln(x + 1) or ln(x + 3). Missing values (NaN), and those whose logarithm is not positive, give 0."""
    shift = 1 if transform == "facebook" else 3
    values = counts.astype(np.float32)
    values += shift
    np.fmax(values, 1, out=values)  # unlike np.maximum, this also turns NaN into 1
    return np.log(values, out=values)


def split_by_time(rows: int, held_out: Sequence[str], training_rows: int | None = None) -> dict[str, range]:
    """The first 6/7 trains, unless told otherwise. The rest is for validation, or is halved with test."""
    val_start = rows * 6 // 7 if training_rows is None else training_rows
    if HELD_OUT_TEST not in held_out:
        return {"train": range(val_start), "val": range(val_start, rows)}
    test_start = (val_start + rows + 1) // 2
    return {
        "train": range(val_start),
        "val": range(val_start, test_start),
        HELD_OUT_TEST: range(test_start, rows),
    }


def fold_ids(ids: np.ndarray, max_cardinality: int) -> np.ndarray:
    """Ids past the table's end wrap round onto it. 0 stays reserved."""
    wrapped = 1 + (ids - 1) % (max_cardinality - 1)
    return np.where(ids < max_cardinality, ids, wrapped)
