"""Refuses the rows that spreadsheets put around the data, which would pass for examples."""

import math
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import quote
from datamodules.table.reader import Cells
from datamodules.table.values import NUMBER

_TOTAL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)


def refuse_units_and_totals(blocks: Sequence[Cells], text: str, label: str) -> None:
    """Of one file's rows, the first or the last can be one only if no other has its label."""
    labels = pa.chunked_array([cells.columns[label] for cells in blocks])
    first, last = labels[0].as_py(), labels[-1].as_py()

    def is_alone(value: str) -> bool:
        return bool(value) and pc.sum(pc.equal(labels, value)).as_py() == 1 < len(labels)

    if not blocks[0].columns[text][0].as_py() and is_alone(first) and not _numbers(labels[:1]):
        cause = f"there is no text, and no other row has the label {quote(first)}."
        raise blocks[0].error(0, f"{cause} If this is a row of units, remove it.")
    if _TOTAL.fullmatch(blocks[-1].columns[text][-1].as_py()) and is_alone(last):
        total, above = _numbers(labels[-1:]), _numbers(labels[:-1])
        if total and math.isclose(total[0], sum(above), rel_tol=0.01):
            cause = f"{label} is {quote(last)}, the sum of the rows above. Remove this row of totals."
            raise blocks[-1].error(len(blocks[-1].lines) - 1, cause)


def _numbers(texts: pa.ChunkedArray) -> list[float]:
    spellings = pc.replace_substring(texts, ",", ".").to_pylist()
    return [float(spelling) for spelling in spellings if re.fullmatch(NUMBER, spelling)]
