"""Tells whether a tab-separated file has CSV quoting.

pandas, R and Excel wrap cells in quotes. GLUE and MIND do not, and their cells may start with a quote.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import bad_line

_WRAPPED = r'"[^"]*(?:""[^"]*)*"'
_AS_WRITERS_QUOTE = rf'^(?:(?: *{_WRAPPED} *|[^"\t\n]*)[\t\n])*'
"""A writer that quotes wraps every cell that has a quote in it."""
_UNFINISHED_CELL = r'(?:"[^"]*(?:""[^"]*)*)?'
_NUMBER = re.compile(r"-?[\d.,]+")


def has_quoted_cells(file: object, text: str, is_whole_file: bool) -> bool:
    """`text` is whole lines from the file's start. It is an error if both readings hold, with other rows."""
    if '"' not in text:
        return False
    first_line = text.lstrip().partition("\n")[0]
    if re.fullmatch(rf"{_WRAPPED}(?:\t{_WRAPPED})+", first_line):
        return True
    pattern = _AS_WRITERS_QUOTE + ("$" if is_whole_file else f"{_UNFINISHED_CELL}$")
    if not pc.match_substring_regex(pa.scalar(text), pattern).as_py():
        return False

    wrapped = list(re.finditer(_WRAPPED, text))
    spanning = [cell for cell in wrapped if "\t" in cell[0] or "\n" in cell[0]]
    rows_if_quoted = _rows(re.sub(_WRAPPED, '"', text))
    if not spanning:
        every_row_has_one = sum('"' in row for row in rows_if_quoted) >= len(rows_if_quoted) - 1
        return every_row_has_one or all(_needs_quotes(cell[0]) for cell in wrapped)

    rows_if_unquoted = _rows(text)
    if not _is_rectangular(rows_if_unquoted):
        return True
    if not _is_rectangular(rows_if_quoted if is_whole_file else rows_if_quoted[:-1]):
        return False
    if _has_foreign_cells(rows_if_unquoted, rows_if_quoted):
        return True
    raise bad_line(
        file,
        text.count("\n", 0, spanning[0].start()) + 1,
        "a quote here either opens a cell that spans lines, or is part of the text. "
        "Set quoted to true if pandas, R or a spreadsheet wrote this file, and otherwise to false.",
    )


def _rows(text: str) -> list[list[str]]:
    return [line.split("\t") for line in text.split("\n") if line.strip()]


def _needs_quotes(wrapped: str) -> bool:
    content = wrapped[1:-1]
    return not content or any(sign in content for sign in ',;"')


def _is_rectangular(rows: list[list[str]]) -> bool:
    """Rows of one cell at the top are a title."""
    widths = [len(row) for row in rows]
    first = next((number for number, width in enumerate(widths) if width > 1), 0)
    return len(set(widths[first:])) <= 1


def _has_foreign_cells(rows_if_unquoted: list[list[str]], rows_if_quoted: list[list[str]]) -> bool:
    """Whether the extra rows of the unquoted reading break a column of numbers or of few values."""
    width = len(rows_if_unquoted[-1])
    for column in range(width):
        usual = [row[column] for row in rows_if_quoted if len(row) == width][1:]
        every = [row[column] for row in rows_if_unquoted if len(row) == width][1:]
        known = set(usual)
        extra = [cell for cell in every if cell not in known]
        if '"' in known or not usual or len(extra) < len(every) - len(usual):
            continue
        if all(map(_NUMBER.fullmatch, usual)):
            if not any(map(_NUMBER.fullmatch, extra)):
                return True
        elif 4 * len(known) <= len(usual):
            return True
    return False
