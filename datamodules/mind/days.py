"""Holds out the last day of a log, however its dates are spelt."""

import re
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.delimited import Rows
from datamodules.mind.behaviors import Log

_TIME_OF_DAY = r"[\sT,]+\d{1,2}:\d\d.*$"
_SPELLINGS = [
    f"{day_and_month} {year}"
    for year in ("%Y", "%y")
    for day_and_month in ("%m %d", "%d %m", "%b %d", "%d %b", "%B %d", "%d %B")
] + ["%Y %m %d"]


def hold_out_last_day(log: Log) -> tuple[Log, Log]:
    """The impressions before the last day, and those on it."""
    last = pa.array(sorted(_last_day(log)))

    def on_last_day(rows: Rows) -> np.ndarray:
        return pc.is_in(_days(rows), last).to_numpy(zero_copy_only=False)

    return Log(log.files, lambda rows: ~on_last_day(rows)), Log(log.files, on_last_day)


def _days(rows: Rows) -> pa.Array:
    return pc.replace_substring_regex(rows.column("time"), _TIME_OF_DAY, "")


def _readings(day: str) -> dict[str, date]:
    """The date that `day` is in each spelling that fits it."""
    readings = {}
    for spelling in _SPELLINGS:
        with suppress(ValueError):
            readings[spelling] = datetime.strptime(re.sub(r"\W+", " ", day), spelling).date()
    return readings


def _read_days(rows: Rows) -> tuple[dict[str, dict[str, date]], bool]:
    """The readings of a block's days, and whether its times are in MIND's own spelling."""
    days, found = _days(rows), {}
    for day in days.unique().to_pylist():
        found[day] = _readings(day)
        if not found[day]:
            raise rows.error(pc.index(days, day).as_py(), f"{quote(day)} is not a date.")
    return found, bool(re.fullmatch(r"\d+/\d+/\d{4} [\d:]+ [AP]M", rows.column("time")[0].as_py()))


def _last_day(log: Log) -> frozenset[str]:
    blocks = list(log.map(_read_days))
    days = {day: readings for found, _ in blocks for day, readings in found.items()}
    fitting = [spelling for spelling in _SPELLINGS if all(spelling in found for found in days.values())]
    if all(published for _, published in blocks):
        fitting = fitting[:1]
    answers = set()
    for spelling in fitting:
        last = max(readings[spelling] for readings in days.values())
        answers.add(frozenset(day for day, readings in days.items() if readings[spelling] == last))
    if len(answers) != 1:
        problem = "could have the day or the month first" if answers else "are not all spelt one way"
        examples = ", ".join(map(quote, list(days)[:3]))
        raise DataError(f"The dates in {log.files[0]} ({examples}) {problem}. Write them as 2019-11-14.")
    if len(answer := answers.pop()) == len(days):
        raise DataError(f"{log.files[0]} covers one day, so hold_out_last_day would leave no training data.")
    return answer
