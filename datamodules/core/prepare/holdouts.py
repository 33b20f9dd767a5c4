"""Hold-outs chosen by content: copies stay together, and an edit elsewhere moves nothing."""

import string
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from datamodules.core.sampling.randomness import derive_key, random_bits
from datamodules.core.text.vocabulary import fold

_LOWER = bytes(range(256)).lower()
_IGNORED = (string.punctuation + string.whitespace).encode()
_BETWEEN = b"\xff"
"""No UTF-8 text has this byte."""
_OTHERS_IGNORED = r"[^\PP\x00-\x7f]|[^\PZ ]"


def content_digests(texts: pa.Array) -> np.ndarray:
    """64 bits for each text, equal for texts that differ only in letter case, punctuation and spacing."""
    is_foreign = pc.invert(pc.string_is_ascii(texts))
    if pc.any(is_foreign).as_py():
        folded = pc.replace_substring_regex(fold(texts.filter(is_foreign)), _OTHERS_IGNORED, "")
        texts = pc.replace_with_mask(texts, is_foreign, folded)
    in_one_list = pa.ListArray.from_arrays([0, len(texts)], texts.cast(pa.binary()))
    joined = pc.binary_join(in_one_list, _BETWEEN)[0].as_py()
    contents = joined.translate(_LOWER, _IGNORED).split(_BETWEEN)[: len(texts)]
    return np.fromiter(map(xxhash.xxh3_64_intdigest, contents), np.uint64, len(contents))


def combined(digests: Iterable[np.ndarray]) -> np.ndarray:
    """One digest for each row of several columns of digests."""
    mixed = np.array([random_bits(place, column) for place, column in enumerate(digests)])
    return mixed.sum(axis=0, dtype=np.uint64)


def choose_held_out(
    digests: np.ndarray, share: float, seed: int, classes: np.ndarray | None = None
) -> np.ndarray:
    """A mask of about `share` of the rows. Rows with equal digests are on the same side.

    A row's side depends on its digest alone, with two exceptions. Each class keeps a training row. And if
    the draws hold out nothing, the group that came nearest is held out, if one can be spared.
    """
    draws = random_bits(derive_key("split", seed), digests) >> 11
    classes = np.zeros(len(digests), np.int64) if classes is None else classes
    highest_draws = np.zeros(classes.max(initial=0) + 1, np.uint64)
    np.maximum.at(highest_draws, classes, draws)
    can_be_spared = ~np.isin(draws, highest_draws)
    held_out = can_be_spared & (draws < share * 2**53)
    if held_out.any() or not can_be_spared.any():
        return held_out
    return draws == draws[can_be_spared].min()
