"""Cuts plain text and records into segments of bounded size, and notes where lines and documents end."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.console import progress
from datamodules.core.errors import bad_line
from datamodules.core.formats import lines
from datamodules.core.formats.blocks import Count
from datamodules.core.formats.lines import Block, count_lines, require_text
from datamodules.core.formats.reader import format_of
from datamodules.core.sources.files import RawFile
from datamodules.core.text.tokenizers import CONTEXT_BYTES, Tokenizer
from datamodules.lm import wiki, wikitext
from datamodules.lm.records import TextColumn

GOES_ON, LINE_END, DOCUMENT_END = range(3)
BLOCK_BYTES = 1 << 19
_BYTES_IN_A_RECORD = 512
"""A guess, which only decides how many records are read at once."""


class Segments(NamedTuple):
    texts: pa.Array
    ends: np.ndarray
    """What follows each text: GOES_ON, LINE_END or DOCUMENT_END."""
    context: bytes = b""
    """The bytes just before the first text, if that goes on from an earlier segment."""
    ends_whole_file: bool = False
    """Whether the last document is a whole plain file."""
    source: int = 0
    """Its file's place among those that are read together."""


@dataclass(frozen=True, kw_only=True)
class Reader:
    tokenizer: Tokenizer
    variant: str
    document: str | None
    column: TextColumn

    def key(self) -> list[Any]:
        """All that decides the segments and their tokens, as JSON values."""
        return [self.tokenizer.digest, self.variant, self.document, vars(self.column), BLOCK_BYTES]

    def is_one_text(self, sources: Sequence[Any]) -> bool:
        """The Parquet shards of a WikiText split are. Otherwise no document spans two files."""
        may_be = self.variant.startswith("wikitext") and not self.column.keeps_every_row
        return may_be and wikitext.is_parquet_copy(sources, self.column)

    def segments(self, sources: Sequence[Any], count: Count) -> Iterator[Segments]:
        if self.is_one_text(sources):
            yield from self._plain(sources[0], wikitext.published_text(sources, self.column))
            return
        for number, source in enumerate(sources):
            for segments in self._of_source(source, count):
                yield segments._replace(source=number)

    def _of_source(self, source: Any, count: Count) -> Iterator[Segments]:
        kind = format_of(source)
        is_told_by_content = self.variant == "wiki" and kind == "text"
        if is_told_by_content:
            kind = wiki.format_by_content(source)
        if kind == "text":
            return self._plain(source, _chunks(source))

        rows = max(BLOCK_BYTES // _BYTES_IN_A_RECORD, 1)
        if kind == "wiki":
            blocks = wiki.pages(source, BLOCK_BYTES)
        elif is_told_by_content:
            blocks = self.column.texts_of_json(source, rows, BLOCK_BYTES)
        else:
            blocks = self.column.texts(source, rows, count)
        if self.variant == "wiki":
            blocks = map(wiki.unescaped, blocks)
        return (self._records(texts, count) for texts in blocks)

    @property
    def _unit(self) -> str:
        return self.tokenizer.unit

    @property
    def _splits_lines(self) -> bool:
        """Words get the end symbol after each line, also inside a document."""
        return self._unit == "word" or self.document == "line"

    def _plain(self, file: RawFile, chunks: Iterable[bytes]) -> Iterator[Segments]:
        lines_are_documents = self._splits_lines and self.document != "whole"
        context = b""
        is_empty = True
        for block, is_last in self._blocks(file, chunks):
            is_empty = False
            text = pa.array([block.data], pa.binary()) if self._unit == "byte" else block.text()
            texts = self._lines(text).flatten() if self._splits_lines else text
            ends = np.full(len(texts), DOCUMENT_END if lines_are_documents else LINE_END, np.int8)
            has_whole_lines = self._splits_lines and block.data.endswith(b"\n")
            if is_last:
                ends[-1] = DOCUMENT_END
            elif not has_whole_lines:
                ends[-1] = GOES_ON
            yield Segments(texts, ends, context, ends_whole_file=is_last and not self._splits_lines)
            context = b"" if has_whole_lines else block.data[-CONTEXT_BYTES:]
        if is_empty and self.column.keeps_every_row and not lines_are_documents:
            ends = np.array([DOCUMENT_END], np.int8)
            yield Segments(pa.array([""]), ends, ends_whole_file=not self._splits_lines)

    def _blocks(self, file: RawFile, chunks: Iterable[bytes]) -> Iterator[tuple[Block, bool]]:
        """The chunks, cut again where that changes no token, and for each whether it is the last."""
        data = b""
        line = 1
        for number, (chunk, following) in enumerate(pairwise(chain(chunks, [None]))):
            data += chunk or b""
            if number == 0:
                data = self._checked_start(file, data)
            if self._splits_lines and b"\n" not in data and data.find(b"\r", 0, -1) >= 0:
                data = data.replace(b"\r", b"\n")
            is_last = following is None
            stop = len(data) if is_last else self._cut(data)
            if len(data) - stop > lines.MAX_LINE_BYTES:
                cause = f"the text has no space or line end for {lines.MAX_LINE_BYTES >> 20} MB."
                raise bad_line(file, line + count_lines(data[:stop]), cause)
            if stop:
                block = Block(file, line, data[:stop])
                data = data[stop:]
                line += count_lines(block.data)
                yield block, is_last

    def _checked_start(self, file: RawFile, data: bytes) -> bytes:
        """Bytes keep a byte-order mark. enwik8 is defined as bytes, whichever they are."""
        if self._unit != "byte" or self.variant != "enwik8":
            require_text(file, data)
        return data if self._unit == "byte" else data.removeprefix(codecs.BOM_UTF8)

    def _cut(self, data: bytes) -> int:
        after_last_line = data.rfind(b"\n") + 1 if self._splits_lines else 0
        return after_last_line or self.tokenizer.cut(data)

    def _records(self, texts: pa.Array, count: Count) -> Segments:
        count("records with an empty text", pc.equal(texts, "").true_count)
        if not self._splits_lines:
            return Segments(texts, np.full(len(texts), DOCUMENT_END, np.int8))
        lines_by_record = self._lines(texts)
        all_lines = lines_by_record.flatten()
        ends = np.full(len(all_lines), DOCUMENT_END if self.document == "line" else LINE_END, np.int8)
        ends[lines_by_record.offsets.to_numpy()[1:] - 1] = DOCUMENT_END
        return Segments(all_lines, ends)

    def _lines(self, texts: pa.Array) -> pa.ListArray:
        """Each text's lines, without their ends."""
        if self._unit != "word":  # to which a carriage return is a space
            texts = pc.replace_substring(texts, "\r\n", "\n")
        pieces = pc.split_pattern(texts, "\n")
        offsets = pieces.offsets.to_numpy()
        # The empty piece after a text's last line feed is no line.
        is_ended = pc.ends_with(texts, "\n").to_numpy(zero_copy_only=False)
        is_line = np.ones(offsets[-1], bool)
        is_line[offsets[1:][is_ended] - 1] = False
        dropped_before = np.append(0, np.cumsum(is_ended))
        return pa.ListArray.from_arrays(offsets - dropped_before, pieces.values.filter(is_line))


def _chunks(file: RawFile) -> Iterator[bytes]:
    with file.open_text() as stream, progress(file.name, file.size) as bar:
        while data := stream.read(BLOCK_BYTES):
            yield data
            bar.update(len(data))
