"""NLTK's word tokens, with no NLTK download.

NLTK's rules look no further than the spaces around a word, so each distinct word goes through them once.
They split a full stop off only at the end of a sentence, and finding sentences needs the download. Here
every full stop before a space ends a sentence, unless it ends an abbreviation.
"""

from threading import Lock

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.text.vocabulary import fold

_FULL_STOP = r"""([^.\s])\.([\])}>"'»]*)(\s|$)"""
_ABBREVIATION = (
    r"(?:^|[^\pL\pN.'])(?:mrs?|ms|dr|prof|st|jr|sr|vs|etc|inc|ltd|(?:[a-z]\.)+[a-z])\.[^\pL\pN.]*$"
)
_BETWEEN = "X"
"""No lower-cased word can be this."""
_MOST_REMEMBERED = 1 << 20
_WORDS_AT_ONCE = 1024


class NltkSeparator:
    """Gives each chunk in lower case, with a space between its tokens. It remembers the words it has met."""

    def __init__(self) -> None:
        self._spaced: dict[str, str] = {}
        self._lock = Lock()

    def __call__(self, chunks: pa.Array) -> pa.Array:
        chunks = fold(chunks)
        with_stops_apart = pc.replace_substring_regex(chunks, _FULL_STOP, r"\1 .\2\3")
        is_abbreviation = pc.match_substring_regex(chunks, _ABBREVIATION)
        words = pc.if_else(is_abbreviation, chunks, with_stops_apart).to_pylist()
        with self._lock:
            if len(self._spaced) > _MOST_REMEMBERED:
                self._spaced.clear()
            new = [word for word in dict.fromkeys(words) if word not in self._spaced]
            self._spaced.update(zip(new, _through_nltk(new), strict=True))
            spaced = [self._spaced[word] for word in words]
        return pc.ascii_trim_whitespace(pa.array(spaced, pa.string()))


def _through_nltk(words: list[str]) -> list[str]:
    from nltk.tokenize import NLTKWordTokenizer

    tokenizer = NLTKWordTokenizer()
    spaced = []
    for start in range(0, len(words), _WORDS_AT_ONCE):
        text = f" {_BETWEEN} ".join(["", *words[start : start + _WORDS_AT_ONCE], ""])
        spaced += " ".join(tokenizer.tokenize(text)).split(_BETWEEN)[1:-1]
    return spaced
