"""What the reader gives: blocks of rows that know where they came from."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError
from datamodules.core.formats.layout import NamedColumns

Count = Callable[[str, int], None]
"""Adds to the report."""


@dataclass(frozen=True, kw_only=True)
class Numbered:
    source: Any
    numbers: np.ndarray
    """Of each row's line, or of the row itself where a format has no lines."""
    unit: str = "line"
    separator: str = ""
    """Between the cells of a delimited file."""

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int | np.integer) -> str:
        return f"{self.source}, {self.unit} {self.numbers[row]}"

    def error(self, row: int | np.integer, cause: str) -> DataError:
        return DataError(f"{self.place(row)}: {cause}")


@dataclass(frozen=True, kw_only=True)
class Cells(Numbered):
    """Some rows, as Arrow columns."""

    columns: dict[str, pa.Array]
    class_names: Mapping[str, list[str]] = field(default_factory=dict)
    """By column, all the values that it may have, in the order that a `Dataset` numbers them."""

    def where(self, keep: np.ndarray) -> "Cells":
        columns = {name: column.filter(keep) for name, column in self.columns.items()}
        return replace(self, columns=columns, numbers=self.numbers[keep])

    def as_records(self) -> "Records":
        records = pa.table(self.columns).to_pylist()
        return Records(
            source=self.source,
            numbers=self.numbers,
            unit=self.unit,
            separator=self.separator,
            records=records,
        )

    def as_text(self, wanted: NamedColumns) -> "Cells":
        """The wanted columns, as strings. A missing value is an empty one."""
        names = list(self.columns)
        columns = {}
        for name, place in wanted.places(names, self.source).items():
            column = self.columns[names[place]]
            if name in wanted.lists and pa.types.is_nested(column.type):
                column = pa.array([_value_as_text(value, may_be_list=True) for value in column.to_pylist()])
            try:
                column = column.cast(pa.string()).fill_null("")
            except pa.ArrowException:
                raise DataError(f"{self.source}: {name!r} holds {column.type}, and not one value.") from None
            columns[name] = column if wanted.verbatim else pc.utf8_trim_whitespace(column)
        class_names = {
            name: self.class_names[names[place]]
            for name, place in wanted.places(names, self.source).items()
            if names[place] in self.class_names
        }
        return replace(self, columns=columns, class_names=class_names)


@dataclass(frozen=True, kw_only=True)
class Records(Numbered):
    """Some rows, as dicts."""

    records: Sequence[Mapping[str, Any]]

    def as_text(self, wanted: NamedColumns) -> Cells:
        """The wanted columns, as strings. Each record may have other keys, in another order."""
        if wanted.every_column:
            names = dict.fromkeys(str(key) for record in self.records for key in record)
            wanted = replace(wanted, every_column=False, required=(), optional=list(names))
        texts: dict[str, list[str]] = {name: [] for name in (*wanted.required, *wanted.optional)}
        known_keys: dict[tuple[str, ...], dict[str, str]] = {}
        for row, record in enumerate(self.records):
            header = tuple(record)
            if header not in known_keys:
                places = wanted.places(list(map(str, header)), self.place(row))
                known_keys[header] = {name: header[place] for name, place in places.items()}
            keys = known_keys[header]
            for name, column in texts.items():
                value = record[keys[name]] if name in keys else ""
                try:
                    column.append(
                        value if type(value) is str else _value_as_text(value, name in wanted.lists)
                    )
                except TypeError as error:
                    raise self.error(row, f"{name!r} holds {error}, and not one value.") from None

        present = {name for keys in known_keys.values() for name in keys}
        columns = {name: self._array(column) for name, column in texts.items() if name in present}
        if not wanted.verbatim:
            columns = {name: pc.utf8_trim_whitespace(column) for name, column in columns.items()}
        return Cells(
            source=self.source,
            numbers=self.numbers,
            unit=self.unit,
            separator=self.separator,
            columns=columns,
        )

    def _array(self, texts: list[str]) -> pa.Array:
        try:
            return pa.array(texts, pa.string())
        except UnicodeEncodeError as error:
            raise DataError(f"{self.source} holds text that is not Unicode: {error.reason}.") from None


def _value_as_text(value: Any, may_be_list: bool) -> str:
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | tuple | set | dict):
        if not may_be_list:
            raise TypeError("a list or an object")
        return json.dumps(value, default=list)
    if isinstance(value, bytes):
        raise TypeError("bytes")
    return json.dumps(value) if isinstance(value, bool) else str(value)
