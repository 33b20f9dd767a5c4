"""The input's side of a prediction file: one row for each input row, with the columns that the user keeps."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from datamodules.core.errors import DataError
from datamodules.core.formats.blocks import Cells


def input_rows(
    blocks: Iterable[Cells], keep: Sequence[str], rows: np.ndarray, total: int, is_hold_out: bool
) -> pa.Table:
    """`example_id` and the `keep` columns of `blocks`, which are all `total` rows of some files.

    Example i is row `rows[i]`. A row with no example has a null id, or is left out if this is a hold-out.
    """
    ids = np.full(total, -1)
    ids[rows] = np.arange(len(rows))
    is_listed = ids >= 0 if is_hold_out else np.ones(total, bool)
    columns = {"example_id": pa.array(ids[is_listed], mask=ids[is_listed] < 0)}
    if not keep:
        return pa.table(columns)

    chunks: dict[str, list[pa.Array]] = {name: [] for name in keep}
    rows_read = 0
    for cells in blocks:
        chosen = is_listed[rows_read : rows_read + len(cells)]
        rows_read += len(cells)
        if rows_read <= total:
            for name in chunks:
                chunks[name].append(cells.columns[name].filter(chosen))
    if rows_read != total:
        raise DataError(
            f"keep cannot match these files' {rows_read:,} rows to their examples. Name them with predict."
        )
    names = ["example_id", *chunks]
    return pa.table(
        [columns["example_id"], *(pa.chunked_array(own, pa.string()) for own in chunks.values())], names
    )
