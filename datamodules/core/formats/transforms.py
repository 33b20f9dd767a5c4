"""A user's function on rows. Its code cannot tell what it does, so a store is keyed by what it returns."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from datamodules.core.errors import DataError
from datamodules.core.formats.blocks import Count, Records
from datamodules.core.formats.layout import NamedColumns
from datamodules.core.formats.reader import read_records
from datamodules.core.sources.memory import record_bytes

LEFT_OUT = "rows left out by the transform"


@dataclass(frozen=True)
class Transform:
    function: Callable[[dict[str, Any]], Mapping[str, Any] | None] | str
    """Or the path to import it by."""
    version: str | None
    """The user's promise that the same version gives the same rows. The function then runs only to build."""
    columns: NamedColumns
    """How to read the rows that it is given."""

    def resolve(self) -> Callable[[dict[str, Any]], Any]:
        if not isinstance(self.function, str):
            return self.function
        try:
            function = pkgutil.resolve_name(self.function)
        except (ImportError, AttributeError, ValueError) as error:
            raise DataError(
                f"Could not import the transform {self.function!r} ({error}). Pass the function again."
            ) from error
        if not callable(function):
            raise DataError(f"The transform {self.function!r} is not a function.")
        return function


class Transformed:
    """A source of the rows that a transform makes of another source's. The transform runs once."""

    def __init__(self, source: Any, transform: Transform) -> None:
        self.source = source
        self.transform = transform
        self.name = source.name
        self.folder = source.folder
        self._counts: list[tuple[str, int]] = []

    def __str__(self) -> str:
        return str(self.source)

    def run(self) -> None:
        """Now, while the source's file is there."""
        _ = self._results

    def digest(self, cache: Path) -> str:
        content = xxhash.xxh3_128()
        for block, kept in self._results:
            content.update(block.separator.encode() + kept.tobytes())
            content.update(record_bytes(block.records))
        return content.hexdigest()

    @property
    def kept(self) -> np.ndarray:
        """For each row of the source, whether the transform returned one."""
        return np.concatenate([np.zeros(0, bool), *(kept for _, kept in self._results)])

    def blocks(self, count: Count) -> Iterator[Records]:
        results = self._results
        for what, number in self._counts:
            count(what, number)
        count(LEFT_OUT, int(np.count_nonzero(~self.kept)))
        return (block for block, _ in results)

    @cached_property
    def _results(self) -> list[tuple[Records, np.ndarray]]:
        function = self.transform.resolve()
        self._counts = []
        results = []
        for block in read_records(
            self.source, self.transform.columns, lambda *count: self._counts.append(count)
        ):
            returned = [self._apply(function, block, row) for row in range(len(block))]
            kept = np.array([record is not None for record in returned])
            records = [record for record in returned if record is not None]
            results.append((replace(block, numbers=block.numbers[kept], records=records), kept))
        return results

    @staticmethod
    def _apply(function: Callable[[dict[str, Any]], Any], block: Records, row: int) -> dict[str, Any] | None:
        try:
            record = function(dict(block.records[row]))
        except Exception as error:
            error.add_note(f"The transform was given {block.place(row)}.")
            raise
        if record is not None and not isinstance(record, Mapping):
            raise block.error(row, "the transform returned neither a dict nor None.")
        return None if record is None else dict(record)
