"""JSON lines, and files that are one JSON array."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from datamodules.core.errors import DataError, bad_line
from datamodules.core.formats import lines
from datamodules.core.formats.lines import Block, read_blocks, require_text
from datamodules.core.sources.files import RawFile

_SPACE = re.compile(r"\s*")
_WHOLE_TABLE = re.compile(
    rb'\{\s*\n\s*"|\{"[^"]*":\{"0":.*,"1":|\{"0":\{|\{"columns":\[.*"(index|data)":|\{"schema":\{"fields":'
)
"""How an indented object starts, and pandas' other forms."""
_PLAIN = json.JSONDecoder()
_NUMBERS_AS_WRITTEN = json.JSONDecoder(parse_float=str, parse_int=str)


def json_records(
    file: RawFile, size: int | None = None, numbers_as_text: bool = False
) -> Iterator[tuple[list[int], list[dict[str, Any]]]]:
    """Blocks of the line that each record starts on, and the records."""
    decoder = _NUMBERS_AS_WRITTEN if numbers_as_text else _PLAIN
    with file.open_text() as stream:
        start = stream.read(1 << 12).removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"["):
        yield from _ArrayReader(file, decoder, size or lines.BLOCK_BYTES).blocks()
        return
    if _WHOLE_TABLE.match(start):
        raise DataError(
            f"{file} is one JSON object, and not one record a line or one array of records. "
            'Save just the records, as pandas does with orient="records".'
        )
    for block in read_blocks(file, size):
        line_numbers, records = _one_a_line(block, decoder.decode)
        if records:
            yield line_numbers, records


def _one_a_line(block: Block, decode: Callable[[str], Any]) -> tuple[list[int], list[dict[str, Any]]]:
    line_numbers = []
    records = []
    for number, line in enumerate(block.decode().split("\n"), block.first_line):
        if line.strip():
            try:
                records.append(_checked(decode(line), line))
            except (ValueError, RecursionError) as error:
                cause = f"this is not one JSON record a line, or one array of records: {error}."
                raise bad_line(block.file, number, cause) from None
            line_numbers.append(number)
    return line_numbers, records


def _checked(record: Any, text: str) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError("it is not an object")
    if "\\ud" in text or "\\uD" in text:
        json.dumps(record, ensure_ascii=False).encode()  # half a surrogate pair is not text
    return record


class _ArrayReader:
    """Decodes one record at a time, so an array may be of any size, also on a single line."""

    def __init__(self, file: RawFile, decoder: json.JSONDecoder, size: int) -> None:
        self.file = file
        self.decoder = decoder
        self.size = size
        self.pieces = self._pieces()
        self.text = ""
        self.place = 0
        self.line = 1
        """That of `place`."""

    def blocks(self) -> Iterator[tuple[list[int], list[dict[str, Any]]]]:
        line_numbers: list[int] = []
        records: list[dict[str, Any]] = []
        length = 0
        self._take("[")
        ended = self._next_sign() == "]"
        if ended:
            self._take("]")
        while not ended:
            self._next_sign()
            line_numbers.append(self.line)
            record, record_length = self._record()
            records.append(record)
            length += record_length
            ended = self._take(",]") == "]"
            if ended or length >= self.size:
                yield line_numbers, records
                line_numbers, records, length = [], [], 0
        if self._next_sign():
            raise self._error("there is more after the array's end")

    def _pieces(self) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8-sig")()
        line = 1
        with self.file.open_text() as stream:
            while data := stream.read(max(self.size, len(self.text) - self.place)):
                if line == 1:
                    require_text(self.file, data)
                try:
                    yield decoder.decode(data)
                except UnicodeDecodeError as error:
                    Block(self.file, line, error.object).decode()  # which words the error
                line += lines.count_lines(data)

    def _read_more(self) -> bool:
        piece = next(self.pieces, None)
        if piece is not None:
            self.text = self.text[self.place :] + piece
            self.place = 0
        return piece is not None

    def _move_to(self, place: int) -> None:
        self.line += self.text.count("\n", self.place, place)
        self.place = place

    def _next_sign(self) -> str:
        """Pass over white space. Empty at the file's end."""
        while True:
            space = _SPACE.match(self.text, self.place)
            self._move_to(space.end() if space else self.place)
            if self.place < len(self.text) or not self._read_more():
                return self.text[self.place : self.place + 1]

    def _take(self, signs: str) -> str:
        sign = self._next_sign()
        if not sign or sign not in signs:
            raise self._error(f"expected {' or '.join(signs)}")
        self.place += 1
        return sign

    def _record(self) -> tuple[dict[str, Any], int]:
        """The next record, and the length of its text."""
        while True:
            try:
                record, end = self.decoder.raw_decode(self.text, self.place)
                text = self.text[self.place : end]
                _checked(record, text)
            except json.JSONDecodeError as error:
                if len(self.text) - self.place > lines.MAX_LINE_BYTES:
                    limit = f"the limit of {lines.MAX_LINE_BYTES >> 20} MB"
                    raise self._error(f"the record is broken, or longer than {limit}") from None
                if not self._read_more():
                    raise self._error(error.msg) from None
            except (ValueError, RecursionError) as error:
                raise self._error(str(error)) from None
            else:
                self._move_to(end)
                return record, len(text)

    def _error(self, cause: str) -> DataError:
        return bad_line(self.file, self.line, f"this is not one JSON array of records: {cause}.")
