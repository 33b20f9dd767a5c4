"""What a label column means: classes or targets, and the marks that are no label at all."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, quote
from datamodules.core.formats.blocks import Cells
from datamodules.core.text.vocabulary import fold
from datamodules.table.numbers import NUMBER, matches

_WHOLE = re.compile(r"([-+]?)(0|[1-9]\d*)(\.0*)?")
_NO_VALUE = {"", "nan", "#n/a", "#div/0!", "#value!", "#ref!"}
_LIST = r"""\[\s*((-?[\d.]+|'[^']*'|"[^"]*"|true|false|True|False)[\s,]*)*\]|\(.*,\s*\)"""
_MARK_OF_NO_LABEL = r"(?i:na|n/a|<na>|null|none|\\N)|[-?.]+|-100(\.0*)?"
_MINUS_ONE = r"-1(\.0*)?"
_MINUS_ONE_HINT = 'Set minus_one="unlabelled" to leave such rows out, or minus_one="class" if it is a class.'


def is_minus_one(cells: Cells, label: str) -> np.ndarray:
    return np.asarray(pc.starts_with(cells.columns[label], "-1")) & matches(cells.columns[label], _MINUS_ONE)


def _distinct(blocks: Sequence[Cells], label: str) -> pa.Array:
    return pc.unique(pa.chunked_array([cells.columns[label] for cells in blocks], pa.string()))


def _first_with(blocks: Sequence[Cells], label: str, value: str) -> tuple[Cells, int]:
    rows = ((cells, pc.index(cells.columns[label], value).as_py()) for cells in blocks)
    return next((cells, row) for cells, row in rows if row >= 0)


def infer_task(blocks: Sequence[Cells], label: str) -> str:
    """Regression if the column is mostly numbers, and some are not whole."""
    if label in blocks[0].class_names:
        return "classification"
    counts = pc.value_counts(pa.chunked_array([cells.columns[label] for cells in blocks]))
    texts = pc.replace_substring(counts.field("values"), ",", ".")
    share_of_numbers = np.average(matches(texts, NUMBER), weights=counts.field("counts").to_numpy())
    has_fractions = matches(texts, r"[-+]?\d*\.\d*[1-9]\d*([eE]-\d+)?").any()
    return "regression" if share_of_numbers > 0.5 and has_fractions else "classification"


def refuse_several_labels(blocks: Sequence[Cells], label: str, task: str | None) -> None:
    """A list of labels must not pass for one class, nor `8,20` for the number 8.2."""
    distinct = _distinct(blocks, label)
    is_several = matches(distinct, _LIST) | matches(distinct, r"\d+( ?[,;|] ?\d+){2,}|\d+(, | ?[;|] ?)\d+")
    has_comma = matches(distinct, r"\d+,\d+")
    is_decimal_file = all(cells.separator == ";" for cells in blocks)
    is_clearly_decimal = matches(distinct, r"-\d+,\d+|\d+,0\d+|\d+\.\d+|[1-9]\d{0,2},\d{3}").any()
    if task != "regression" and not is_decimal_file and not is_clearly_decimal:
        is_several |= has_comma
    if is_several.any():
        value = distinct[int(is_several.argmax())].as_py()
        cells, row = _first_with(blocks, label, value)
        as_number = (
            ' If it is one number with a decimal comma, set task="regression".' if has_comma.any() else ""
        )
        raise cells.error(
            row,
            f'{label} is {quote(value)}, which is several labels. That would be task="multilabel", '
            f"which this release does not have: give each row one label, as with a transform.{as_number}",
        )


def refuse_doubtful_minus_one(blocks: Sequence[Cells], label: str) -> None:
    """Beside classes from 0 up, -1 often marks a row with no label. Beside 1, or 0 and 1, it is a class."""
    distinct = _distinct(blocks, label)
    spellings = dict(zip(_keys(distinct), distinct.to_pylist(), strict=True))
    others = set(spellings) - {"-1"}
    are_numbered_from_zero = {"0", "2"} <= others and all(key.isdecimal() for key in others)
    if "-1" not in spellings:
        return
    if are_numbered_from_zero:
        cells, row = _first_with(blocks, label, spellings["-1"])
        raise cells.error(row, f"{label} is -1, beside classes that are numbered from 0. {_MINUS_ONE_HINT}")
    with_other_labels = {id(cells.source) for cells in blocks if not is_minus_one(cells, label).all()}
    for cells in blocks:
        if id(cells.source) not in with_other_labels and "0" in others:
            raise cells.error(0, f"{label} is -1 in all of this file. {_MINUS_ONE_HINT}")


def refuse_marks_of_no_label(blocks: Sequence[Cells], label: str) -> None:
    """Beside classes that are all numbers, R's `NA` or a database's `NULL` is none, and nor is -100."""
    distinct = _distinct(blocks, label)
    is_mark = matches(distinct, _MARK_OF_NO_LABEL)
    are_numbers = matches(distinct.filter(~is_mark), r"\d+(\.0*)?")
    if is_mark.any() and len(are_numbers) > 1 and are_numbers.all():
        value = distinct[int(is_mark.argmax())].as_py()
        cells, row = _first_with(blocks, label, value)
        cause = f"{label} is {quote(value)}, which marks a row with no label."
        raise cells.error(row, f"{cause} Remove such rows or give them a class's name, as with a transform.")


def refuse_numbers_or_names(blocks: Sequence[Cells], label: str, names: Sequence[str]) -> None:
    """A `Dataset` may call its classes 1 to 5. A table that was made from it has their numbers, 0 to 4."""
    blocks = [cells for cells in blocks if label not in cells.class_names]
    values = set(_distinct(blocks, label).to_pylist())
    name_of_number = {str(number): name for number, name in enumerate(names)}
    fits_both = values <= name_of_number.keys() and values <= set(names)
    if fits_both and any(name_of_number[value] != value for value in values):
        raise DataError(
            f"{blocks[0].source}: {label} could hold the classes' names or their numbers, which differ. "
            "Give this split as a Dataset with the same ClassLabel."
        )


def _keys(spellings: pa.Array) -> list[str]:
    """What each spelling means: `1.0` is `1` and `Yes` is `yes`, but `1.10` is not `1.1`, nor `A` `a`."""
    keys = []
    for spelling, folded in zip(spellings.to_pylist(), fold(spellings).to_pylist(), strict=True):
        if whole := _WHOLE.fullmatch(folded):
            is_negative = whole[1] == "-" and whole[2] != "0"
            keys.append(f"-{whole[2]}" if is_negative else whole[2])
        elif len(folded) == 1:
            keys.append(spelling)
        else:
            keys.append(" ".join(folded.split()))
    return keys


def _sort_key(key: str) -> tuple[bool, Decimal, str]:
    is_number = bool(re.fullmatch(NUMBER, key))
    return not is_number, Decimal(key if is_number else 0), key


class Classes:
    """The classes' names, in the order of their ids."""

    def __init__(self, names: Sequence[str], respelt: int = 0) -> None:
        self.names = list(names)
        self.respelt = respelt
        """How many training labels were another spelling of their class."""
        self._ids = {key: number for number, key in enumerate(_keys(pa.array(self.names, pa.string())))}
        self._ids_as_written = {name: number for number, name in enumerate(self.names)}

    @classmethod
    def fit(cls, blocks: Sequence[Cells], label: str) -> "Classes":
        """Numbers in their order, then texts in theirs. Each is named by its most frequent spelling."""
        if label in blocks[0].class_names:
            return cls(blocks[0].class_names[label])
        counts = pc.value_counts(pa.chunked_array([cells.columns[label] for cells in blocks]))
        spellings: dict[str, Counter[str]] = {}
        for key, found in zip(_keys(counts.field("values")), counts.to_pylist(), strict=True):
            if key not in _NO_VALUE:
                spellings.setdefault(key, Counter())[found["values"]] = found["counts"]
        has_codes = any(re.fullmatch(NUMBER, key) and not _WHOLE.fullmatch(key) for key in spellings)
        names = []
        for key in sorted(spellings, key=_sort_key):
            most_frequent = max(sorted(spellings[key], reverse=True), key=spellings[key].__getitem__)
            names.append(key if _WHOLE.fullmatch(key) and not has_codes else most_frequent)
        respelt = sum(found.total() - max(found.values()) for found in spellings.values())
        return cls(names, respelt)

    @property
    def has_minus_one(self) -> bool:
        return "-1" in self._ids

    def encode(self, cells: Cells, label: str) -> np.ndarray:
        encoded = cells.columns[label].dictionary_encode()
        spellings = zip(encoded.dictionary.to_pylist(), _keys(encoded.dictionary), strict=True)
        known = [self._ids_as_written.get(spelling, self._ids.get(key, -1)) for spelling, key in spellings]
        ids = np.array(known, np.int64)[encoded.indices.to_numpy()]
        if (ids < 0).any():
            row = ids.argmin()
            raise cells.error(row, self._why_unknown(label, cells.columns[label][row].as_py()))
        return ids

    def _why_unknown(self, label: str, value: str) -> str:
        if value.lower() in _NO_VALUE:
            return f"the label {label!r} is {quote(value) if value else 'empty'}."
        listed = ", ".join(quote(name, 20) for name in self.names[:10])
        more = ", ..." if len(self.names) > 10 else ""
        hint = f" {_MINUS_ONE_HINT}" if re.fullmatch(_MINUS_ONE, value) else ""
        return f"the label {quote(value)} is not among the training labels ({listed}{more}).{hint}"
