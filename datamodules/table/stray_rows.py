"""Refuses rows that would pass for examples: a header, and a spreadsheet's units and totals."""

import math
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.blocks import Cells
from datamodules.core.sources.names import split_of
from datamodules.table.numbers import NUMBER, matches

_TOTAL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)
SPLIT_COLUMN = "split"
_LABEL_HEADINGS = re.compile(
    r"(labels?|class|category|target|topic|sentiment|rating|score|intent|tag|polarity)"
    r"([ _-]?(index|id|name))?",
    re.IGNORECASE,
)
_FEWEST_ROWS_TO_TELL = 8


def refuse_units_and_totals(blocks: Sequence[Cells], text: str, label: str) -> None:
    """Of one file's rows, the first or the last can be one only if no other has its label."""
    labels = pa.chunked_array([cells.columns[label] for cells in blocks])
    first = labels[0].as_py()
    last = labels[-1].as_py()

    def is_alone(value: str) -> bool:
        return bool(value) and len(labels) > 1 and pc.sum(pc.equal(labels, value)).as_py() == 1

    if not blocks[0].columns[text][0].as_py() and is_alone(first) and not _numbers(labels[:1]):
        cause = f"there is no text, and no other row has the label {quote(first)}."
        raise blocks[0].error(0, f"{cause} If this is a row of units, remove it.")
    if _TOTAL.fullmatch(blocks[-1].columns[text][-1].as_py()) and is_alone(last):
        total = _numbers(labels[-1:])
        if total and math.isclose(total[0], sum(_numbers(labels[:-1])), rel_tol=0.01):
            cause = f"{label} is {quote(last)}, the sum of the rows above. Remove this row of totals."
            raise blocks[-1].error(len(blocks[-1]) - 1, cause)


def refuse_other_splits(blocks: Sequence[Cells]) -> None:
    """A table may hold all splits, with a column that tells them apart."""
    blocks = [cells for cells in blocks if SPLIT_COLUMN in cells.columns]
    values = {value for cells in blocks for value in pc.unique(cells.columns[SPLIT_COLUMN]).to_pylist()}
    splits = {split_of(value) for value in values}
    if "train" in splits and splits & {"val", "test"}:
        raise DataError(
            f"{blocks[0].source}: the column {SPLIT_COLUMN!r} marks some rows as held out. Give each split's "
            "rows by themselves with train, val and test, or remove that column to train on all."
        )


def refuse_headers(blocks: Sequence[Cells], label: str) -> None:
    """In a file said to have no header: a label that no other row has, and that is unlike the rest."""
    labels = pa.chunked_array([cells.columns[label] for cells in blocks])
    counts = pc.value_counts(labels)
    values = counts.field("values")
    is_lone = counts.field("counts").to_numpy() == 1
    is_number = matches(values, NUMBER)
    if len(labels) < _FEWEST_ROWS_TO_TELL:
        return
    for number in (is_lone & ~is_number).nonzero()[0]:
        value = values[number].as_py()
        the_rest_are_numbers = is_number.any() and (is_number | is_lone).all() and (~is_number).sum() <= 3
        is_odd_first_row = number == 0 and is_lone.sum() == 1
        if value and (the_rest_are_numbers or is_odd_first_row or _LABEL_HEADINGS.fullmatch(value)):
            cells = next(cells for cells in blocks if pc.index(cells.columns[label], value).as_py() >= 0)
            raise cells.error(
                pc.index(cells.columns[label], value).as_py(),
                f"no other row has the label {quote(value)}, so this looks like a header. Remove the row, or "
                "leave out columns and choose from the header's own names with text and label.",
            )


def _numbers(texts: pa.ChunkedArray) -> list[float]:
    spellings = pc.replace_substring(texts, ",", ".").to_pylist()
    return [float(spelling) for spelling in spellings if re.fullmatch(NUMBER, spelling)]
