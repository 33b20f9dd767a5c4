"""The one place that finds how a delimited file is written: its separator, its quoting and its header."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.formats import lines
from datamodules.core.formats.lines import Block, read_blocks
from datamodules.core.formats.quoting import has_quoted_cells
from datamodules.core.sources.files import RawFile

SEPARATORS = "\t,;|"
SAMPLE_ROWS = 50
_SAMPLE_BYTES = 1 << 15


class Row(NamedTuple):
    line: int
    cells: list[str]


class Header(NamedTuple):
    names: Sequence[str]
    """Empty if the file has none."""
    line: int
    places: Mapping[str, int]
    """Where each wanted column is."""
    width: int
    first_line: int
    """Of the data."""
    rows_above: int = 0


@dataclass(frozen=True)
class Layout:
    """How one file is written."""

    separator: str
    quoted: bool
    header: Header
    keep_blank_rows: bool = False


@dataclass(frozen=True, kw_only=True)
class Columns(ABC):
    """The columns to read, and what the user has said about the files."""

    delimiter: str | None = None
    quoted: bool | None = None
    keep_blank_rows: bool = False
    """For files to predict on, in which a row of empty cells needs its row of output too."""
    quoting_sample_bytes: int = 8 << 20
    """How far to look for quoted cells between tabs."""

    @abstractmethod
    def merit(self, rows: Sequence[Row], separator: str) -> tuple[int, ...]:
        """How well a file's first rows fit when they are cut at `separator`."""

    @abstractmethod
    def is_certain(self, rows: Sequence[Row], separator: str) -> bool:
        """Whether they fit so well that no other separator need be tried."""

    @abstractmethod
    def find_header(self, file: object, rows: Sequence[Row]) -> Header:
        """From a file's first rows."""


@dataclass(frozen=True, kw_only=True)
class NamedColumns(Columns):
    """Columns that a header names."""

    required: Sequence[str] = ()
    optional: Sequence[str] = ()
    """Columns that a file may lack."""
    every_column: bool = False
    """Read all columns, and let `required` only help to find the header."""
    all_names: Sequence[str] | None = None
    """For files with no header."""
    verbatim: bool = False
    """Keep the spaces around cells, and the spelling of numbers."""
    lists: Sequence[str] = ()
    """Columns whose cells may be lists, which are given as JSON."""
    hint: str = ""
    """Says how to choose other columns."""

    def merit(self, rows: Sequence[Row], separator: str) -> tuple[int, ...]:
        width = usual_width(rows)
        if self._takes_given_names(rows):
            return False, False, width == len(self.all_names or ()), width
        named = self._rows_with_the_names(rows)
        header_width = len(self._header_row(rows).cells)
        return bool(named), named[:1] == rows[:1], header_width, width <= header_width

    def is_certain(self, rows: Sequence[Row], separator: str) -> bool:
        header = rows[0].cells
        has_the_names = len(self.required) > 1 and all(places_of(name, header) for name in self.required)
        return has_the_names and usual_width(rows) == len(header)

    def _takes_given_names(self, rows: Sequence[Row]) -> bool:
        """A file with a header of those names goes by that, as its columns may be in another order."""
        if not self.all_names:
            return False
        first_cells = set(map(_plain, rows[0].cells))
        known = first_cells & set(map(_plain, self.all_names))
        has_wanted_names = known >= set(map(_plain, self.required))
        return not (has_wanted_names and (len(known) > 1 or known == first_cells))

    def find_header(self, file: object, rows: Sequence[Row]) -> Header:
        if self.all_names and self._takes_given_names(rows):
            names = list(self.all_names)
            line = first_line = rows[0].line
        else:
            line, names = self._header_row(rows)
            first_line = line + 1 + "".join(names).count("\n")
            width = usual_width(rows)
            if _has_row_names(names, [row for row in rows if row.line > line]):
                names = ["", *names]
            while len(names) > width and not names[-1].strip():  # only the header ends with a separator
                names = names[:-1]
        places = self.places(names, f"{file}, line {line}")
        rows_above = sum(row.line < line for row in rows)
        return Header(names, line, places, len(names), first_line, rows_above)

    def places(self, names: Sequence[str], where: object) -> dict[str, int]:
        if self.every_column:
            return {name.strip(): place for place, name in enumerate(names)}
        places = {}
        for name in (*self.required, *self.optional):
            found = places_of(name, names)
            if len(found) > 1:
                raise DataError(f"{where}: more than one column is named {name!r}.")
            if found:
                places[name] = found[0]
            elif name in self.required:
                listed = ", ".join(quote(cell.strip(), 30) for cell in names[:40])
                raise DataError(
                    f"{where}: there is no column {name!r}. The columns are: {listed}. {self.hint}"
                )
        return places

    def _rows_with_the_names(self, rows: Sequence[Row]) -> list[Row]:
        named = [row for row in rows if all(places_of(name, row.cells) for name in self.required)]
        width = usual_width(rows)
        return [row for row in named if len(row.cells) >= width] or named

    def _header_row(self, rows: Sequence[Row]) -> Row:
        """The first row with the wanted names, or else the first full one, which a title is not."""
        width = usual_width(rows)
        full = [row for row in rows if len(row.cells) == width and all(map(str.strip, row.cells[1:2]))]
        named = self._rows_with_the_names(rows) if self.required else []
        return (named or full or rows)[0]


