"""The one reader: any source of rows, in blocks that know their line numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.arrow_files import arrow_tables, parquet_tables
from datamodules.core.formats.blocks import Cells, Count, Records
from datamodules.core.formats.delimited import Rows, map_rows
from datamodules.core.formats.json_files import json_records
from datamodules.core.formats.layout import SAMPLE_ROWS, Header, NamedColumns, Row, find_layout
from datamodules.core.formats.spreadsheets import read_sheets
from datamodules.core.sources import archives, names
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.memory import InMemory

_ROWS_AT_ONCE = 1 << 15
_FORMATS = {
    "json": (".jsonl", ".ndjson", ".json"),
    "parquet": (".parquet", ".pq", ".parquet.gzip", ".parquet.snappy"),
    "arrow": (".arrow", ".feather", ".ipc"),
    "spreadsheet": names.SPREADSHEET_ENDINGS,
    "delimited": (".csv", ".tsv", ".tab"),
}
EVERY_COLUMN = NamedColumns(every_column=True)


def format_of(source: Any) -> str:
    """`json`, `parquet`, `arrow`, `spreadsheet`, `delimited` or `text` by a file's ending, or `memory`."""
    if not isinstance(source, RawFile):
        return "memory"
    name = source.plain_name
    if archives.is_tar(name) or archives.is_zip(name):
        raise DataError(f"{source} is packed in a way that is not read. Unpack it.")
    if name.endswith(names.BINARY_ENDINGS):
        raise DataError(f"{source} is binary data, in a format that is not read. Save it as text or Parquet.")
    return next((kind for kind, endings in _FORMATS.items() if name.endswith(endings)), "text")


def _ignore(what: str, number: int) -> None:
    pass


def read_columns(source: Any, wanted: NamedColumns, count: Count = _ignore) -> Iterator[Cells]:
    """The wanted columns, as text."""
    is_text = format_of(source) in ("delimited", "text", "spreadsheet")
    for block in read_typed(source, wanted, count):
        yield block if is_text and isinstance(block, Cells) else block.as_text(wanted)


def read_records(
    source: Any, wanted: NamedColumns = EVERY_COLUMN, count: Count = _ignore
) -> Iterator[Records]:
    """Whole rows as dicts, with values of the types that the source has."""
    for block in read_typed(source, replace(wanted, every_column=True), count):
        yield block if isinstance(block, Records) else block.as_records()


def read_typed(
    source: Any, wanted: NamedColumns, count: Count = _ignore, rows: int = _ROWS_AT_ONCE
) -> Iterator[Cells | Records]:
    """Rows in the form that costs least, with at least the wanted columns. No block is empty."""
    kind = format_of(source)
    blocks: Iterator[Cells | Records]
    if kind == "memory":
        blocks = _in_memory(source) if isinstance(source, InMemory) else source.blocks(count)
    elif kind == "json":
        blocks = _json(source, wanted, rows)
    elif kind in ("parquet", "arrow"):
        blocks = _columnar(source, kind, wanted, rows)
    elif kind == "spreadsheet":
        blocks = _spreadsheet(source, wanted, count)
    else:
        blocks = _delimited(source, wanted, count)
    return (block for block in blocks if len(block))


def _json(file: RawFile, wanted: NamedColumns, rows: int) -> Iterator[Records]:
    size = None if rows >= _ROWS_AT_ONCE else rows << 9
    for lines, records in json_records(file, size, numbers_as_text=wanted.verbatim):
        yield Records(source=file, numbers=np.array(lines), records=records)


def _numbered(source: Any, tables: Iterator[pa.Table]) -> Iterator[Cells]:
    first = 1
    for table in tables:
        if len(set(table.column_names)) < table.num_columns:
            raise DataError(f"{source}: more than one column has the same name.")
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        yield Cells(source=source, numbers=first + np.arange(len(table)), unit="row", columns=columns)
        first += len(table)


def _columnar(file: RawFile, kind: str, wanted: NamedColumns, rows: int) -> Iterator[Cells]:
    def choose(header: list[str]) -> list[str]:
        return [header[place] for place in sorted(set(wanted.places(header, file).values()))]

    read = parquet_tables if kind == "parquet" else arrow_tables
    return _numbered(file, read(file, rows, choose))


