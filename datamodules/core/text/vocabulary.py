"""The one vocabulary: the text of each id, and the ids of the special symbols."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.formats.lines import numbered_lines
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import Store, StoreWriter

PAD = "<pad>"
UNKNOWN = "<unk>"
_ONLY_UNKNOWN = {"unknown": UNKNOWN}
_COUNTS = pa.schema({"text": pa.string(), "count": pa.int64()})
_MERGE_AT = 1 << 18

Counts = Iterable[tuple[pa.Array, np.ndarray]]
"""Blocks of distinct strings, with how often each occurs."""


class Vocabulary(NamedTuple):
    symbols: pa.Array
    """The text of each id."""
    special: Mapping[str, int | None]
    """Ids by their role: `pad`, `start`, `end`, or `unknown` for whatever is not a symbol."""

    @classmethod
    def fit(
        cls,
        counts: Counts,
        special: Mapping[str, str] = _ONLY_UNKNOWN,
        min_count: int = 1,
        max_size: int | None = None,
    ) -> "Vocabulary":
        """The `special` symbols in their order, then the strings by falling count.

        Ties go by text, so block sizes do not matter. A string that spells a special symbol is that one.
        """
        total = _total(counts)
        first = pa.array(special.values(), pa.string())
        is_frequent = pc.greater_equal(total["count"], min_count)
        is_reserved = pc.is_in(total["text"], pa.array([*special.values(), ""]))
        total = total.filter(pc.and_not(is_frequent, is_reserved))
        ranked = total.sort_by([("count", "descending"), ("text", "ascending")])["text"]
        symbols = pa.concat_arrays([first, ranked.combine_chunks()])[:max_size]
        return cls(symbols, {role: number for number, role in enumerate(special)})

    @classmethod
    def of(cls, strings: pa.Array | pa.ChunkedArray) -> "Vocabulary":
        """For labels and other values that are not split. Id 0 is unknown or empty."""
        counts = pc.value_counts(strings)
        return cls.fit([(counts.field("values"), counts.field("counts").to_numpy())])

    @classmethod
    def read(cls, file: RawFile, special: Mapping[str, str]) -> "Vocabulary":
        """The first word of each line, in the file's order, then any special symbol that it lacks."""
        lines: dict[str, int] = {}
        for number, line in numbered_lines(file):
            if words := line.split():
                if words[0] in lines:
                    raise bad_line(file, number, f"{quote(words[0])} is also on line {lines[words[0]]}.")
                lines[words[0]] = number
        if not lines:
            raise DataError(f"{file} is empty.")
        symbols = [*lines, *(symbol for symbol in special.values() if symbol not in lines)]
        ids = {role: symbols.index(symbol) for role, symbol in special.items()}
        return cls(pa.array(symbols, pa.string()), ids)

    @classmethod
    def load(cls, fitted: Store, name: str = "tokens") -> "Vocabulary":
        return cls(fitted.string_array(f"vocabulary.{name}"), fitted.meta["special"][name])

    def save(self, writer: StoreWriter, name: str = "tokens") -> None:
        """Into the fitted state, where `dm.vocabulary(name)` finds it."""
        writer.append_strings(f"vocabulary.{name}", self.symbols)
        writer.meta.setdefault("special", {})[name] = dict(self.special)

    @property
    def size(self) -> int:
        return len(self.symbols)

    @property
    def unknown(self) -> int | None:
        return self.special.get("unknown")

    def find(self, strings: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The id of each string, or -1."""
        return pc.index_in(strings, value_set=self.symbols).fill_null(-1).to_numpy()

    def encode(self, strings: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The id of each string, or the unknown symbol's, in the smallest dtype that holds every id."""
        ids = pc.index_in(strings, value_set=self.symbols).fill_null(self.unknown or 0)
        return ids.to_numpy().astype(id_dtype(self.size))


def id_dtype(size: int) -> np.dtype:
    """The smallest dtype that holds the ids of a vocabulary of `size` symbols."""
    return np.min_scalar_type(max(size - 1, 0))


def _total(counts: Counts) -> pa.Table:
    merged = _COUNTS.empty_table()
    waiting: list[pa.Table] = []
    for strings, numbers in counts:
        waiting.append(pa.table([strings, numbers], schema=_COUNTS))
        if sum(map(len, waiting)) > max(len(merged), _MERGE_AT):
            merged = _summed([merged, *waiting])
            waiting = []
    return _summed([merged, *waiting])


def _summed(tables: list[pa.Table]) -> pa.Table:
    total = pa.concat_tables(tables).group_by("text", use_threads=False).aggregate([("count", "sum")])
    return pa.table([total["text"], total["count_sum"]], schema=_COUNTS)


def split_distinct(lists: pa.ListArray) -> tuple[pa.Array, Ragged]:
    """The distinct strings in `lists` but the empty one, and the lists as indices into them.

    Whatever is done per string can then be done once per distinct string.
    """
    encoded = lists.flatten().dictionary_encode()
    offsets = lists.offsets.to_numpy().astype(np.int64)
    distinct = encoded.dictionary
    rows = Ragged(encoded.indices.to_numpy(), offsets - offsets[0])
    empty = pc.index(distinct, "").as_py()
    if empty < 0:
        return distinct, rows
    rows = rows.without(np.flatnonzero(rows.values == empty))
    distinct = pa.concat_arrays([distinct[:empty], distinct[empty + 1 :]])
    return distinct, rows.with_values(rows.values - (rows.values > empty))


def fold(texts: pa.Array) -> pa.Array:
    """One spelling for texts that differ only in letter case, Unicode form or the curl of their quotes."""
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return pc.ascii_lower(texts)
    texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    for curly, straight in zip("\u2018\u2019\u201c\u201d", "''\"\"", strict=True):
        texts = pc.replace_substring(texts, curly, straight)
    return texts
