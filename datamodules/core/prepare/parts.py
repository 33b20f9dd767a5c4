"""Parts: small stores that keep the finished steps of a long preparation through a crash."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from datamodules.core.storage.store import DamagedStore, Store, StoreWriter, writing
from datamodules.core.threads import map_ahead

Piece = TypeVar("Piece")


class Part(NamedTuple):
    """Some rows of a part."""

    folder: Path
    rows: range

    def array(self, name: str, axis: int = 0) -> np.ndarray:
        """These rows of an array that has them along `axis`."""
        return Store(self.folder).array(name)[
            (slice(None),) * axis + (slice(self.rows.start, self.rows.stop),)
        ]


def part(folder: Path, write: Callable[[StoreWriter], None]) -> Store:
    """The store at `folder`. It is written now, unless an earlier run finished it."""
    with suppress(DamagedStore):
        return Store(folder).verified()
    shutil.rmtree(folder, ignore_errors=True)
    with writing(folder, {}, durable=False) as writer:
        write(writer)
    return Store(folder)


def write_parts(
    folder: Path, pieces: Iterable[Piece], write: Callable[[StoreWriter, Piece], None], threads: int
) -> list[Part]:
    """One part in `folder` for each piece. `write` sets `meta["rows"]`, and parts with none are left out."""

    def finish(numbered: tuple[int, Piece]) -> Part:
        store = part(folder / str(numbered[0]), lambda writer: write(writer, numbered[1]))
        return Part(store.folder, range(store.meta["rows"]))

    numbered = enumerate(pieces)
    parts = map_ahead(finish, numbered, threads, threads) if threads > 1 else map(finish, numbered)
    return [found for found in parts if found.rows]


def rows_of(parts: Sequence[Part], rows: range) -> list[Part]:
    """Which rows of which parts make up `rows` of them all."""
    starts = accumulate((len(part.rows) for part in parts), initial=0)
    cuts = [
        Part(part.folder, part.rows[max(rows.start - start, 0) : max(rows.stop - start, 0)])
        for part, start in zip(parts, starts, strict=False)
    ]
    return [part for part in cuts if part.rows]
