"""Reads plain text, JSON lines, Parquet and WikiExtractor files as segments of bounded size."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.console import progress
from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.formats.numerals import string_buffers
from datamodules.core.formats.records import file_kind, json_records, parquet_batches
from datamodules.core.sources import files
from datamodules.core.sources.files import Block, RawFile, count_lines, read_blocks

GOES_ON, LINE_END, DOCUMENT_END = range(3)
BLOCK_BYTES = 1 << 19
CONTEXT_BYTES = 64
_WIKI_DOCUMENT = re.compile(r"\s*<doc\b[^\n]*>\n(.*?)\n*^</doc>\n", re.DOTALL | re.MULTILINE)


class Segments(NamedTuple):
    texts: pa.Array
    ends: np.ndarray
    """What follows each text: GOES_ON, LINE_END or DOCUMENT_END."""
    context: bytes = b""
    """The bytes just before the first text, if that goes on from an earlier segment."""
    ends_file: bool = False
    """Whether the last document is a whole plain file."""


@dataclass(frozen=True)
class Reader:
    cut: Callable[[bytes], int]
    """A late place at which some text can be cut without changing its tokens, or 0."""
    unit: str
    """What the text becomes: word, character, byte or token."""
    document: str | None
    field: str
    variant: str

    def segments(self, sources: Sequence[RawFile]) -> Iterator[Segments]:
        """A WikiText split's shards are one text. Otherwise no document spans two files."""
        if self.variant.startswith("wikitext") and file_kind(sources[0]) == "parquet":
            yield from self._plain(sources[0], wikitext_bytes(sources))
            return
        for file in sources:
            kind = _wiki_kind(file) if self.variant == "wiki" else file_kind(file)
            if kind == "plain":
                yield from self._plain(file, _bytes(file))
            else:
                read = {"json": _json_records, "parquet": _parquet_records, "wiki": _wiki_records}[kind]
                yield from map(self._records, read(file, self.field))

    def _plain(self, file: RawFile, chunks: Iterable[bytes]) -> Iterator[Segments]:
        by_line = self.document == "line" or (self.document is None and self.unit == "word")
        split_lines, line, context, data = by_line or self.unit == "word", 1, b"", b""
        for number, (chunk, following) in enumerate(pairwise(chain(chunks, [None]))):
            data += chunk or b""
            if not number and self.unit != "byte":
                data = data.removeprefix(codecs.BOM_UTF8)
            if split_lines and b"\n" not in data and data.find(b"\r", 0, -1) >= 0:
                data = data.replace(b"\r", b"\n")
            last = following is None
            stop = len(data) if last else (split_lines and data.rfind(b"\n") + 1) or self.cut(data)
            if len(data) - stop > files.MAX_LINE_BYTES:
                cause = f"the text has no space or line end for {files.MAX_LINE_BYTES >> 20} MB."
                raise bad_line(file, line + count_lines(data[:stop]), cause)
            if not stop:
                continue
            block, data = Block(file, line, data[:stop]), data[stop:]
            text = pa.array([block.data], pa.binary()) if self.unit == "byte" else block.text()
            if self.unit != "byte" and b"\0" in block.data[:200] and line == 1:
                raise DataError(f"{file} is not UTF-8 text: it holds zero bytes. Save the file as UTF-8.")
            texts = self._lines(text).flatten() if split_lines else text
            ends = np.full(len(texts), DOCUMENT_END if by_line else LINE_END, np.int8)
            whole_lines = split_lines and block.data.endswith(b"\n")
            ends[-1] = DOCUMENT_END if last else ends[-1] if whole_lines else GOES_ON
            yield Segments(texts, ends, context, last and not split_lines)
            context = b"" if whole_lines else block.data[-CONTEXT_BYTES:]
            line += count_lines(block.data)

    def _records(self, texts: pa.Array) -> Segments:
        if self.unit != "word" and self.document != "line":
            return Segments(texts, np.full(len(texts), DOCUMENT_END, np.int8))
        lines = self._lines(texts)
        ends = np.full(len(lines.flatten()), DOCUMENT_END if self.document == "line" else LINE_END, np.int8)
        ends[lines.offsets.to_numpy()[1:] - 1] = DOCUMENT_END
        return Segments(lines.flatten(), ends)

    def _lines(self, texts: pa.Array) -> pa.ListArray:
        """Each text's lines, without their ends."""
        if self.unit != "word":  # to which a carriage return is a space
            texts = pc.replace_substring(texts, "\r\n", "\n")
        lines = pc.split_pattern(texts, "\n")
        offsets, ended = lines.offsets.to_numpy(), pc.ends_with(texts, "\n").to_numpy(zero_copy_only=False)
        keep = np.ones(offsets[-1], bool)
        keep[offsets[1:][ended] - 1] = False
        return pa.ListArray.from_arrays(offsets - np.append(0, np.cumsum(ended)), lines.values.filter(keep))


def _wiki_kind(file: RawFile) -> str:
    with file.open() as stream:
        start = stream.read(200).removeprefix(codecs.BOM_UTF8).lstrip()
    return "wiki" if start.startswith(b"<doc ") else "json" if start.startswith(b'{"') else file_kind(file)


def _bytes(file: RawFile) -> Iterator[bytes]:
    with file.open() as stream, progress(file.name, file.size) as bar:
        while data := stream.read(BLOCK_BYTES):
            yield data
            bar.update(len(data))


def wikitext_bytes(shards: Sequence[RawFile]) -> Iterator[bytes]:
    """The published text again. In the Parquet copy, its blank lines became empty rows."""
    for texts in (texts for file in shards for texts in _parquet_records(file, "text")):
        data, bounds = string_buffers(pc.if_else(pc.equal(texts, ""), " \n", texts))
        yield data[bounds[0] : bounds[-1]].tobytes()


def _parquet_records(file: RawFile, field: str) -> Iterator[pa.Array]:
    for first, batch in parquet_batches(file, 1024):
        texts = batch[field] if field in batch.schema.names else None
        if texts is None or "string" not in str(texts.type) or pa.types.is_nested(texts.type):
            names = ", ".join(map(quote, batch.schema.names))
            raise DataError(f"{file} has no text column {field!r}. Set text_field to one of: {names}.")
        if texts.null_count:
            raise DataError(
                f"{file}, row {first + pc.index(texts.is_null(), True).as_py()}: {field!r} is null."
            )
        yield texts.cast(pa.string())


def _json_records(file: RawFile, field: str) -> Iterator[pa.Array]:
    for records in json_records(file, BLOCK_BYTES):
        for line, record in records.items():
            if not isinstance(record.get(field), str):
                names = ", ".join(map(quote, record))[:200]
                raise bad_line(
                    file, line, f"there is no text under {field!r} (text_field). The keys: {names}."
                )
        yield pa.array([record[field] for record in records.values()], pa.string())


def _wiki_records(file: RawFile, field: str) -> Iterator[pa.Array]:
    """The text between each `<doc ...>` line and its `</doc>`."""
    text, line = "", 1
    for block in read_blocks(file, BLOCK_BYTES):
        text, place, texts = text + block.decode(), 0, []
        while match := _WIKI_DOCUMENT.match(text, place):
            if "\n<doc id=" in match[1]:
                break
            texts.append(match[1])
            place = match.end()
        text, line = text[place:], line + text.count("\n", 0, place)
        if texts:
            yield pa.array(texts, pa.string())
        if match or len(text) > files.MAX_LINE_BYTES:
            break
    if text.strip():
        line += text.count("\n", 0, len(text) - len(text.lstrip()))
        raise bad_line(file, line, "this text is not enclosed by a <doc ...> line and a </doc> line.")
