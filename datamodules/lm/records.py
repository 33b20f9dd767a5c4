"""The text of each record of a table, of JSON or of data in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.blocks import Cells, Count, Records
from datamodules.core.formats.json_files import json_records
from datamodules.core.formats.layout import NamedColumns, places_of
from datamodules.core.formats.reader import format_of, read_typed
from datamodules.core.sources.files import RawFile

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def _ignore(what: str, number: int) -> None:
    pass


@dataclass(frozen=True)
class TextColumn:
    """Where the text is, and what the user has said about the files."""

    name: str
    delimiter: str | None = None
    quoted: bool | None = None
    keeps_every_row: bool = False
    """For files to predict on, in which a blank row or a null needs its row of output too."""

    def texts(self, source: Any, rows: int, count: Count = _ignore) -> Iterator[pa.Array]:
        """Blocks of up to `rows` texts, with the spaces around them."""
        wanted = NamedColumns(
            required=[self.name],
            delimiter=self.delimiter,
            quoted=self.quoted,
            keep_blank_rows=self.keeps_every_row,
            verbatim=format_of(source) != "json",  # in JSON, a number is not a text
            hint="Choose with text_field.",
        )
        for block in read_typed(source, wanted, count, rows):
            if isinstance(block, Records):
                yield from self._of_records(block, rows)
            else:
                yield from self._of_cells(block, wanted, rows)

    def texts_of_json(self, file: RawFile, rows: int, block_bytes: int) -> Iterator[pa.Array]:
        """The same for a JSON file whose name does not say so."""
        for lines, records in json_records(file, block_bytes):
            yield from self._of_records(Records(source=file, numbers=np.array(lines), records=records), rows)

    def _of_cells(self, block: Cells, wanted: NamedColumns, rows: int) -> Iterator[pa.Array]:
        names = list(block.columns)
        column = block.columns[names[wanted.places(names, block.source)[self.name]]]
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        is_all_null = column.null_count == len(column)
        if kind not in _TEXT_TYPES and not is_all_null:
            raise DataError(
                f"{block.source} has no text column {self.name!r}: that one holds {kind}. "
                "Choose with text_field."
            )
        if column.null_count and not self.keeps_every_row:
            raise self._null_error(block, pc.index(column.is_null(), True).as_py())
        for start in range(0, len(column), rows):
            yield column[start : start + rows].cast(pa.string()).fill_null("")

    def _of_records(self, block: Records, rows: int) -> Iterator[pa.Array]:
        texts = [record.get(self.name) for record in block.records]
        checked = [
            text if type(text) is str else self._look_closer(block, row) for row, text in enumerate(texts)
        ]
        for start in range(0, len(checked), rows):
            try:
                yield pa.array(checked[start : start + rows], pa.string())
            except UnicodeEncodeError as error:
                raise DataError(f"{block.source} holds text that is not Unicode: {error.reason}.") from None

    def _look_closer(self, block: Records, row: int) -> str:
        """For a record that has no plain string under the very name."""
        record = block.records[row]
        keys = list(record)
        places = places_of(self.name, list(map(str, keys)))
        if len(places) == 1:
            value = record[keys[places[0]]]
            if isinstance(value, str):
                return str(value)
            if value is None or (isinstance(value, float) and math.isnan(value)):
                if not self.keeps_every_row:
                    raise self._null_error(block, row)
                return ""
        listed = ", ".join(map(quote, keys))[:200]
        raise block.error(row, f"there is no text under {self.name!r} (text_field). The keys: {listed}.")

    def _null_error(self, block: Cells | Records, row: int) -> DataError:
        return block.error(row, f"{self.name!r} is null. Remove the row, or give it an empty text.")