def _in_memory(source: InMemory) -> Iterator[Cells | Records]:
    if source.dicts is None:
        for cells in _numbered(source, source.tables()):
            yield _with_class_names(cells, source.class_names)
        return
    for start in range(0, len(source.dicts), _ROWS_AT_ONCE):
        records = source.dicts[start : start + _ROWS_AT_ONCE]
        block = Records(
            source=source, numbers=start + 1 + np.arange(len(records)), unit="row", records=records
        )
        for row, record in enumerate(records):
            if not isinstance(record, Mapping):
                raise block.error(row, f"it is a {type(record).__name__}, and not a dict.")
        yield block


def _with_class_names(cells: Cells, class_names: Mapping[str, list[str]]) -> Cells:
    """Put each class's name in place of its number. -1 stays, as the mark of a row with no label."""
    columns = dict(cells.columns)
    for name, classes in class_names.items():
        columns[name] = pa.array(["-1", *classes]).take(pc.add(columns[name], 1))
    return replace(cells, columns=columns, class_names=class_names)


def _delimited(file: RawFile, wanted: NamedColumns, count: Count) -> Iterator[Cells]:
    layout = find_layout(file, wanted)
    count("rows above a header left out", layout.header.rows_above)

    def cells_of(rows: Rows) -> tuple[Cells, Rows]:
        data = rows.where(~_repeats_header(rows, layout.header))
        read = data.verbatim if wanted.verbatim else data.text
        columns = {name: read(name) for name in layout.header.places}
        return Cells(source=file, numbers=data.lines, separator=layout.separator, columns=columns), rows

    for cells, rows in map_rows(cells_of, file, layout):
        count("repeated header rows left out", len(rows) - len(cells))
        count("rows with a quoted cell that spans lines", rows.spanning)
        yield cells


def _repeats_header(rows: Rows, header: Header) -> np.ndarray:
    """Files that were joined end to end repeat their header."""
    repeats = np.full(len(rows), header.width > 1)
    for place, name in enumerate(header.names):
        if repeats.any():
            repeats &= np.asarray(pc.equal(rows.column(place), name.strip()))
    return repeats


def _spreadsheet(file: RawFile, wanted: NamedColumns, count: Count) -> Iterator[Cells]:
    """The one sheet that has the wanted columns."""
    tables = {}
    refusals = []
    for name, rows in read_sheets(file):
        filled = [row for row in rows if "".join(row.cells).strip()]
        try:
            if filled:
                tables[name] = (wanted.find_header(file, filled[:SAMPLE_ROWS]), rows)
        except DataError as refusal:
            refusals.append(refusal)
            count(f"sheets not read, which lack the columns: {quote(name)} of {file.name}", 1)
    if len(tables) > 1:
        sheets = " and ".join(map(quote, list(tables)[:2]))
        raise DataError(f"{file}: the sheets {sheets} could both be meant. Save one as a file of its own.")
    if not tables:
        raise refusals[0] if refusals else DataError(f"{file} is empty.")
    header, rows = next(iter(tables.values()))
    count("rows above a header left out", header.rows_above)
    yield _sheet_cells(file, header, rows, wanted)


def _sheet_cells(file: RawFile, header: Header, rows: Sequence[Row], wanted: NamedColumns) -> Cells:
    rows = [row for row in rows if row.line > header.line or row.line == header.first_line]
    if not wanted.keep_blank_rows:
        rows = [row for row in rows if "".join(row.cells).strip()]
    if rows and len(rows[0].cells) < header.width:
        raise DataError(f"{file} has {len(rows[0].cells)} columns, not {header.width}.")
    columns = {}
    for name, place in header.places.items():
        column = pa.array([row.cells[place] for row in rows], pa.string())
        columns[name] = column if wanted.verbatim else pc.utf8_trim_whitespace(column)
    return Cells(source=file, numbers=np.array([row.line for row in rows]), unit="row", columns=columns)
