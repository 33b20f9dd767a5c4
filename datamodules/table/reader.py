"""Reads the wanted columns of CSV, TSV, JSON lines and Parquet files as text, with each row's place."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.formats.delimited import Rows, map_rows
from datamodules.core.formats.records import file_kind, json_records, parquet_batches
from datamodules.core.sources.files import RawFile
from datamodules.table.header import find_header, places_of

Transform = Callable[[dict[str, Any]], Mapping[str, Any] | None]


class Cells(NamedTuple):
    """Some rows of one file, as columns of strings."""

    file: RawFile
    columns: dict[str, pa.Array]
    lines: np.ndarray
    separator: str = ""

    def error(self, row: int | np.integer, cause: str) -> DataError:
        place = "row" if file_kind(self.file) == "parquet" else "line"
        return DataError(f"{self.file}, {place} {self.lines[row]}: {cause}")

    def where(self, keep: np.ndarray) -> "Cells":
        return self._replace(
            columns={n: c.filter(keep) for n, c in self.columns.items()}, lines=self.lines[keep]
        )


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, list | dict):
        raise TypeError("a list or an object")
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Reader:
    required: Sequence[str]
    optional: Sequence[str]
    """Columns that a file may lack."""
    columns: Sequence[str] | None
    """The names for a file with no header."""
    quoted: bool | None
    transform: Transform | None
    count: Callable[[str, int], None]

    def read(self, file: RawFile) -> Iterator[Cells]:
        read = {"json": self._json, "parquet": self._parquet, "plain": self._delimited}[file_kind(file)]
        return (cells for cells in read(file) if len(cells.lines))

    def _places(self, header: Sequence[str], where: object) -> dict[str, int]:
        places = {name: places_of(name, header) for name in (*self.required, *self.optional)}
        for name, found in places.items():
            if len(found) > 1:
                raise DataError(f"{where}: more than one column is named {name!r}.")
            if not found and name in self.required:
                names = ", ".join(quote(cell.strip(), 30) for cell in header[:40])
                raise DataError(
                    f"{where}: there is no column {name!r}. The columns are: {names}. "
                    "Choose with text and label. If the file has no header, name its columns with columns."
                )
        return {name: found[0] for name, found in places.items() if found}

    def _records(self, file: RawFile, records: Mapping[int, Mapping[str, Any]], separator: str = "") -> Cells:
        """The slow way, a row at a time: for JSON, and for a transform."""
        known: dict[tuple[str, ...], dict[str, int]] = {}
        columns: dict[str, list[str]] = {name: [] for name in (*self.required, *self.optional)}
        lines = []
        for line, given in records.items():
            try:
                record = self.transform(dict(given)) if self.transform else given
            except Exception as error:
                error.add_note(f"The transform was given {file}, line {line}.")
                raise
            if record is None:
                self.count("rows left out by the transform", 1)
                continue
            if not isinstance(record, Mapping):
                raise bad_line(file, line, "the transform returned neither a dict nor None.")
            if (header := tuple(record)) not in known:
                known[header] = self._places(header, f"{file}, line {line}")
            for name, column in columns.items():
                try:
                    column.append(
                        _as_text(record[header[known[header][name]]]) if name in known[header] else ""
                    )
                except TypeError as error:
                    raise bad_line(file, line, f"{name!r} holds {error}, and not one value.") from None
            lines.append(line)
        return Cells(
            file, {name: pa.array(c, pa.string()) for name, c in columns.items()}, np.array(lines), separator
        )

    def _json(self, file: RawFile) -> Iterator[Cells]:
        return (self._records(file, records) for records in json_records(file))

    def _parquet(self, file: RawFile) -> Iterator[Cells]:
        for first, batch in parquet_batches(file, 1 << 15):
            if self.transform:
                yield self._records(file, dict(enumerate(batch.to_pylist(), first)))
                continue
            columns = {}
            for name, place in self._places(batch.schema.names, file).items():
                try:
                    columns[name] = pc.utf8_trim_whitespace(batch[place].cast(pa.string()).fill_null(""))
                except pa.ArrowException:
                    raise DataError(
                        f"{file}: {name!r} holds {batch[place].type}, and not one value."
                    ) from None
            yield Cells(file, columns, first + np.arange(len(batch)))

    def _delimited(self, file: RawFile) -> Iterator[Cells]:
        header, line, above, layout = find_header(file, self.required, self.columns, self.quoted)
        self.count("rows above a header left out", above)
        if not self.transform:  # which may read any column, and make the wanted ones
            layout = replace(layout, places=self._places(header, f"{file}, line {line}"))

        def columns(rows: Rows) -> Cells:
            return Cells(
                file, {name: rows.text(name) for name in layout.places}, rows.lines, layout.separator
            )

        for cells in map_rows(columns, file, layout):
            # Files that were joined end to end repeat their header.
            names = (pc.equal(cells.columns[n], header[p].strip()) for n, p in layout.places.items())
            repeated = np.all([same.to_numpy(zero_copy_only=False) for same in names], axis=0)
            if len(layout.places) > 1 and repeated.any():
                self.count("repeated header rows left out", int(repeated.sum()))
                cells = cells.where(~repeated)
            if self.transform:
                rows = pa.table(cells.columns).to_pylist()
                cells = self._records(
                    file, dict(zip(cells.lines.tolist(), rows, strict=True)), layout.separator
                )
            yield cells
