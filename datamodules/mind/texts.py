"""Tokenises articles' texts. The splits list many of the same articles, and each is split only once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.storage.ragged import Ragged
from datamodules.core.text.tokenizers import Pieces, Tokenizer

TEXTS_AT_ONCE = 1 << 15


class TextSplitter:
    """For one field."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._texts = pa.chunked_array([], pa.string())
        self._blocks: list[Pieces] = []

    def split(self, texts: pa.ChunkedArray) -> list[Pieces]:
        """In blocks, in their order."""
        if not len(texts):
            return []
        is_first = not self._blocks
        places = pc.index_in(texts, self._texts).fill_null(-1).to_numpy().copy()
        new = np.flatnonzero(places < 0)
        places[new] = len(self._texts) + np.arange(len(new))
        for start in range(0, len(new), TEXTS_AT_ONCE):
            block = texts.take(new[start : start + TEXTS_AT_ONCE]).combine_chunks()
            self._blocks.append(self.tokenizer.split(block))
            self._texts = pa.chunked_array([*self._texts.chunks, block])
        if is_first:
            return list(self._blocks)
        known = self._joined()
        return [
            known.take(places[start : start + TEXTS_AT_ONCE])
            for start in range(0, len(places), TEXTS_AT_ONCE)
        ]

    def _joined(self) -> Pieces:
        lengths = np.concatenate([block.rows.lengths for block in self._blocks])
        if self.tokenizer.fixed_vocabulary:
            ids = np.concatenate([block.rows.values for block in self._blocks])
            return Pieces(self._blocks[0].distinct, Ragged.from_lengths(ids, lengths))
        values = []
        distinct_before = 0
        for block in self._blocks:
            values.append(block.rows.values + distinct_before)
            distinct_before += len(block.distinct)
        distinct = pa.concat_arrays([block.distinct for block in self._blocks])
        return Pieces(distinct, Ragged.from_lengths(np.concatenate(values), lengths))
