"""Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

from datamodules.core.errors import DataError
from datamodules.core.formats.arrow_files import seekable
from datamodules.core.formats.layout import Row
from datamodules.core.sources.archives import require_ratio
from datamodules.core.sources.files import RawFile, reading

MAX_CELLS = 20_000_000
"""In the rectangle from A1 to a sheet's last row and column. The reader gives each of them memory."""

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]{1,7})(\d{1,10})"[^>]*(?<!/)>(?!</)')
_SHARED_TEXT_USE = re.compile(rb'\st="s"[^>]*>\s*<(?:\w+:)?v>(\d{1,10})<')
_SHARED_TEXT_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")


def read_sheets(file: RawFile) -> Iterator[tuple[str, list[Row]]]:
    """The name and the rows of each sheet that has any. Rows have the spreadsheet's own numbers."""
    from python_calamine import CalamineError, CalamineWorkbook

    with seekable(file) as (stream, packed_size), reading(file, CalamineError, UnicodeError):
        if zipfile.is_zipfile(stream):
            with zipfile.ZipFile(stream) as archive:
                _require_within_limits(file, archive, packed_size)
        stream.seek(0)
        workbook = CalamineWorkbook.from_filelike(stream)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            _require_few_cells(file, sheet.height * sheet.width)
            if sheet.start:
                numbered = enumerate(sheet.to_python(skip_empty_area=True), sheet.start[0] + 1)
                yield name, [Row(number, list(map(_as_text, cells))) for number, cells in numbered]


def _require_within_limits(file: RawFile, archive: zipfile.ZipFile, packed_size: int) -> None:
    """Measure a workbook before it is loaded. Reading each part also checks its checksum."""
    unpacked = sum(entry.file_size for entry in archive.infolist())
    require_ratio(file, unpacked, packed_size)
    text_lengths: list[int] = []
    uses: Counter[bytes] = Counter()
    for entry in archive.infolist():
        part = archive.read(entry)
        if entry.filename.lower().endswith("sharedstrings.xml"):
            text_lengths = list(map(len, _SHARED_TEXT_END.split(part)))
        else:
            _require_few_cells(file, _area(part))
            uses.update(_SHARED_TEXT_USE.findall(part))
    for number, count in uses.items():
        if int(number) < len(text_lengths):
            unpacked += (count - 1) * text_lengths[int(number)]
    require_ratio(file, unpacked, packed_size)


def _area(sheet: bytes) -> int:
    columns = set()
    last_row = 0
    for cell in _FILLED_CELL.finditer(sheet):
        columns.add(cell[1])
        last_row = max(last_row, int(cell[2]))
    return last_row * max(map(_column_number, columns), default=0)


def _column_number(letters: bytes) -> int:
    """A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _require_few_cells(file: RawFile, cells: int) -> None:
    if cells > MAX_CELLS:
        raise DataError(
            f"{file} has a sheet that spans over {MAX_CELLS:,} cells, which is the limit. "
            "Delete any stray cell far from the table, or save the table as CSV."
        )


def _as_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else str(cell)
