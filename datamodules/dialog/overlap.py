"""Tells which dialogues are the same but for letter case, punctuation and spacing."""

import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from datamodules.core.text.vocabulary import fold
from datamodules.dialog.dialogues import Dialogues

_LOWER = bytes(range(256)).lower()
_IGNORED = (string.punctuation + string.whitespace).encode()
_OTHERS_IGNORED = r"[^\PP\x00-\x7f]|[^\PZ ]"


def fingerprints(dialogues: Dialogues) -> np.ndarray:
    """A 64-bit digest of each dialogue's turns."""
    foreign = pc.invert(pc.string_is_ascii(dialogues.texts))
    folded = pc.replace_substring_regex(fold(dialogues.texts.filter(foreign)), _OTHERS_IGNORED, "")
    texts = pc.replace_with_mask(dialogues.texts, foreign, folded)
    joined = pc.binary_join(pa.ListArray.from_arrays(dialogues.turns.offsets.astype(np.int32), texts), "\0")
    kept = (text.translate(_LOWER, _IGNORED) for text in joined.cast(pa.binary()).to_pylist())
    return np.fromiter(map(xxhash.xxh3_64_intdigest, kept), np.uint64)
