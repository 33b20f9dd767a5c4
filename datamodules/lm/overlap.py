"""What a held-out split shares with training: whole documents, and runs of tokens."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from datamodules.core.describe.statistics import MAX_LOOKED_FOR, in_blocks
from datamodules.core.prepare.holdouts import combined
from datamodules.core.prepare.overlap import seen_in
from datamodules.core.sampling.randomness import random_bits
from datamodules.core.storage.store import Store

_DOCUMENTS_AT_ONCE = 1 << 18


class _Documents(NamedTuple):
    """Places in a split's tokens. A document may be a whole file, so none is ever copied."""

    tokens: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def where(self, keep: np.ndarray) -> "_Documents":
        return _Documents(self.tokens, self.starts[keep], self.stops[keep])

    def looks(self) -> np.ndarray:
        """A digest of each one's length and of three of its tokens."""
        places = (self.starts, (self.starts + self.stops) // 2, self.stops - 1)
        samples = [self.tokens.take(place) for place in places]
        return combined([self.stops - self.starts, *samples])

    def digests(self) -> np.ndarray:
        tokens = self.tokens.data
        spans = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return np.array([xxhash.xxh3_64_intdigest(tokens[start:stop]) for start, stop in spans], np.uint64)


def count_shared_documents(training: Store, held_out: Store, has_start: bool, has_end: bool) -> int:
    """Blank documents do not count. Only the training documents that look like a held-out one are read."""
    wanted = list(_documents(held_out, has_start, has_end))
    looks = pa.array(np.concatenate([block.looks() for block in wanted]))

    def alike(block: _Documents) -> np.ndarray:
        is_alike = np.asarray(pc.is_in(pa.array(block.looks()), looks))
        return block.where(is_alike).digests()

    digests = np.concatenate([block.digests() for block in wanted])
    return int(seen_in(map(alike, _documents(training, has_start, has_end)), digests).sum())


def _documents(store: Store, has_start: bool, has_end: bool) -> Iterator[_Documents]:
    """Blocks of the documents that are not blank, without their start and end symbols."""
    tokens = store.array("tokens")
    ends = store.array("ends")
    for first in range(0, len(ends), _DOCUMENTS_AT_ONCE):
        block_ends = ends[first : first + _DOCUMENTS_AT_ONCE]
        starts = np.append(ends[first - 1] if first else 0, block_ends[:-1]) + has_start
        stops = block_ends - has_end
        if block_ends[-1] == len(tokens) and store.meta.get("drops_last_separator"):
            stops[-1] = len(tokens)
        yield _Documents(tokens, starts, stops).where(starts < stops)


def runs_in_training(training: np.ndarray, held_out: np.ndarray, length: int) -> np.ndarray:
    """Whether training has each of the first runs of `length` held-out tokens, which is a power of two."""
    first_tokens = held_out[: MAX_LOOKED_FOR + length - 1]
    wanted = next(_run_digests(first_tokens, length), np.empty(0, np.uint64))
    return seen_in(_run_digests(training, length), wanted)


def _run_digests(tokens: np.ndarray, length: int) -> Iterator[np.ndarray]:
    for block in in_blocks(tokens, extra=length - 1):
        digests = random_bits(1, block)
        covered = 1
        while covered < length:
            digests = random_bits(covered, digests[:-covered]) + digests[covered:]
            covered *= 2
        yield digests
