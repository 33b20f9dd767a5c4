"""Parts: small stores that keep the finished steps of a long preparation through a crash."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from datamodules.core.storage.store import DamagedStore, Store, StoreWriter, digest_of, writing
from datamodules.core.threads import map_ahead

Piece = TypeVar("Piece")


@dataclass(frozen=True)
class Scratch:
    """A place for parts. It outlives a failure, and is removed once the stores are finished.

    With no folder, parts stay in memory.
    """

    folder: Path | None = None

    def below(self, *key: Any) -> "Scratch":
        """A place of its own for `key`, which is JSON values: all that the parts there depend on."""
        return Scratch(self.folder / digest_of(key) if self.folder else None)

    def part(self, write: Callable[[StoreWriter], None], reuse: bool = True) -> Store:
        """The store in this place. It is written now, unless an earlier run finished it."""
        if self.folder is None:
            writer = StoreWriter()
            write(writer)
            return writer.in_memory()
        if reuse:
            with suppress(DamagedStore):
                finished = Store.open(self.folder)
                finished.verify()
                return finished
        shutil.rmtree(self.folder, ignore_errors=True)
        with writing(self.folder, {}, durable=False) as writer:
            write(writer)
        return Store.open(self.folder)


class Part(NamedTuple):
    """Some rows of a part."""

    store: Store
    rows: range

    def array(self, name: str) -> np.ndarray:
        return self.store.array(name)[self.rows.start : self.rows.stop]

    def columns(self, name: str) -> np.ndarray:
        """These rows of an array that is [columns, rows]."""
        return self.store.array(name)[:, self.rows.start : self.rows.stop]


def write_parts(
    scratch: Scratch, pieces: Iterable[Piece], write: Callable[[StoreWriter, Piece], None], threads: int
) -> list[Part]:
    """One part for each piece. `write` sets `meta["rows"]`, and parts with none are left out."""

    def finish(numbered: tuple[int, Piece]) -> Part:
        number, piece = numbered
        store = scratch.below(number).part(lambda writer: write(writer, piece))
        return Part(store, range(store.meta["rows"]))

    numbered = enumerate(pieces)
    parts = map_ahead(finish, numbered, threads, threads) if threads > 1 else map(finish, numbered)
    return [part for part in parts if part.rows]


def count_rows(parts: Iterable[Part]) -> int:
    return sum(len(part.rows) for part in parts)


def rows_of(parts: Sequence[Part], rows: range) -> list[Part]:
    """Which rows of which parts make up `rows` of them all."""
    found = []
    rows_before = 0
    for part in parts:
        start = max(rows.start - rows_before, 0)
        stop = max(rows.stop - rows_before, 0)
        if part.rows[start:stop]:
            found.append(Part(part.store, part.rows[start:stop]))
        rows_before += len(part.rows)
    return found
