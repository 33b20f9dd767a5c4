"""Pieces for generators of fake raw files. They work on whole columns, so large files are quick to write."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def pseudo_words(count: int) -> pa.Array:
    """Different words, the shortest first."""

    def word(number: int) -> str:
        rest, last = divmod(number, len(_SYLLABLES))
        return (word(rest - 1) if rest else "") + _SYLLABLES[last]

    return pa.array([word(number) for number in range(count)])


def skewed(random: np.random.RandomState, size: int, count: int, flatness: float = 1) -> np.ndarray:
    """`count` numbers below `size`, where n has a chance of about 1 / (n + flatness)."""
    draws = flatness * ((size / flatness + 1) ** random.rand(count) - 1)
    return np.minimum(draws.astype(np.int64), size - 1)


def join_rows(parts: pa.Array, lengths: np.ndarray, separator: str) -> pa.Array:
    """One string for each run of `lengths[row]` parts."""
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, parts), separator)


def tsv_bytes(columns: Sequence[pa.Array | pa.ChunkedArray]) -> bytes:
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*columns, "\t"), "", "\n")
    return "".join(lines.to_pylist()).encode()
