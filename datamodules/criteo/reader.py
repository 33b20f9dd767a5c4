"""Parses blocks of Criteo's text and Parquet files into arrays."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.delimited import Columns, Rows
from datamodules.core.formats.numerals import Spans, read_hex, read_integers
from datamodules.core.sources.files import RawFile
from datamodules.criteo.schema import CATEGORICAL, DENSE, ROW_WIDTH

_FEATURES = DENSE + CATEGORICAL
_HEADER_STEMS = {"I": "i|if|int|integer|dense|num|numeric|numerical", "C": "c|cf|cat|categorical|sparse"}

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


def _names(first: int) -> dict[str, str]:
    """Patterns for headers that number the features from `first`."""
    features = {n: f"({_HEADER_STEMS[n[0]]})(feature|feat)?0?{int(n[1:]) - 1 + first}" for n in _FEATURES}
    return {"label": "label|labels|click|clicked|target|y"} | features


class CriteoColumns(Columns):
    """A header counts if it names every feature. Otherwise the columns are in the published order."""

    def __init__(self, labelled: bool) -> None:
        super().__init__(_names(1), required=len(_FEATURES) + labelled)

    def is_header(self, cells: Sequence[str]) -> bool:
        names = [cell for cell in cells if re.fullmatch(r"\s*(?![0-9a-fA-F]{8}\s*$)[A-Za-z_].*", cell)]
        return len(set(names)) >= len(_FEATURES)

    def places(self, header: Sequence[str], records: Sequence[Sequence[str]], width: int) -> dict[str, int]:
        wanted = ["label", *_FEATURES][-self.required :]
        for first in (1, 0):
            if set(_FEATURES) <= set(named := Columns(_names(first), 0).named_in(header)):
                if set(wanted) <= set(named):
                    return {name: named[name] for name in wanted}
                if len(header) == len(_FEATURES) + 1 and not re.search("(?i)id|index|^$", header[0]):
                    break  # the label has a name of its own
                raise DataError("no column is named label.")
        # One more column is a row id, unless each row just ends with a separator.
        ends_empty = not any("".join(cells[width - 1 :]).strip() for cells in records)
        skip = width - self.required
        if skip and len(records) > 2 and ends_empty and _is_hex(records, width - len(CATEGORICAL) - 1):
            skip -= 1
        if skip > ROW_WIDTH + 1 - self.required:
            raise DataError(f"the row has {width} fields, not {self.required}.")
        return {name: skip + place for place, name in enumerate(wanted)}


def _is_hex(records: Sequence[Sequence[str]], place: int) -> bool:
    return any(re.search("[a-fA-F]", "".join(cells[place : place + 1])) for cells in records)


def parse_rows(rows: Rows) -> Parsed:
    names = ["label"] * ("label" in rows) + DENSE
    cells = rows.spans(names + CATEGORICAL)
    numbers = _numbers(cells.columns(slice(len(names))), names, rows.error)
    labels = numbers[:, 0] if "label" in rows else np.zeros(len(rows))
    return _parsed(labels, numbers[:, -len(DENSE) :], cells.columns(slice(len(names), None)), rows.error)


def _numbers(cells: Spans, names: Sequence[str], fault: Fault) -> np.ndarray:
    integers, plain = read_integers(cells)
    with np.errstate(invalid="ignore"):
        numbers = (integers * plain).astype(np.float32) / plain  # 0 / 0 is NaN
    if (odd := ~plain & (cells.lengths > 0)).any():  # such as 1.0, or nine digits
        texts = pc.utf8_trim_whitespace(cells.strings(odd))
        if (place := pc.index(pc.match_substring_regex(texts, r"^-?\d{1,3}\.\d{3}$"), True).as_py()) >= 0:
            row, column = np.argwhere(odd)[place]
            raise fault(
                row, f"{names[column]} is {quote(texts[place])}. Is that a decimal or a thousands point?"
            )
        texts = pc.if_else(pc.equal(texts, ""), "nan", texts)
        try:
            numbers[odd] = texts.cast(pa.float32()).to_numpy()
        except pa.ArrowInvalid:
            for (row, column), text in zip(np.argwhere(odd), texts, strict=True):
                with suppress(pa.ArrowInvalid):
                    text.cast(pa.float32())
                    continue
                raise fault(row, f"{names[column]} is {quote(text)}, which is not a number.") from None
    return numbers


def _parsed(labels: np.ndarray, counts: np.ndarray, cells: Spans, fault: Fault) -> Parsed:
    values, present = read_hex(cells)
    if (odd := ~present & (cells.lengths > 0)).any():  # spaces around the digits, or a fault
        texts, values = pc.utf8_trim_whitespace(cells.strings(odd)), values.copy()
        values[odd], present[odd] = read_hex(trimmed := Spans.of(texts))
        for place in np.flatnonzero(~present[odd] & (trimmed.lengths > 0))[:1]:
            row, column = np.argwhere(odd)[place]
            raise fault(
                row, f"{CATEGORICAL[column]} is {quote(texts[place])}, which is not eight hex digits."
            )
    for row in np.flatnonzero((labels != 0) & (labels != 1))[:1]:
        found = "empty" if math.isnan(labels[row]) else f"{labels[row]:g}"
        raise fault(row, f"the label is {found}, and not 0 or 1.")
    if (wrong := np.isinf(counts) | (np.floor(counts) < counts)).any():
        row, column = np.argwhere(wrong)[0]
        raise fault(
            row, f"{DENSE[column]} is {counts[row, column]:g}, and not a whole number as raw counts are."
        )
    return Parsed(labels.astype(np.uint8), counts, values, present)


def parse_batch(file: RawFile, first: int, batch: pa.RecordBatch, labelled: bool) -> Parsed:
    def fault(row: int, cause: str) -> DataError:
        return DataError(f"{file}, row {first + row}: {cause}")

    columns = CriteoColumns(labelled)
    names = [name for name in batch.schema.names if not name.startswith("__index")]
    try:
        if len(names) < columns.required:
            raise DataError(f"there are {len(names)} columns, not {columns.required}.")
        places = columns.places(names, [], len(names))
        cells = {name: batch[names[place]] for name, place in places.items()}
        labels = cells["label"].cast(pa.float32()).to_numpy(False) if labelled else np.zeros(len(batch))
        counts = np.stack([cells[name].cast(pa.float32(), safe=False).to_numpy(False) for name in DENSE], 1)
        for name in CATEGORICAL:
            if cells[name].null_count < len(batch) and pa.types.is_primitive(cells[name].type):
                raise DataError(f"{name} holds {cells[name].type} values, and not hex strings.")
        texts = pa.concat_arrays([cells[name].cast(pa.string()).fill_null("") for name in CATEGORICAL])
    except (DataError, pa.ArrowException) as error:
        raise DataError(f"{file}: {error}") from error
    spans = Spans.of(texts)
    by_row = (np.ascontiguousarray(array.reshape(len(CATEGORICAL), -1).T) for array in spans[1:])
    return _parsed(labels, counts, Spans(spans.data, *by_row), fault)
