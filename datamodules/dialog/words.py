"""NLTK's word tokens, with no NLTK download.

NLTK's rules look no further than the spaces around a word, so each distinct word goes through them once.
They split a full stop off only at the end of a sentence, and finding sentences needs the download. Here
every full stop before a space ends a sentence, unless it ends an abbreviation.
"""

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.text.tokenizers import Pieces, split_words
from datamodules.core.text.vocabulary import fold

_FULL_STOP = r"""([^.\s])\.([\])}>"'»]*)(\s|$)"""
_ABBREVIATION = (
    r"(?:^|[^\pL\pN.'])(?:mrs?|ms|dr|prof|st|jr|sr|vs|etc|inc|ltd|(?:[a-z]\.)+[a-z])\.[^\pL\pN.]*$"
)
_BETWEEN = "X"
"""No lower-cased word can be this."""
_WORDS_AT_ONCE = 1024


def split_turns(texts: pa.Array) -> Pieces:
    return split_words(texts, _space_out)


def _space_out(chunks: pa.Array) -> pa.Array:
    from nltk.tokenize import NLTKWordTokenizer

    chunks = fold(chunks)
    stopped = pc.replace_substring_regex(chunks, _FULL_STOP, r"\1 .\2\3")
    words = pc.if_else(pc.match_substring_regex(chunks, _ABBREVIATION), chunks, stopped).to_pylist()
    tokenize, spaced = NLTKWordTokenizer().tokenize, []
    for start in range(0, len(words), _WORDS_AT_ONCE):
        text = f" {_BETWEEN} ".join(["", *words[start : start + _WORDS_AT_ONCE], ""])
        spaced += " ".join(tokenize(text)).split(_BETWEEN)[1:-1]
    return pc.ascii_trim_whitespace(pa.array(spaced, pa.string()))
