"""Text files, read in blocks of whole lines."""

import codecs
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from datamodules.core.console import progress
from datamodules.core.errors import DataError, bad_line
from datamodules.core.sources.files import RawFile

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 64 << 20
_SNIFFED_BYTES = 8000
_MARKS_OF_FORMATS = {b"PAR1\x15": ".parquet", b"\x1f\x8b\x08": ".gz", b"PK\x03\x04": ".zip or .xlsx"}
_ENCODING_HINT = 'Save it as UTF-8, or set encoding, such as encoding="latin-1" or "utf-16".'


class Block(NamedTuple):
    """Whole lines of a file, each ending in a line feed."""

    file: RawFile
    first_line: int
    data: bytes

    def text(self) -> pa.Array:
        """The block as an array of one string, without a copy."""
        offsets = pa.array([0, len(self.data)], pa.int32()).buffers()[1]
        text = pa.StringArray.from_buffers(1, offsets, pa.py_buffer(self.data))
        try:
            text.validate(full=True)
        except pa.ArrowInvalid:
            self.decode()  # which names the line
        return text

    def decode(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            line = self.first_line + count_lines(self.data[: error.start])
            raise bad_line(self.file, line, f"the text is not UTF-8. {_ENCODING_HINT}") from None


def require_text(file: RawFile, start: bytes) -> None:
    """Refuse binary data, given the first bytes of a file."""
    for mark, ending in _MARKS_OF_FORMATS.items():
        if start.startswith(mark):
            raise DataError(f"{file} is not text. It is binary, and its name should end in {ending}.")
    sample = start[:_SNIFFED_BYTES]
    stray_zeros = max(1, len(sample) // 1000)  # scraped text has a few, and random bytes four times as many
    if sample.count(0) > stray_zeros:
        raise DataError(
            f"{file} is not UTF-8 text: it holds zero bytes. It is binary, or in another encoding. "
            f"{_ENCODING_HINT}"
        )


def block_size(file: RawFile, parts: int) -> int:
    """A block size that cuts even a small file into `parts`, for as many cores."""
    size = file.size or BLOCK_BYTES * parts
    return min(BLOCK_BYTES, size // parts + (1 << 17))


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def read_blocks(
    file: RawFile, size: int | None = None, start: int = 0, stop: int | None = None, line: int = 1
) -> Generator[Block, None, None]:
    """Blocks of about `size` bytes, with no byte-order mark and every line end as a line feed.

    They hold the lines that begin at a byte in [start, stop), numbered from `line`.
    """
    if not isinstance(file, RawFile):
        raise DataError(f"This corpus reads only files, and {file} are in memory.")
    size = size or BLOCK_BYTES
    with file.open_text() as stream, progress(file.name, file.size, hidden=stop is not None) as bar:
        if start:
            stream.seek(start - 1)
            stream.readline(MAX_LINE_BYTES)
        position = stream.tell()
        while data := stream.read(size if stop is None else max(min(size, stop - position), 0)):
            is_first = position == 0
            if not data.endswith(b"\n"):
                rest = stream.readline(MAX_LINE_BYTES)
                if len(rest) == MAX_LINE_BYTES:
                    cause = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MB."
                    raise bad_line(file, line + count_lines(data), cause)
                data += rest
            position += len(data)
            if is_first:
                require_text(file, data)
                data = data.removeprefix(codecs.BOM_UTF8)
            data = _with_line_feeds(data)
            yield Block(file, line, data)
            line += count_lines(data)
            bar.update(position - bar.n)


def _with_line_feeds(data: bytes) -> bytes:
    if b"\r" in data:
        line_end = b"\r\n" if b"\n" in data else b"\r"
        data = data.replace(line_end, b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def numbered_lines(file: RawFile) -> Iterator[tuple[int, str]]:
    """Each line's number, and the line without its end. For formats that are read a line at a time."""
    for block in read_blocks(file):
        yield from enumerate(block.decode().split("\n")[:-1], block.first_line)
