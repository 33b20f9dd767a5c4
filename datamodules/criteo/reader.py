"""Parses blocks of Criteo's rows into arrays."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.blocks import Cells, Records
from datamodules.core.formats.delimited import Rows
from datamodules.core.formats.layout import SAMPLE_ROWS
from datamodules.core.formats.numerals import Spans, read_hex, read_integers
from datamodules.core.formats.reader import EVERY_COLUMN, read_typed
from datamodules.criteo.columns import CriteoColumns
from datamodules.criteo.schema import CATEGORICAL, DENSE

_MISSING = pa.array(["", "NA", "NULL", "null", "nan", "\\N"])
"""As R, pandas and databases write it."""

Fault = Callable[[int, str], DataError]
"""Words the error for a row."""


class Parsed(NamedTuple):
    labels: np.ndarray
    """[rows]; zeros for an unlabelled file."""
    counts: np.ndarray
    """[rows, 13], float32, NaN where missing."""
    values: np.ndarray
    """[rows, 26], 32 bits, 0 where missing."""
    present: np.ndarray
    """[rows, 26]"""


def parse_rows(rows: Rows) -> Parsed:
    """Of a text file."""
    names = ["label", *DENSE] if "label" in rows else DENSE
    cells = rows.spans(names + CATEGORICAL)
    numbers = _numbers(cells.columns(slice(len(names))), names, rows.error)
    return _checked(numbers, cells.columns(slice(len(names), None)), rows.error)


def typed_blocks(source: Any, columns: CriteoColumns, rows: int) -> Iterator[Cells]:
    """The rows of anything but a text file, with Criteo's names for their columns."""
    names: dict[str, str] = {}
    for block in read_typed(source, EVERY_COLUMN, rows=rows):
        cells = block.as_text(EVERY_COLUMN) if isinstance(block, Records) else block
        names = names or _column_names(cells, columns)
        missing = pa.nulls(len(cells), pa.string())
        own = {name: cells.columns.get(theirs, missing) for name, theirs in names.items()}
        yield Cells(source=source, numbers=cells.numbers, unit=cells.unit, columns=own)


def _column_names(cells: Cells, columns: CriteoColumns) -> dict[str, str]:
    """What a source calls each of Criteo's columns."""
    header = [name for name in cells.columns if not name.startswith("__index")]
    if len(header) < columns.required:
        raise DataError(f"{cells.source}: there are {len(header)} columns, not {columns.required}.")
    sample = [cells.columns[name][:SAMPLE_ROWS].to_pylist() for name in header]
    records = [[_as_text(value) for value in row] for row in zip(*sample, strict=True)]
    try:
        places = columns.places(header, records, len(header))
    except DataError as error:
        raise DataError(f"{cells.source}: {error}") from None
    return {name: header[place] for name, place in places.items()}


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(int(value))
    return "" if value is None else str(value)


def parse_cells(cells: Cells) -> Parsed:
    """Of a block of `typed_blocks`."""
    names = ["label", *DENSE] if "label" in cells.columns else DENSE
    try:
        numbers = np.stack([_typed_numbers(cells, name) for name in names], axis=1)
        categories = _category_spans(cells.columns)
    except (TypeError, pa.ArrowException) as error:
        raise DataError(f"{cells.source}: {error}") from None
    return _checked(numbers, categories, cells.error)


def _typed_numbers(cells: Cells, name: str) -> np.ndarray:
    column = cells.columns[name]
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return _numbers(_spans([column]), [name], cells.error)[:, 0]
    return column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)


def _category_spans(columns: Mapping[str, pa.Array]) -> Spans:
    for name in CATEGORICAL:
        column = columns[name]
        if column.null_count < len(column) and pa.types.is_primitive(column.type):
            raise TypeError(f"{name} holds {column.type} values, and not hex strings.")
    return _spans([columns[name] for name in CATEGORICAL])


def _spans(columns: Sequence[pa.Array]) -> Spans:
    """[rows, columns]"""
    spans = Spans.of(pa.concat_arrays([column.cast(pa.string()).fill_null("") for column in columns]))
    by_row = (np.ascontiguousarray(array.reshape(len(columns), -1).T) for array in spans[1:])
    return Spans(spans.data, *by_row)


def _numbers(cells: Spans, names: Sequence[str], fault: Fault) -> np.ndarray:
    integers, is_plain = read_integers(cells)
    with np.errstate(invalid="ignore"):
        numbers = (integers * is_plain).astype(np.float32) / is_plain  # 0 / 0 is NaN
    is_odd = ~is_plain & (cells.lengths > 0)  # such as 1.0, or nine digits
    if is_odd.any():
        texts = pc.utf8_trim_whitespace(cells.strings(is_odd))

        def refusal(place: int, cause: str) -> DataError:
            row, column = np.argwhere(is_odd)[place]
            return fault(row, f"{names[column]} is {quote(texts[place])}{cause}")

        numbers[is_odd] = _odd_numbers(texts, refusal)
    return numbers


def _odd_numbers(texts: pa.Array, refusal: Fault) -> np.ndarray:
    place = pc.index(pc.match_substring_regex(texts, r"^-?\d{1,3}\.\d{3}$"), True).as_py()
    if place >= 0:
        raise refusal(place, ". Is that a decimal or a thousands point?")
    texts = pc.if_else(pc.is_in(texts, _MISSING), "nan", texts)
    try:
        return texts.cast(pa.float32()).to_numpy()
    except pa.ArrowInvalid:
        place = next(place for place, text in enumerate(texts) if not _is_number(text))
        raise refusal(place, ", which is not a number.") from None


def _is_number(text: pa.Scalar) -> bool:
    try:
        text.cast(pa.float32())
    except pa.ArrowInvalid:
        return False
    return True


def _categories(cells: Spans, fault: Fault) -> tuple[np.ndarray, np.ndarray]:
    values, present = read_hex(cells)
    is_odd = ~present & (cells.lengths > 0)  # spaces around the digits, or a fault
    if not is_odd.any():
        return values, present
    texts = pc.utf8_trim_whitespace(cells.strings(is_odd))
    trimmed = Spans.of(texts)
    values = values.copy()
    values[is_odd], present[is_odd] = read_hex(trimmed)
    is_wrong = ~present[is_odd] & ~np.asarray(pc.is_in(texts, _MISSING))
    if is_wrong.any():
        place = is_wrong.argmax()
        row, column = np.argwhere(is_odd)[place]
        raise fault(row, f"{CATEGORICAL[column]} is {quote(texts[place])}, which is not eight hex digits.")
    return values, present


def _checked(numbers: np.ndarray, categories: Spans, fault: Fault) -> Parsed:
    """`numbers` has the counts, after the labels if there are any."""
    values, present = _categories(categories, fault)
    labels = numbers[:, 0] if numbers.shape[1] > len(DENSE) else np.zeros(len(numbers))
    is_no_label = (labels != 0) & (labels != 1)
    if is_no_label.any():
        row = int(is_no_label.argmax())
        found = "empty" if math.isnan(labels[row]) else f"{labels[row]:g}"
        raise fault(row, f"the label is {found}, and not 0 or 1.")
    counts = numbers[:, -len(DENSE) :]
    is_no_count = np.isinf(counts) | (np.floor(counts) < counts)
    if is_no_count.any():
        row, column = np.argwhere(is_no_count)[0]
        raise fault(
            row, f"{DENSE[column]} is {counts[row, column]:g}, and not a whole number as raw counts are."
        )
    return Parsed(labels.astype(np.uint8), counts, values, present)
