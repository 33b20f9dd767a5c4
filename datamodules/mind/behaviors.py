"""Reads `behaviors.tsv`: one impression a row."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.delimited import Rows, map_rows
from datamodules.core.formats.layout import PublishedColumns, find_layout
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.ragged import Ragged
from datamodules.core.text.vocabulary import split_distinct

Result = TypeVar("Result")
Choose = Callable[[Rows], np.ndarray]
"""A mask of the rows that belong to a split."""

EXTRA_COLUMNS = {"browsing": -3, "search": -5}
_COLUMNS = PublishedColumns(
    patterns={
        "id": "(impression|impr?)(id|index)|id",
        "user": "user(id)?|uid",
        "time": "(impression)?(time|timestamp|date|datetime)",
        "history": "(user)?(click(ed)?)?(history|hist|his)(ory)?|clickednews|clicks",
        "candidates": "impressions?(list|log|news)?|candidates",
    },
    required=5,
)


def map_behaviors(
    function: Callable[[Rows], Result], files: Sequence[RawFile], choose: Choose | None = None
) -> Iterator[Result]:
    """`function` of each block of rows, in the files' order."""

    def of_chosen(rows: Rows) -> list[Result]:
        chosen = rows.where(choose(rows)) if choose else rows
        return [function(chosen)] if len(chosen) else []

    for file in files:
        for results in map_rows(of_chosen, file, find_layout(file, _COLUMNS)):
            yield from results


class Impressions(NamedTuple):
    """A block of rows. `history` and `candidates` index `news_ids`."""

    rows: Rows
    ids: pa.Array
    users: pa.Array
    news_ids: pa.Array
    history: Ragged
    candidates: Ragged
    labels: np.ndarray
    """One for each candidate: 1, 0, or -1 where it has none."""

    def require_labels(self, labelled: bool) -> None:
        is_wrong = (self.labels >= 0) != labelled
        if is_wrong.any():
            place = is_wrong.argmax()
            name = quote(self.news_ids[self.candidates.values[place]])
            cause = (
                "has no label (-0 or -1)."
                if labelled
                else "has a label, and the first in this split has none."
            )
            raise self.rows.error(self.candidates.rows_of(place), f"the candidate {name} {cause}")


def read_impressions(rows: Rows, hyphenated_ids: pa.Array) -> Impressions:
    """`hyphenated_ids` are those of `news.tsv` with a hyphen of their own, which starts no label."""
    ids = rows.column("id")
    if not pc.all(pc.ascii_is_alnum(ids)).as_py():
        rows.require(ids, r"[^\s\pC]+", "the impression id {} is empty, or has spaces or control characters.")
    clicked, history = split_distinct(pc.ascii_split_whitespace(rows.column("history")))
    shown, candidates = split_distinct(pc.ascii_split_whitespace(rows.column("candidates")))
    if not candidates.lengths.all():
        raise rows.error(candidates.lengths.argmin(), "the impression has no candidates.")

    labels = _labels_of(shown, hyphenated_ids)
    is_broken = (labels < 0) & _has_other_label(shown, hyphenated_ids)
    if is_broken.any():
        broken = is_broken.argmax()
        row = candidates.rows_of(np.argmax(candidates.values == broken))
        raise rows.error(row, f"the label in {quote(shown[broken])} is not 0 or 1.")
    names = pc.if_else(pa.array(labels < 0), shown, pc.utf8_slice_codeunits(shown, 0, -2))
    return Impressions(
        rows=rows,
        ids=ids,
        users=rows.column("user"),
        news_ids=pa.concat_arrays([names, clicked]),
        history=history.with_values(history.values + len(names)),
        candidates=candidates,
        labels=labels[candidates.values],
    )


def _labels_of(shown: pa.Array, hyphenated_ids: pa.Array) -> np.ndarray:
    labels = np.full(len(shown), -1, np.int8)
    for label in (0, 1):
        labels[np.asarray(pc.ends_with(shown, f"-{label}"))] = label
    if len(hyphenated_ids):
        labels[np.asarray(pc.is_in(shown, hyphenated_ids))] = -1
    return labels


def _has_other_label(shown: pa.Array, hyphenated_ids: pa.Array) -> np.ndarray:
    if not len(hyphenated_ids):
        return np.asarray(pc.match_substring(shown, "-"))
    before_last_hyphen = pc.replace_substring_regex(shown, "-[^-]*$", "")
    return np.asarray(
        pc.and_not(pc.is_in(before_last_hyphen, hyphenated_ids), pc.is_in(shown, hyphenated_ids))
    )


def read_extra_history(rows: Rows, kind: str) -> tuple[pa.Array, np.ndarray]:
    """The browsed titles or the queries of all rows, oldest first, and the offset of each row's first."""
    needed = _COLUMNS.required - EXTRA_COLUMNS[kind]
    width = rows.layout.header.width
    if width < needed:
        raise DataError(
            f"{rows.file} has {width} columns, and a {kind} history needs {needed} or more. "
            "Published MIND has no such history."
        )
    cells = pc.replace_substring(rows.text(EXTRA_COLUMNS[kind]), "#N#", " ")
    entries, lists = split_distinct(pc.split_pattern(cells, "#TAB#"))
    return entries.take(lists.values), lists.offsets
