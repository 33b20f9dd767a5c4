"""Reads numbers from cells of text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import quote
from datamodules.core.formats.blocks import Cells

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"
_MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?"])


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def read_numbers(cells: Cells, name: str, allow_missing: bool = False) -> np.ndarray:
    """A column as float32, with NaN where a value is missing."""
    texts = _with_decimal_points(cells, name)
    if allow_missing:
        texts = pc.if_else(pc.is_in(pc.ascii_lower(texts), _MISSING), None, texts)
    is_number = matches(texts.fill_null("0"), NUMBER)
    if not is_number.all():
        row = is_number.argmin()
        raise cells.error(row, f"{name} is {quote(texts[row])}, which is not a number.")
    numbers = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_too_large = np.abs(numbers) > np.finfo(np.float32).max
    if is_too_large.any():
        row = is_too_large.argmax()
        raise cells.error(row, f"{name} is {quote(texts[row])}, which is too large for float32.")
    return numbers.astype(np.float32)


def _with_decimal_points(cells: Cells, name: str) -> pa.Array:
    """A column with its decimal commas as points. Where a sign could group thousands, that is an error."""
    texts = pc.replace_substring(cells.columns[name], "\u2212", "-")
    has_comma = matches(texts, r"[-+]?\d+,\d+")
    has_point = matches(texts, r"[-+]?\d*\.\d+")
    may_be_thousands = matches(texts, _MAYBE_THOUSANDS)

    comma_is_decimal = (has_comma & ~may_be_thousands).any() and not has_point.any()
    point_is_usual = cells.separator != ";" or (has_point & ~may_be_thousands).any()
    point_is_decimal = point_is_usual and not has_comma.any()
    for has_sign, is_decimal in ((has_comma, comma_is_decimal), (has_point, point_is_decimal)):
        in_doubt = has_sign & may_be_thousands
        if in_doubt.any() and not is_decimal:
            row = in_doubt.argmax()
            raise cells.error(
                row, f"{name} is {quote(texts[row])}. Is that a decimal mark, or one of thousands?"
            )
    return pc.if_else(pa.array(has_comma), pc.replace_substring(texts, ",", "."), texts)
