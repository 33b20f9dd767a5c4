"""Excel and OpenDocument workbooks."""

import datetime
import zipfile
from collections.abc import Iterator
from typing import Any

from datamodules.core.errors import DataError
from datamodules.core.formats.arrow_files import seekable
from datamodules.core.formats.layout import Row
from datamodules.core.sources.archives import require_ratio
from datamodules.core.sources.files import RawFile, reading

MAX_CELLS = 50_000_000


def read_sheets(file: RawFile) -> Iterator[tuple[str, list[Row]]]:
    """The name and the rows of each sheet that has any. Rows have the spreadsheet's own numbers."""
    from python_calamine import CalamineError, CalamineWorkbook

    with seekable(file) as stream, reading(file, CalamineError):
        if zipfile.is_zipfile(stream):
            with zipfile.ZipFile(stream) as archive:
                require_ratio(file, sum(entry.file_size for entry in archive.infolist()), file.packed_size)
                if archive.testzip():
                    raise zipfile.BadZipFile("a checksum is wrong")
        stream.seek(0)
        workbook = CalamineWorkbook.from_filelike(stream)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name)
            if sheet.height * sheet.width > MAX_CELLS:
                raise DataError(f"{file} has over {MAX_CELLS:,} cells, which is the limit. Save it as CSV.")
            if sheet.start:
                numbered = enumerate(sheet.to_python(), sheet.start[0] + 1)
                yield name, [Row(number, list(map(_as_text, cells))) for number, cells in numbered]


def _as_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else str(cell)
