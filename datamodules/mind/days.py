"""Finds the last day of a log, however its times are spelt."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.delimited import Rows
from datamodules.core.sources.files import RawFile
from datamodules.mind.behaviors import Choose, map_behaviors

_TIME_OF_DAY = r"[\sT,]+\d{1,2}:\d\d.*$"
_UNIX_TIME = r"^(\d{9,10})(\d{3}){0,3}(\.\d*)?$"
"""In seconds, or in thousandths, millionths or billionths of one."""
_DAYS_AND_MONTHS = ("%m %d", "%d %m", "%b %d", "%d %b", "%B %d", "%d %B")
_SPELLINGS = [f"{start} {year}" for year in ("%Y", "%y") for start in _DAYS_AND_MONTHS] + ["%Y %m %d"]


def split_off_last_day(files: Sequence[RawFile]) -> tuple[Choose, Choose]:
    """What chooses the impressions before the last day, and what chooses those on it."""
    last_day = pa.array(sorted(_last_day(files)))

    def on_last_day(rows: Rows) -> np.ndarray:
        return np.asarray(pc.is_in(_days(rows), last_day))

    return (lambda rows: ~on_last_day(rows)), on_last_day


def _days(rows: Rows) -> pa.Array:
    """Each row's date as it is written. A Unix time gives its date in UTC."""
    times = rows.column("time")
    if pc.all(pc.match_substring_regex(times, _UNIX_TIME)).as_py():
        seconds = pc.replace_substring_regex(times, _UNIX_TIME, r"\1").cast(pa.int64())
        return seconds.cast(pa.timestamp("s")).cast(pa.date32()).cast(pa.string())
    return pc.replace_substring_regex(times, _TIME_OF_DAY, "")


def _readings(day: str) -> dict[str, date]:
    """The date that `day` is in each spelling that fits it."""
    readings = {}
    for spelling in _SPELLINGS:
        with suppress(ValueError):
            readings[spelling] = datetime.strptime(re.sub(r"\W+", " ", day), spelling).date()
    return readings


def _read_days(rows: Rows) -> tuple[dict[str, dict[str, date]], bool]:
    """The readings of a block's days, and whether its times are in MIND's own spelling."""
    days = _days(rows)
    readings = {}
    for day in days.unique().to_pylist():
        readings[day] = _readings(day)
        if not readings[day]:
            raise rows.error(pc.index(days, day).as_py(), f"{quote(day)} is not a date.")
    first_time = rows.column("time")[0].as_py()
    return readings, bool(re.fullmatch(r"\d+/\d+/\d{4} [\d:]+ [AP]M", first_time))


def _last_day(files: Sequence[RawFile]) -> frozenset[str]:
    """The ways in which the last day is written."""
    blocks = list(map_behaviors(_read_days, files))
    days = {day: readings for block, _ in blocks for day, readings in block.items()}
    fitting = [spelling for spelling in _SPELLINGS if all(spelling in readings for readings in days.values())]
    if all(is_published for _, is_published in blocks):
        fitting = fitting[:1]  # the month comes first
    answers = set()
    for spelling in fitting:
        last = max(readings[spelling] for readings in days.values())
        answers.add(frozenset(day for day, readings in days.items() if readings[spelling] == last))
    if len(answers) != 1:
        problem = "could have the day or the month first" if answers else "are not all spelt one way"
        examples = ", ".join(map(quote, list(days)[:3]))
        raise DataError(f"The dates in {files[0]} ({examples}) {problem}. Write them as 2019-11-14.")
    answer = answers.pop()
    if len(answer) == len(days):
        raise DataError(f"{files[0]} covers one day, so hold_out_last_day would leave no training data.")
    return answer
