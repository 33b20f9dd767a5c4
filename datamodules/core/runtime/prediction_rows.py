"""Puts the predicted rows of all batches and ranks in the input's order."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.console import say
from datamodules.core.errors import DataError


def concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    """One table. Where a batch lacks a column, as when K of [B, K] varies, its cells are empty."""
    try:
        return pa.concat_tables(tables, promote_options="permissive").combine_chunks()
    except pa.ArrowException as error:
        raise DataError(f"A prediction column changes its type from batch to batch: {error}") from error


def in_input_order(tables_by_rank: Sequence[pa.Table]) -> pa.Table:
    """All rows by `example_id`. An example that several ranks predicted keeps the first rank's rows."""
    table = concatenate(tables_by_rank)
    ids = table["example_id"].to_numpy()
    if np.all(ids[:-1] < ids[1:]):
        return table

    order = np.argsort(ids, kind="stable")
    rows_by_rank = [len(part) for part in tables_by_rank]
    ranks = np.repeat(np.arange(len(tables_by_rank)), rows_by_rank)[order]
    _, first_rows, row_counts = np.unique(ids[order], return_index=True, return_counts=True)
    first_ranks = np.repeat(ranks[first_rows], row_counts)
    order = order[ranks == first_ranks]

    repeats = len(table) - len(order)
    if repeats:
        say(f"Left out {repeats:,} rows whose example_id another rank had predicted too.")
    return table.take(order)


def beside_input_rows(predictions: pa.Table, input_rows: pa.Table) -> pa.Table:
    """The input's rows and kept columns, each followed by its example's predictions.

    A row with no example gets empty cells. A row whose example was not predicted is left out.
    """
    input_ids = input_rows.column(0)
    places = pc.index_in(input_ids, value_set=predictions["example_id"].combine_chunks())
    unmatched = len(predictions) - pc.count_distinct(places).as_py()
    if unmatched:
        raise DataError(
            f"{unmatched:,} predicted rows repeat an example_id or have one that no input row has. "
            "Predict one row for each example."
        )

    is_written = pc.or_(places.is_valid(), input_ids.is_null())
    input_rows = input_rows.filter(is_written)
    predicted = predictions.take(places.filter(is_written)).drop_columns("example_id")

    kept_names = _without_clashes(input_rows.column_names[1:], predictions.column_names)
    names = ["example_id", *kept_names, *predicted.column_names]
    return pa.table([*input_rows.columns, *predicted.columns], names=names)


def _without_clashes(kept_names: list[str], prediction_names: list[str]) -> list[str]:
    """The kept columns' names, with `input_` before any that a prediction column has."""
    taken = {*kept_names, *prediction_names}
    names = []
    for name in kept_names:
        if name in prediction_names:
            while name in taken:
                name = f"input_{name}"
            taken.add(name)
        names.append(name)
    return names
