"""Ids for strings, by falling count in the training split."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.storage.ragged import Ragged

PAD, UNKNOWN = "<pad>", "<unk>"
_COUNTS = pa.schema({"text": pa.string(), "count": pa.int64()})
_MERGE_AT = 1 << 18


def split_distinct(lists: pa.ListArray) -> tuple[pa.Array, Ragged]:
    """The distinct strings in `lists` but the empty one, and the lists as indices into them.

    Whatever is done per string can then be done once per distinct string.
    """
    encoded = lists.flatten().dictionary_encode()
    offsets = lists.offsets.to_numpy().astype(np.int64)
    distinct, rows = encoded.dictionary, Ragged(encoded.indices.to_numpy(), offsets - offsets[0])
    empty = pc.index(distinct, "").as_py()
    if empty < 0:
        return distinct, rows
    rows = rows.without(np.flatnonzero(rows.values == empty))
    distinct = pa.concat_arrays([distinct[:empty], distinct[empty + 1 :]])
    return distinct, rows.with_values(rows.values - (rows.values > empty))


def _summed(tables: list[pa.Table]) -> pa.Table:
    total = pa.concat_tables(tables).group_by("text", use_threads=False).aggregate([("count", "sum")])
    return pa.table([total["text"], total["count_sum"]], schema=_COUNTS)


def fold(texts: pa.Array) -> pa.Array:
    """One spelling for texts that differ only in letter case, Unicode form or the curl of their quotes."""
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return pc.ascii_lower(texts)
    texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    for curly, straight in zip("\u2018\u2019\u201c\u201d", "''\"\"", strict=True):
        texts = pc.replace_substring(texts, curly, straight)
    return texts


class Vocabulary:
    """`special` symbols, then `entries`. The last special symbol stands for whatever is not an entry."""

    def __init__(self, entries: pa.Array, special: Sequence[str] = (UNKNOWN,)) -> None:
        self.entries = entries
        self.special = special
        self.unknown = len(special) - 1

    @classmethod
    def fit(
        cls,
        counts: Iterable[tuple[pa.Array, np.ndarray]],
        special: Sequence[str] = (UNKNOWN,),
        min_count: int = 1,
    ) -> "Vocabulary":
        """From blocks of strings and their counts. Ties go by text, so the blocks' sizes do not matter."""
        tables = [_COUNTS.empty_table()]
        for strings, numbers in counts:
            tables.append(pa.table([strings, numbers], schema=_COUNTS))
            if sum(map(len, tables[1:])) > max(len(tables[0]), _MERGE_AT):
                tables = [_summed(tables)]
        total = _summed(tables)
        total = total.filter(
            pc.and_(pc.greater_equal(total["count"], min_count), pc.not_equal(total["text"], ""))
        )
        total = total.sort_by([("count", "descending"), ("text", "ascending")])
        return cls(total["text"].combine_chunks(), special)

    @classmethod
    def of(cls, strings: pa.Array | pa.ChunkedArray) -> "Vocabulary":
        counts = pc.value_counts(strings)
        return cls.fit([(counts.field("values"), counts.field("counts").to_numpy())])

    def __len__(self) -> int:
        return len(self.special) + len(self.entries)

    @property
    def symbols(self) -> pa.Array:
        return pa.concat_arrays([pa.array(self.special, pa.string()), self.entries])

    def encode(self, strings: pa.Array | pa.ChunkedArray) -> np.ndarray:
        places = pc.index_in(strings, value_set=self.entries).fill_null(-1).to_numpy()
        return (places + len(self.special)).astype(id_dtype(len(self)))


def id_dtype(size: int) -> np.dtype:
    """The smallest dtype that holds the ids of a vocabulary of `size` symbols."""
    return np.min_scalar_type(max(size - 1, 0))