def _has_row_names(header: Sequence[str], rows: Sequence[Row]) -> bool:
    """R's `write.table` numbers its rows, in a column that its header leaves out."""
    numbers = [row.cells[0] for row in rows if len(row.cells) == len(header) + 1]
    return len(rows) > 1 and len(set(filter(str.isdecimal, numbers))) == len(rows)


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def places_of(name: str, header: Sequence[str]) -> list[int]:
    """Where `name` is. Letter case and spacing count only if they tell two columns apart."""
    exact = [place for place, cell in enumerate(header) if cell.strip() == name]
    return exact or [place for place, cell in enumerate(header) if _plain(cell) == _plain(name)]


@dataclass(frozen=True, kw_only=True)
class PublishedColumns(Columns):
    """A published table's columns in their order. A file needs no header."""

    patterns: Mapping[str, str]
    """For the names that headers give each column, in lower case and with letters and digits only."""
    required: int
    """How many of the first columns every file has."""
    quoting_sample_bytes: int = _SAMPLE_BYTES

    def merit(self, rows: Sequence[Row], separator: str) -> tuple[int, ...]:
        return min(usual_width(rows), self.required), separator == "\t"

    def is_certain(self, rows: Sequence[Row], separator: str) -> bool:
        return separator == "\t" and usual_width(rows) >= self.required

    def find_header(self, file: object, rows: Sequence[Row]) -> Header:
        header = Row(rows[0].line, [])
        for index, row in enumerate(rows):
            if self.is_header(row.cells):
                header = row
            elif not self._is_title(row.cells):
                width = max(usual_width(rows[index:]), self.required)
                try:
                    places = self.places(header.cells, [record.cells for record in rows[index:]], width)
                except DataError as error:
                    raise bad_line(file, header.line if header.cells else row.line, str(error)) from None
                present = {name: place for name, place in places.items() if place < width}
                line_above = rows[index - 1].line if index else 0
                first_line = line_above + 1 if self.keep_blank_rows else row.line
                return Header(header.cells, header.line, present, width, first_line)
        cause = f"no row has the {self.required} fields of a record. The file has no data."
        raise bad_line(file, rows[0].line, cause)

    def named_in(self, cells: Sequence[str]) -> dict[str, int]:
        plain_cells = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        named = {}
        for name, pattern in self.patterns.items():
            places = [place for place, cell in enumerate(plain_cells) if re.fullmatch(pattern, cell)]
            if places:
                named[name] = places[0]
        return named

    def is_header(self, cells: Sequence[str]) -> bool:
        return 2 * len(self.named_in(cells)) >= self.required

    def places(self, header: Sequence[str], records: Sequence[Sequence[str]], width: int) -> dict[str, int]:
        """Where each column is, given the header if there is one and the first records."""
        named = self.named_in(header)
        published = {name: place for place, name in enumerate(self.patterns)}
        if all(published[name] == place for name, place in named.items()):
            return published
        missing = [name for name in list(published)[: self.required] if name not in named]
        if missing:
            raise DataError(f"the columns are in another order, and none is named {missing[0]!r}.")
        return named

    def _is_title(self, cells: Sequence[str]) -> bool:
        """Prose above the data, or columns numbered from 0. A short record starts with an id instead."""
        filled = [cell.strip() for cell in cells if cell.strip()]
        if len(filled) >= self.required and filled == [str(number) for number in range(len(filled))]:
            return True
        return len(filled) <= 2 and not re.match(r"\S*\d\b", filled[0])


