"""The tokenisers that need no files: words, characters and bytes."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.formats.numerals import string_buffers
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import digest_of
from datamodules.core.text.tokenizers import Pieces, Tokenizer
from datamodules.core.text.vocabulary import PAD, UNKNOWN, Vocabulary, fold, split_distinct

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_STANDS_ALONE = rf"((?:[^\pL\pM\pN_]|[{_UNSPACED}])\pM*)"
_PAD_AND_UNKNOWN = {"pad": PAD, "unknown": UNKNOWN}


def separate_signs(chunks: pa.Array) -> pa.Array:
    """Words are lower-cased runs of letters and digits.

    Any other sign is a word by itself, and so is each character of a script that is written without spaces.
    """
    # Each kind of chunk gets the cheapest rule that is right for it. Most are just letters and digits.
    is_ascii = np.asarray(pc.string_is_ascii(chunks))
    has_signs = is_ascii & ~np.asarray(pc.ascii_is_alnum(chunks))
    spaced = pc.ascii_lower(chunks)
    with_signs = pc.replace_substring_regex(spaced.filter(has_signs), r"(\W)", r" \1 ")
    spaced = pc.replace_with_mask(spaced, has_signs, with_signs)
    if is_ascii.all():
        return spaced
    others = pc.replace_substring_regex(fold(chunks.filter(~is_ascii)), _STANDS_ALONE, r" \1 ")
    return pc.replace_with_mask(spaced, ~is_ascii, others)


def lowercase(chunks: pa.Array) -> pa.Array:
    return pc.utf8_lower(chunks)


class WordTokenizer(Tokenizer):
    """Splits at white space. `refine` rewrites each distinct chunk first, and may put spaces into it."""

    unit = "word"

    def __init__(
        self,
        refine: Callable[[pa.Array], pa.Array] | None = separate_signs,
        special: Mapping[str, str] = _PAD_AND_UNKNOWN,
    ) -> None:
        self.refine = refine
        self.special = special

    @property
    def digest(self) -> str:
        return digest_of([super().digest, self.refine and self.refine.__qualname__])

    def split(self, texts: pa.Array) -> Pieces:
        chunks, in_texts = split_distinct(pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts)))
        if self.refine:
            chunks = self.refine(chunks)
        words, in_chunks = split_distinct(pc.utf8_split_whitespace(chunks))
        if "start" in self.special:  # it is never scored, so the text may not spell it
            words = pc.if_else(pc.equal(words, self.special["start"]), self.special["unknown"], words)
        return Pieces(words, in_chunks.joined(in_texts))

    def decode(self, ids: list[int], symbols: Sequence[str]) -> str:
        """The end symbol becomes a line feed."""
        words = (symbols[number] for number in ids)
        spoken = (word for word in words if word != self.special.get("start"))
        text = " ".join("\n" if word == self.special.get("end") else word for word in spoken)
        return re.sub(" ?\n ?", "\n", text)


class CharacterTokenizer(Tokenizer):
    unit = "character"

    def __init__(self, special: Mapping[str, str]) -> None:
        self.special = special

    def split(self, texts: pa.Array) -> Pieces:
        data, bounds = string_buffers(texts)
        points = data[bounds[0] : bounds[-1]]
        if points.max(initial=0) > 127:
            points = np.frombuffer(points.tobytes().decode().encode("utf-32-le"), "<u4")
        is_present = np.zeros(int(points.max(initial=0)) + 1, bool)
        is_present[points] = True
        codes = (np.cumsum(is_present, dtype=np.int32) - 1).take(points)
        distinct = pa.array(map(chr, np.flatnonzero(is_present)), pa.string())
        return Pieces(distinct, Ragged.from_lengths(codes, pc.utf8_length(texts).to_numpy()))

    def cut(self, data: bytes) -> int:
        for place in range(len(data) - 1, max(len(data) - 5, 0), -1):
            continues_a_character = data[place] & 0xC0 == 0x80
            if not continues_a_character:
                return place
        return len(data)

    def decode(self, ids: list[int], symbols: Sequence[str]) -> str:
        return "".join(symbols[number] for number in ids)


class ByteTokenizer(Tokenizer):
    unit = "byte"
    fixed_vocabulary: Vocabulary = Vocabulary(
        pa.array([f"<{byte:02x}>" for byte in range(256)]), special={"end": ord("\n")}
    )

    def split(self, texts: pa.Array) -> Pieces:
        data, bounds = string_buffers(texts)
        return Pieces(self.fixed_vocabulary.symbols, Ragged(data[bounds[0] : bounds[-1]], bounds - bounds[0]))

    def split_blocks(self, blocks: Sequence[tuple[bytes, pa.Array]]) -> Pieces:
        return self.split(pa.concat_arrays([texts.cast(pa.binary()) for _, texts in blocks]))

    def cut(self, data: bytes) -> int:
        return len(data.removesuffix(b"\r"))

    def decode(self, ids: list[int], symbols: Sequence[str]) -> str:
        return bytes(ids).decode(errors="replace")
