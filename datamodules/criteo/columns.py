"""Finds Criteo's columns in a file: by a header if it names every feature, and otherwise by their order."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from datamodules.core.errors import DataError
from datamodules.core.formats.layout import PublishedColumns
from datamodules.criteo.schema import CATEGORICAL, DENSE

Labels = Literal["required", "optional", "ignored"]
Records = Sequence[Sequence[str]]

FEATURES = DENSE + CATEGORICAL
_HEADER_STEMS = {"I": "i|if|int|integer|dense|num|numeric|numerical", "C": "c|cf|cat|categorical|sparse"}
_NAME = re.compile(r"\s*(?![0-9a-fA-F]{8}\s*$)[A-Za-z_].*")
_HEX_WITH_A_LETTER = re.compile(r"\s*(?=.*[a-fA-F])[0-9a-fA-F]{8}\s*")
_LABEL = re.compile(r"\s*[01](\.0*)?\s*")


def _header_patterns(first: int = 1) -> dict[str, str]:
    """For headers that number the features from `first`."""
    patterns = {"label": "label|labels|click|clicked|target|y"}
    for name in FEATURES:
        number = int(name[1:]) - 1 + first
        patterns[name] = f"({_HEADER_STEMS[name[0]]})(feature|feat)?0?{number}"
    return patterns


@dataclass(frozen=True, kw_only=True)
class CriteoColumns(PublishedColumns):
    labels: Labels
    patterns: Mapping[str, str] = field(default_factory=_header_patterns)

    @classmethod
    def of(cls, split: str, delimiter: str | None) -> "CriteoColumns":
        by_split: dict[str, Labels] = {"test": "optional", "predict": "ignored"}
        labels = by_split.get(split, "required")
        return cls(
            labels=labels,
            required=len(FEATURES) + (labels == "required"),
            delimiter=delimiter,
            keep_blank_rows=labels != "required",
        )

    def is_header(self, cells: Sequence[str]) -> bool:
        return len(set(filter(_NAME.fullmatch, cells))) >= len(FEATURES)

    def places(self, header: Sequence[str], records: Records, width: int) -> dict[str, int]:
        places = self._by_name(header) or self._by_order(records, width)
        if self.labels == "required":
            if "label" not in places:
                raise DataError("no column is named label.")
            return places
        is_labelled = (
            "label" in places and self.labels == "optional" and _has_a_label(records, places["label"])
        )
        return {name: place for name, place in places.items() if name != "label" or is_labelled}

    def _by_name(self, header: Sequence[str]) -> dict[str, int]:
        for first in (1, 0):
            named = PublishedColumns(patterns=_header_patterns(first), required=0).named_in(header)
            if named.keys() >= set(FEATURES):
                starts_with_one_more = len(header) == len(FEATURES) + 1 and 0 not in named.values()
                if starts_with_one_more and "label" not in named and not _names_an_id(header[0]):
                    return {"label": 0} | named
                return named
        return {}

    def _by_order(self, records: Records, width: int) -> dict[str, int]:
        """The features come last. Before them may be a row id, a label, or both."""
        before = width - len(FEATURES)
        ends_empty = not "".join(_column(records, width - 1)).strip()
        last_count = _column(records, width - len(CATEGORICAL) - 1)
        if before and ends_empty and any(map(_HEX_WITH_A_LETTER.fullmatch, last_count)):
            before -= 1  # each row just ends with a separator
        if before > 2 or before + len(FEATURES) < self.required:
            raise DataError(f"the row has {before + len(FEATURES)} fields, not {self.required}.")
        places = {name: before + place for place, name in enumerate(FEATURES)}
        is_row_id = before == 1 and self.labels != "required" and _are_row_ids(_column(records, 0))
        return {"label": before - 1} | places if before and not is_row_id else places


def _column(records: Records, place: int) -> list[str]:
    return [cells[place] for cells in records if place < len(cells)]


def _names_an_id(name: str) -> bool:
    return bool(re.search("(?i)id|index|^$", name))


def _are_row_ids(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and not all(map(_LABEL.fullmatch, cells))


def _has_a_label(records: Records, place: int) -> bool:
    """Hidden labels are empty or -1."""
    return any(map(_LABEL.fullmatch, _column(records, place)))