def find_layout(file: RawFile, columns: Columns) -> Layout:
    head = next((block for block in read_blocks(file, _SAMPLE_BYTES) if block.data.strip()), None)
    if head is None:
        raise DataError(f"{file} is empty.")
    readings = []
    for separator in _separators(file, columns):
        quoted = (
            _is_quoted(head, separator, columns.quoting_sample_bytes)
            if columns.quoted is None
            else columns.quoted
        )
        rows = sample_rows(head, separator, quoted)
        if not rows:
            raise DataError(f"{file} has only separators in its first rows.")
        readings.append((separator, quoted, rows))
        if columns.is_certain(rows, separator):
            break
    separator, quoted, rows = max(readings, key=lambda reading: columns.merit(reading[2], reading[0]))
    return Layout(separator, quoted, columns.find_header(file, rows), columns.keep_blank_rows)


def _separators(file: RawFile, columns: Columns) -> list[str]:
    """The candidates. The one that the file's ending suggests is first, and wins a tie."""
    if columns.delimiter:
        return [columns.delimiter]
    suggested = "\t" if file.plain_name.endswith((".tsv", ".tab", ".txt")) else ","
    return [suggested, *SEPARATORS.replace(suggested, "")]


def _is_quoted(head: Block, separator: str, sample_bytes: int) -> bool:
    if separator != "\t":
        return True
    if b"\t" not in head.data and head.file.plain_name.endswith(".csv"):
        return False
    sample = next(read_blocks(head.file, sample_bytes))
    if b'"' not in sample.data:
        return False
    return has_quoted_cells(head.file, sample.decode(), len(sample.data) < sample_bytes // 2)


def sample_rows(block: Block, separator: str, quoted: bool) -> list[Row]:
    rows = parse_rows(block, separator, quoted, strict=False)
    filled = (Row(line, cells) for line, cells in rows if "".join(cells).strip())
    return list(islice(filled, SAMPLE_ROWS))


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def parse_rows(block: Block, separator: str, quoted: bool, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The line that each row starts on, and its cells."""
    text = io.StringIO(block.decode().replace("\r", " "), newline="\n")
    csv.field_size_limit(max(csv.field_size_limit(), lines.MAX_LINE_BYTES))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    # Inside a quoted cell, a quote is doubled or closes the cell.
    opens_after_space = f'{re.escape(separator)} "[^"\n{re.escape(separator)}]'
    skip_spaces = separator != " " and re.search(opens_after_space.encode(), block.data) is not None
    reader = csv.reader(
        text, delimiter=separator, quoting=quoting, skipinitialspace=skip_spaces, strict=strict
    )
    line = block.first_line
    try:
        for cells in reader:
            yield line, cells
            line = block.first_line + reader.line_num
    except csv.Error as error:
        cause = f"a quoted cell is not closed properly ({error})."
        hint = "In a table whose quotes are text, set quoted=False."
        if b'\\"' in block.data:
            hint = "A quote inside a cell must be doubled, and not written after a backslash."
        raise bad_line(block.file, line, f"{cause} {hint}") from None
