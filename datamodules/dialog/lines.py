"""Text files whose lines hold turns between `__eou__` marks, and that pair up line by line."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, bad_line
from datamodules.core.formats.lines import read_blocks
from datamodules.core.sources.files import RawFile

END_OF_TURN = "__eou__"
MAX_TEXT_BYTES = 2_000_000_000


class Lines(NamedTuple):
    """The lines of a file that are not blank."""

    file: RawFile
    texts: pa.ChunkedArray
    numbers: np.ndarray

    @classmethod
    def read(cls, file: RawFile) -> "Lines":
        texts = []
        numbers = [np.empty(0, np.int64)]
        size = 0
        for block in read_blocks(file):
            size += len(block.data)
            require_size(file, size)
            lines = pc.utf8_trim_whitespace(pc.split_pattern(block.text(), "\n").flatten())
            filled = np.flatnonzero(pc.binary_length(lines))
            texts.append(lines.take(filled))
            numbers.append(filled + block.first_line)
        return cls(file, pa.chunked_array(texts, pa.string()), np.concatenate(numbers))

    def error(self, row: int | np.integer, cause: str) -> DataError:
        return bad_line(self.file, int(self.numbers[row]), cause)

    def partners(self, other: "Lines") -> np.ndarray:
        """For each line, the row of `other` that goes with it, or -1 if that line is blank.

        Blank lines are passed over if only one file has any and the rest pair up. Otherwise they count.
        """
        ours = int(self.numbers.max(initial=0))
        theirs = int(other.numbers.max(initial=0))
        if len(self.numbers) == len(other.numbers) == min(ours, theirs):
            return np.arange(len(self.numbers))
        if ours != theirs:
            longer, shorter = (self, other) if ours > theirs else (other, self)
            raise longer.error(
                np.searchsorted(longer.numbers, min(ours, theirs), "right"),
                f"the files do not pair up. This one has {max(ours, theirs):,} lines, "
                f"and {shorter.file} has {min(ours, theirs):,}.",
            )
        lone = np.flatnonzero(~np.isin(other.numbers, self.numbers))
        if len(lone):
            raise other.error(lone[0], f"the same line of {self.file} is blank.")
        return np.where(
            np.isin(self.numbers, other.numbers), np.searchsorted(other.numbers, self.numbers), -1
        )

    def turns(self) -> tuple[pa.ChunkedArray, np.ndarray]:
        """All turns, and how many each line has. The mark after a line's last turn is optional."""
        cut = pc.utf8_slice_codeunits(self.texts, 0, -len(END_OF_TURN))
        lists = pc.split_pattern(
            pc.if_else(pc.ends_with(self.texts, END_OF_TURN), cut, self.texts), END_OF_TURN
        )
        lengths = pc.list_value_length(lists).to_numpy().astype(np.int64)
        return pc.utf8_trim_whitespace(pc.list_flatten(lists)), lengths


def require_size(file: RawFile, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise DataError(f"{file} has over {MAX_TEXT_BYTES / 1e9:g} GB of text. Split it into several files.")
