"""Terabyte's days, and what its two layouts call them."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from datamodules.core.errors import DataError
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.splits import both_meant

DAYS = 24
_FIRST_DAY = date(2015, 2, 15)


def day_folder(day: int) -> str:
    return f"day={_FIRST_DAY + timedelta(day)}"


_DAY_OF_FOLDER = {day_folder(day): day for day in range(DAYS)}


def _day_in_name(source: Any) -> int | None:
    match = re.fullmatch(r"day_(\d+)(\.\w+)?", source.plain_name)
    return int(match[1]) if match else None


def day_of(source: Any) -> int | None:
    """The day that a file's name or its folder's states."""
    day = _day_in_name(source)
    return _DAY_OF_FOLDER.get(Path(source.folder).name) if day is None else day


def files_of_days(root: Path | str, files: Sequence[RawFile], days: Sequence[int]) -> list[RawFile]:
    """In the order of time. A file for a whole day goes before a folder of its parts."""
    chosen = []
    for day in days:
        whole = [file for file in files if _day_in_name(file) == day]
        own = whole or [file for file in files if day_of(file) == day]
        if not own:
            raise DataError(
                f"Day {day} is missing: {root} has neither day_{day} nor {day_folder(day)}/. "
                "Add it, or choose the days that you have (--data.days)."
            )
        if len(whole) > 1 or own[0].folder != own[-1].folder:
            raise both_meant(own[0], own[-1])
        chosen += own
    return chosen
