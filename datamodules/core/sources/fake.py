"""Pieces for generators of fake raw files. They work on whole columns, so large files are quick to write."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def pseudo_words(count: int) -> pa.Array:
    """Different words, the shortest first."""
    return pa.array([_pseudo_word(number) for number in range(count)])


def _pseudo_word(number: int) -> str:
    """Counts in syllables as a spreadsheet's columns count in letters: A to Z, then AA."""
    prefix, last = divmod(number, len(_SYLLABLES))
    if prefix == 0:
        return _SYLLABLES[last]
    return _pseudo_word(prefix - 1) + _SYLLABLES[last]


def skewed(random: np.random.RandomState, size: int, count: int, flatness: float = 1) -> np.ndarray:
    """`count` numbers below `size`, where n has a chance of about 1 / (n + flatness)."""
    # The inverse of that distribution's cumulative function, applied to uniform draws.
    draws = flatness * ((size / flatness + 1) ** random.rand(count) - 1)
    return np.minimum(draws.astype(np.int64), size - 1)


def join_rows(parts: pa.Array, lengths: np.ndarray, separator: str) -> pa.Array:
    """One string for each run of `lengths[row]` parts."""
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    rows = pa.ListArray.from_arrays(offsets, parts)
    return pc.binary_join(rows, separator)


def tsv_bytes(columns: Sequence[pa.Array | pa.ChunkedArray]) -> bytes:
    """Columns of strings as tab-separated lines."""
    # The last argument is the separator, so joining a row to "" ends it with a line feed.
    rows = pc.binary_join_element_wise(*columns, "\t")
    lines = pc.binary_join_element_wise(rows, "", "\n")
    return "".join(lines.to_pylist()).encode()
