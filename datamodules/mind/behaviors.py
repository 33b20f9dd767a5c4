"""Reads `behaviors.tsv`: one impression a row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.delimited import Columns, Rows, map_rows
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.ragged import Ragged
from datamodules.core.text.vocabulary import split_distinct

Result = TypeVar("Result")

EXTRA_COLUMNS = {"browsing": -3, "search": -5}
_COLUMNS = Columns(
    {
        "id": "(impression|impr?)(id|index)|id",
        "user": "user(id)?|uid",
        "time": "(impression)?(time|timestamp|date|datetime)",
        "history": "(user)?(click(ed)?)?(history|hist|his)(ory)?|clickednews|clicks",
        "candidates": "impressions?(list|log|news)?|candidates",
    },
    required=5,
)


@dataclass(frozen=True)
class Log:
    """A split's impressions: the rows of its files, or those that `keep` chooses."""

    files: Sequence[RawFile]
    keep: Callable[[Rows], np.ndarray] | None = None

    def map(self, function: Callable[[Rows], Result]) -> Iterator[Result]:
        def work(rows: Rows) -> list[Result]:
            rows = rows.where(self.keep(rows)) if self.keep else rows
            return [function(rows)] if len(rows) else []

        for file in self.files:
            for results in map_rows(work, file, _COLUMNS):
                yield from results


class Impressions(NamedTuple):
    """A block of rows. `history` and `candidates` index `news_ids`."""

    rows: Rows
    ids: np.ndarray
    users: pa.Array
    news_ids: pa.Array
    history: Ragged
    candidates: Ragged
    labels: np.ndarray
    """One for each candidate: 1, 0, or -1 where it has none."""

    def require_labels(self, labelled: bool) -> None:
        wrong = np.flatnonzero((self.labels >= 0) != labelled)
        if len(wrong):
            name = quote(self.news_ids[self.candidates.values[wrong[0]]])
            cause = (
                "has no label (-0 or -1)."
                if labelled
                else "has a label, and the first in this split has none."
            )
            raise self.rows.error(self.candidates.rows_of(wrong[0]), f"the candidate {name} {cause}")


def read_impressions(rows: Rows) -> Impressions:
    ids, users = rows.column("id"), rows.column("user")
    rows.require(ids, r"\d{1,18}(\.0*)?", "the impression id {} is not a whole number.")
    ids = pc.replace_substring_regex(ids, r"\.0*$", "").cast(pa.int64()).to_numpy()
    clicked, history = split_distinct(pc.ascii_split_whitespace(rows.column("history")))
    shown, candidates = split_distinct(pc.ascii_split_whitespace(rows.column("candidates")))
    if not candidates.lengths.all():
        raise rows.error(candidates.lengths.argmin(), "the impression has no candidates.")

    labels = np.full(len(shown), -1, np.int8)
    for label in (0, 1):
        labels[pc.ends_with(shown, f"-{label}").to_numpy(zero_copy_only=False)] = label
    broken = np.flatnonzero((labels < 0) & pc.match_substring(shown, "-").to_numpy(zero_copy_only=False))
    if len(broken):
        row = candidates.rows_of(np.argmax(candidates.values == broken[0]))
        raise rows.error(row, f"the label in {quote(shown[broken[0]])} is not 0 or 1.")
    names = pc.if_else(pa.array(labels < 0), shown, pc.utf8_slice_codeunits(shown, 0, -2))
    history = history.with_values(history.values + len(names))
    news_ids = pa.concat_arrays([names, clicked])
    return Impressions(rows, ids, users, news_ids, history, candidates, labels[candidates.values])


def read_extra_history(rows: Rows, kind: str) -> tuple[pa.Array, np.ndarray]:
    """The browsed titles or the queries of all rows, oldest first, and the offset of each row's first."""
    needed = _COLUMNS.required - EXTRA_COLUMNS[kind]
    if rows.layout.width < needed:
        raise DataError(
            f"{rows.file} has {rows.layout.width} columns, and a {kind} history needs {needed} or more. "
            "Published MIND has no such history."
        )
    cells = pc.replace_substring(rows.text(EXTRA_COLUMNS[kind]), "#N#", " ")
    entries, lists = split_distinct(pc.split_pattern(cells, "#TAB#"))
    return entries.take(lists.values), lists.offsets
