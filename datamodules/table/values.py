"""Reads numbers and class labels from cells of text."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import quote
from datamodules.core.text.vocabulary import fold
from datamodules.table.reader import Cells

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"
_GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_NO_VALUE = {"nan", "#n/a", "#div/0!", "#value!", "#ref!"}


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def with_decimal_points(cells: Cells, name: str) -> pa.Array:
    """A column with its decimal commas as points. Where a sign could group thousands, that is an error."""
    texts = pc.replace_substring(cells.columns[name], "\u2212", "-")
    commas, grouped = _matches(texts, r"[-+]?\d+,\d+"), _matches(texts, _GROUPED)
    points = _matches(texts, r"[-+]?\d*\.\d+")
    for marked, other, trusted in ((commas, points, False), (points, commas, cells.separator != ";")):
        settled = (trusted or (marked & ~grouped).any()) and not other.any()
        for row in np.flatnonzero(marked & grouped & (not settled))[:1]:
            raise cells.error(
                row, f"{name} is {quote(texts[row])}. Is that a decimal mark, or one of thousands?"
            )
    return pc.if_else(pa.array(commas), pc.replace_substring(texts, ",", "."), texts)


def read_numbers(cells: Cells, name: str) -> np.ndarray:
    texts = with_decimal_points(cells, name)
    for row in np.flatnonzero(~_matches(texts, NUMBER))[:1]:
        raise cells.error(row, f"{name} is {quote(texts[row])}, which is not a number.")
    numbers = texts.cast(pa.float64()).to_numpy()
    for row in np.flatnonzero(np.abs(numbers) > np.finfo(np.float32).max)[:1]:
        raise cells.error(row, f"{name} is {quote(texts[row])}, which is too large for float32.")
    return numbers.astype(np.float32)


def is_fractional(blocks: Sequence[Cells], name: str) -> bool:
    """Whether a column is mostly numbers, and some are not whole."""
    texts = [pc.replace_substring(cells.columns[name], ",", ".") for cells in blocks]
    numbers = np.concatenate([_matches(some, NUMBER) for some in texts])
    return bool(numbers.mean() > 0.5) and any(
        _matches(some, r"[-+]?\d*\.\d*[1-9]\d*([eE]-\d+)?").any() for some in texts
    )


def _keys(spellings: pa.Array) -> list[Decimal | str]:
    """What each spelling of a label means: `1.0` is `1`, and `Yes` is `yes`, but `A` is not `a`."""
    return [
        Decimal(folded)
        if re.fullmatch(NUMBER, folded)
        else spelling
        if len(folded) == 1
        else " ".join(folded.split())
        for spelling, folded in zip(spellings.to_pylist(), fold(spellings).to_pylist(), strict=True)
    ]


class Classes:
    """The training labels: numbers in their order, then texts in theirs."""

    def __init__(self, blocks: Sequence[Cells], name: str) -> None:
        self.name = name
        counts = pc.value_counts(pa.chunked_array([cells.columns[name] for cells in blocks]))
        spellings: dict[Decimal | str, Counter[str]] = {}
        for key, found in zip(_keys(counts.field("values")), counts.to_pylist(), strict=True):
            spellings.setdefault(key, Counter())[found["values"]] = found["counts"]
        keys = sorted((key for key in spellings if key != ""), key=lambda key: (isinstance(key, str), key))
        self.ids = {key: number for number, key in enumerate(keys)}
        self.names = [
            max(sorted(spellings[key], reverse=True), key=spellings[key].__getitem__)
            if isinstance(key, str)
            else f"{key.normalize():f}"
            for key in keys
        ]
        self.respelt = sum(found.total() - max(found.values()) for found in spellings.values())

    def encode(self, cells: Cells) -> np.ndarray:
        encoded = cells.columns[self.name].dictionary_encode()
        keys = _keys(encoded.dictionary)
        ids = np.array([-1 if key in _NO_VALUE else self.ids.get(key, -1) for key in keys])
        ids = ids[encoded.indices.to_numpy()]
        for row in np.flatnonzero(ids < 0)[:1]:
            label = cells.columns[self.name][row].as_py()
            if not label or label.lower() in _NO_VALUE:
                raise cells.error(row, f"the label {self.name!r} is {quote(label) if label else 'empty'}.")
            known = ", ".join(quote(name, 20) for name in self.names[:10]) + ", ..." * (len(self.names) > 10)
            raise cells.error(row, f"the label {quote(label)} is not among the training labels ({known}).")
        return ids
