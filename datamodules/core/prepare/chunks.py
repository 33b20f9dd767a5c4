"""Cuts raw files into chunks, each of which one job turns into parts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from datamodules.core.errors import DataError
from datamodules.core.formats.lines import Block, count_lines, read_blocks
from datamodules.core.prepare.parts import Part, Scratch, write_parts
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.store import StoreWriter

Piece = TypeVar("Piece")

PART_BYTES = 32 << 20
_BLOCK_BYTES = 2 << 20
"""Small enough for a block's arrays to stay in the processor's cache."""


@dataclass(frozen=True)
class Chunk:
    """The lines that begin in a range of bytes, for one part. A packed file is one chunk of many parts."""

    file: RawFile
    scratch: Scratch
    part_bytes: int
    start: int = 0
    stop: int | None = None

    def write_parts(
        self, pieces: Iterable[Piece], write: Callable[[StoreWriter, Piece], None], threads: int
    ) -> list[Part]:
        return write_parts(self.scratch.below(self.start), pieces, write, threads)

    def write_text_parts(
        self, write: Callable[[StoreWriter, Iterable[Block]], None], threads: int, first_line: int = 1
    ) -> list[Part]:
        """The same for blocks of lines. Earlier chunks' lines are counted only to word an error."""
        size = min(_BLOCK_BYTES, self.part_bytes)
        if self.stop is None:
            groups = grouped(read_blocks(self.file, size), lambda block: len(block.data), self.part_bytes)
            return self.write_parts(groups, write, threads)

        def numbered_from(line: int) -> list[Part]:
            blocks = read_blocks(self.file, size, self.start, self.stop, line)
            return self.write_parts([blocks], write, threads=1)

        try:
            return numbered_from(first_line if self.start else 1)
        except DataError:
            if not self.start:
                raise
        earlier_lines = sum(count_lines(block.data) for block in read_blocks(self.file, stop=self.start))
        return numbered_from(1 + earlier_lines)


def cut_into_chunks(file: Any, scratch: Scratch, whole: bool = False) -> list[Chunk]:
    """Their parts go in a place that belongs to this version of this file."""
    if not isinstance(file, RawFile):  # records in memory have no stamp to know their parts by
        return [Chunk(file, Scratch(), PART_BYTES)]
    scratch = scratch.below(str(file), file.stamp(), file.encoding, PART_BYTES)
    if whole or not file.size:
        return [Chunk(file, scratch, PART_BYTES)]
    # Even a small file is cut in a few, to keep several cores busy.
    size = min(PART_BYTES, max(file.size // 8 + 1, _BLOCK_BYTES))
    return [Chunk(file, scratch, size, start, start + size) for start in range(0, file.size, size)]


def grouped(pieces: Iterable[Piece], size_of: Callable[[Piece], int], size: int) -> Iterator[list[Piece]]:
    """Runs of pieces that add up to `size` or just over."""
    group = []
    total = 0
    for piece in pieces:
        group.append(piece)
        total += size_of(piece)
        if total >= size:
            yield group
            group = []
            total = 0
    if group:
        yield group
