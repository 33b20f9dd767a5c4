"""Finds a delimited file's separator and header."""

from collections.abc import Sequence
from typing import NamedTuple

from datamodules.core.errors import DataError
from datamodules.core.formats.delimited import SEPARATORS, Layout, read_head, sample_rows, usual_width
from datamodules.core.sources.files import Block, RawFile

Row = tuple[int, list[str]]
"""A line number and its cells."""


class Header(NamedTuple):
    names: Sequence[str]
    line: int
    rows_above: int
    layout: Layout
    """With every column."""


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def places_of(name: str, header: Sequence[str]) -> list[int]:
    """Where `name` is. Letter case and spacing count only if they tell two columns apart."""
    exact = [place for place, cell in enumerate(header) if cell.strip() == name]
    return exact or [place for place, cell in enumerate(header) if _plain(cell) == _plain(name)]


class _Reading:
    """A file's first rows under one separator."""

    def __init__(self, head: Block, separator: str, quoted: bool | None, wanted: Sequence[str]) -> None:
        self.separator = separator
        self.quoted = (separator != "\t" or _all_quoted(head)) if quoted is None else quoted
        self.rows = sample_rows(head, separator, self.quoted)
        self.width = usual_width(self.rows)
        named = [row for row in self.rows if all(places_of(name, row[1]) for name in wanted)]
        self.named = [row for row in named if len(row[1]) >= self.width] or named

    @property
    def header(self) -> Row:
        """The first row with the wanted names, or else the first full one, which a title is not."""
        full = [row for row in self.rows if len(row[1]) == self.width and all(map(str.strip, row[1][1:2]))]
        return (self.named or full or self.rows)[0]

    def merit(self, columns: Sequence[str] | None) -> tuple[bool, int]:
        if columns:
            return self.width == len(columns), self.width
        return bool(self.named), len(self.header[1])


def _all_quoted(head: Block) -> bool:
    rows = sample_rows(head, "\t", quoted=False)
    edges = (cell for _, cells in rows[-2:] for cell in (cells[0], cells[-1]))
    return usual_width(rows) > 1 and all(cell.strip().startswith('"') for cell in edges)


def find_header(
    file: RawFile, wanted: Sequence[str], columns: Sequence[str] | None, quoted: bool | None
) -> Header:
    """`columns` names the columns of a file that has no header. In a tie, the file's ending decides."""
    head, name = read_head(file), file.name.lower()
    usual = "\t" if ".tsv" in name or ".txt" in name else ","
    readings = [
        _Reading(head, separator, quoted, wanted) for separator in sorted(SEPARATORS, key=usual.__ne__)
    ]
    if not all(reading.rows for reading in readings):
        raise DataError(f"{file} has only separators in its first rows.")
    best = max(readings, key=lambda reading: reading.merit(columns))
    line, cells = best.rows[0] if columns else best.header
    names = list(columns or cells)
    if columns:
        first_line = line + (list(map(_plain, cells)) == list(map(_plain, columns)))
    else:
        first_line = line + 1 + "".join(cells).count("\n")
        while len(names) > best.width and not names[-1].strip():  # only the header ends with a separator
            names.pop()
    places = {name.strip(): place for place, name in enumerate(names)}
    layout = Layout(best.separator, best.quoted, len(names), places, first_line)
    return Header(names, line, sum(number < line for number, _ in best.rows), layout)
