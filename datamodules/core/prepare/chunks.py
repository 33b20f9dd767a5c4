"""Cuts raw files into chunks, each of which one job turns into parts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from datamodules.core.errors import DataError
from datamodules.core.prepare.parts import Part, write_parts
from datamodules.core.sources.files import Block, RawFile, count_lines, read_blocks
from datamodules.core.storage.cache import stamp
from datamodules.core.storage.store import StoreWriter, digest_of

Piece = TypeVar("Piece")

PART_BYTES = 32 << 20
_BLOCK_BYTES = 2 << 20
"""Small enough for a block's arrays to stay in the processor's cache."""


@dataclass(frozen=True)
class Chunk:
    """The lines that begin in a range of bytes, for one part. A packed file is one chunk of many parts."""

    file: RawFile
    folder: Path
    part_bytes: int
    start: int = 0
    stop: int | None = None

    def write_parts(
        self, pieces: Iterable[Piece], write: Callable[[StoreWriter, Piece], None], threads: int
    ) -> list[Part]:
        return write_parts(self.folder / str(self.start), pieces, write, threads)

    def write_text_parts(
        self, write: Callable[[StoreWriter, Iterable[Block]], None], threads: int, first_line: int = 1
    ) -> list[Part]:
        """The same for blocks of lines. Earlier chunks' lines are counted only to word an error."""
        size = min(_BLOCK_BYTES, self.part_bytes)
        if self.stop is None:
            return self.write_parts(
                grouped(read_blocks(self.file, size), lambda block: len(block.data), self.part_bytes),
                write,
                threads,
            )

        def numbered_from(line: int) -> list[Part]:
            return self.write_parts([read_blocks(self.file, size, self.start, self.stop, line)], write, 1)

        try:
            return numbered_from(first_line if self.start else 1)
        except DataError:
            if not self.start:
                raise
        return numbered_from(
            1 + sum(count_lines(block.data) for block in read_blocks(self.file, stop=self.start))
        )


def cut_into_chunks(file: RawFile, scratch: Path, whole: bool = False) -> list[Chunk]:
    """Their parts go in a folder under `scratch` that belongs to this version of this file."""
    folder = scratch / digest_of([str(file), stamp(file.path), PART_BYTES])
    if whole or not file.size:
        return [Chunk(file, folder, PART_BYTES)]
    # Even a small file is cut in a few, to keep several cores busy.
    size = min(PART_BYTES, max(file.size // 8 + 1, _BLOCK_BYTES))
    return [Chunk(file, folder, size, start, start + size) for start in range(0, file.size, size)]


def grouped(pieces: Iterable[Piece], size_of: Callable[[Piece], int], size: int) -> Iterator[list[Piece]]:
    """Runs of pieces that add up to `size` or just over."""
    group, total = [], 0
    for piece in pieces:
        group.append(piece)
        if (total := total + size_of(piece)) >= size:
            yield group
            group, total = [], 0
    if group:
        yield group
