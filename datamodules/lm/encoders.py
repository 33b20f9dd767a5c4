"""Turns segments into tokens: words, characters, bytes, or those of a Hugging Face tokeniser."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.formats.numerals import string_buffers
from datamodules.core.storage.ragged import Ragged
from datamodules.core.text.huggingface import HuggingFaceTokenizer
from datamodules.core.text.tokenizers import Pieces, split_words
from datamodules.lm.reader import CONTEXT_BYTES, Segments

_GAPS = re.compile(rb"(?<=\S)(?=\s)|(?<=\n)(?=\S)")
_NOT_SPACES = b"".join(bytes(range(256)).split())
_loading = Lock()


class Encoder:
    """Those that learn their vocabulary have `special` symbols, and give indices into distinct strings."""

    unit: ClassVar[str]
    special: dict[str, str]
    """By role: `end` closes a line or a document, `unknown` stands for the rest, `open` starts a sentence."""

    def cut(self, data: bytes) -> int:
        """A late place at which `data` can be cut without changing its tokens, or 0."""
        raise NotImplementedError

    def split(self, blocks: Sequence[Segments]) -> Pieces:
        raise NotImplementedError

    def text(self, ids: list[int], symbols: Sequence[str]) -> str:
        raise NotImplementedError


def _joined(blocks: Sequence[Segments]) -> pa.Array:
    return pa.concat_arrays([block.texts for block in blocks])


def _late_gaps(data: bytes) -> list[int]:
    """Places where white space starts or a line does, the last first."""
    for tail in (1 << 10, 1 << 20):  # anything earlier was searched when it was read
        start = max(len(data) - tail, 0)
        if data[max(start - 1, 0) :].translate(None, _NOT_SPACES) == b"":  # far quicker than the pattern
            continue
        gaps = _GAPS.finditer(data, start, len(data) - CONTEXT_BYTES // 4)
        if found := [gap.start() for gap in gaps]:
            return found[::-1]
    return []


class Words(Encoder):
    unit = "word"

    def __init__(self, lowercase: bool, wrapped: bool) -> None:
        self.lowercase = lowercase
        self.special = (
            {"end": "</S>", "unknown": "<UNK>", "open": "<S>"}
            if wrapped
            else {"end": "<eos>", "unknown": "<unk>"}
        )

    def cut(self, data: bytes) -> int:
        return next(iter(_late_gaps(data)), 0)

    def split(self, blocks: Sequence[Segments]) -> Pieces:
        words, rows = split_words(
            pc.ascii_trim_whitespace(_joined(blocks)), pc.utf8_lower if self.lowercase else None
        )
        if "open" in self.special:  # it is never scored, so the text may not spell it
            words = pc.if_else(pc.equal(words, self.special["open"]), self.special["unknown"], words)
        return Pieces(words, rows)

    def text(self, ids: list[int], symbols: Sequence[str]) -> str:
        words = ("\n" if symbols[n] == self.special["end"] else symbols[n] for n in ids)
        return re.sub(" ?\n ?", "\n", " ".join(word for word in words if word != self.special.get("open")))


class Characters(Encoder):
    """A closed alphabet is text8's: it has no unknown symbol, and a space starts the text."""

    unit = "character"

    def __init__(self, closed: bool) -> None:
        self.special = {"end": " "} if closed else {"end": "\n", "unknown": "\ufffd"}

    def cut(self, data: bytes) -> int:
        return next(
            (place for place in range(len(data) - 1, 0, -1)[:4] if data[place] & 0xC0 != 0x80), len(data)
        )

    def split(self, blocks: Sequence[Segments]) -> Pieces:
        data, bounds = string_buffers(texts := _joined(blocks))
        points = data[: bounds[-1]]
        if points.max(initial=0) > 127:
            points = np.frombuffer(points.tobytes().decode().encode("utf-32-le"), "<u4")
        present = np.zeros(int(points.max(initial=0)) + 1, bool)
        present[points] = True
        codes = (np.cumsum(present, dtype=np.int32) - 1).take(points)
        distinct = pa.array(map(chr, np.flatnonzero(present)), pa.string())
        return Pieces(distinct, Ragged.from_lengths(codes, pc.utf8_length(texts).to_numpy()))

    def text(self, ids: list[int], symbols: Sequence[str]) -> str:
        return "".join(symbols[n] for n in ids)


class FixedEncoder(Encoder):
    """Its pieces are ids already."""

    special: dict[str, str] = {}  # noqa: RUF012

    @property
    def symbols(self) -> pa.Array:
        raise NotImplementedError

    @property
    def end(self) -> int:
        raise NotImplementedError


class Bytes(FixedEncoder):
    unit = "byte"
    symbols = pa.array([f"<{byte:02x}>" for byte in range(256)])
    end = ord("\n")

    def cut(self, data: bytes) -> int:
        return len(data.removesuffix(b"\r"))

    def split(self, blocks: Sequence[Segments]) -> Pieces:
        data, bounds = string_buffers(pa.concat_arrays([block.texts.cast(pa.binary()) for block in blocks]))
        return Pieces(self.symbols, Ragged(data[: bounds[-1]], bounds))

    def text(self, ids: list[int], symbols: Sequence[str]) -> str:
        return bytes(ids).decode(errors="replace")


@lru_cache(maxsize=4)
def _loaded(name: str, version: str) -> HuggingFaceTokenizer:
    return HuggingFaceTokenizer(name, special=False)


@dataclass(frozen=True)
class Pretrained(FixedEncoder):
    """Only the name travels to a worker. `version` changes when a folder's files do."""

    unit = "token"
    name: str
    version: str

    @property
    def tokenizer(self) -> HuggingFaceTokenizer:
        with _loading:
            return _loaded(self.name, self.version)

    @property
    def symbols(self) -> pa.Array:
        return self.tokenizer.symbols

    @property
    def end(self) -> int:
        return self.tokenizer.end

    def cut(self, data: bytes) -> int:
        for place in _late_gaps(data)[:100]:
            left = _context(data[max(place - CONTEXT_BYTES, 0) : place])
            alone, together = map(
                list, self.tokenizer.ids([left, left + _context(data[place:][:CONTEXT_BYTES])])
            )
            # How a run of spaces splits depends on its far end, so no run is cut.
            if together[: len(alone)] == alone and not left.removesuffix("\n")[-1:].isspace():
                return place
        return 0

    def split(self, blocks: Sequence[Segments]) -> Pieces:
        """A text that goes on is read after its context, whose own tokens are then dropped."""
        values, lengths = [], []
        for texts, _, before, _ in blocks:
            context = _context(before)
            first = pa.array([context + texts[0].as_py()], pa.string())
            rows = self.tokenizer.split(pa.concat_arrays([first, texts[1:]])).rows
            known = len(self.tokenizer.ids([context])[0])
            values.append(rows.values[known:])
            lengths.append(np.diff(np.maximum(rows.offsets, known)))
        return Pieces(self.symbols, Ragged.from_lengths(np.concatenate(values), np.concatenate(lengths)))

    def text(self, ids: list[int], symbols: Sequence[str]) -> str:
        return self.tokenizer.tokenizer.decode(ids)


def _context(data: bytes) -> str:
    return data.decode(errors="ignore")  # its ends may cut a character
