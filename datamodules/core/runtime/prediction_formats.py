"""The formats of a prediction file: CSV, and the zip that MIND's leaderboard takes."""

import zipfile
from collections.abc import Callable, Collection
from pathlib import Path, PurePath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from datamodules.core.errors import DataError
from datamodules.core.runtime.prediction_columns import is_text

Format = Callable[[pa.Table, Path], None]

_ROWS_AT_ONCE = 65_536
_FORMULA_START = r"^([-+=@\t\r])"
_SIGNED_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"

_CONTROL_CODES = [chr(code) for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n\r"]
_LONE_CARRIAGE_RETURN = r"\r([^\n]|$)"
_ANY_CONTROL_CODE = rf"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|{_LONE_CARRIAGE_RETURN}"


def choose_format(path: str, column_names: Collection[str]) -> Format:
    """By the suffix `.csv` or `.zip`. Under any other, ranked impressions give the zip and the rest CSV."""
    suffix = PurePath(path).suffix.lower()
    has_ranks = "impression" in column_names and "ranks" in column_names
    if suffix == ".zip" and not has_ranks:
        raise DataError(
            f"{path} would be a zip for MIND's leaderboard, which needs the prediction columns "
            "'impression' and 'ranks'. Name a .csv file instead."
        )
    if has_ranks and suffix != ".csv":
        return write_leaderboard_zip
    return write_csv


def write_csv(table: pa.Table, path: Path) -> None:
    """Text is written so that neither a spreadsheet nor a terminal acts on it."""
    header = _harmless(pa.array(table.column_names)).to_pylist()

    def as_cells(block: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch([_cells(column) for column in block.columns], names=header)

    no_rows = pa.RecordBatch.from_pylist([], schema=table.schema)
    with path.open("wb") as file, pyarrow.csv.CSVWriter(file, as_cells(no_rows).schema) as writer:
        for block in table.to_batches(_ROWS_AT_ONCE):
            writer.write(as_cells(block))


def write_leaderboard_zip(table: pa.Table, path: Path) -> None:
    """A zip of `prediction.txt`, with a line such as `17 [2,1,3]` for each impression."""
    if not pa.types.is_list(table["ranks"].type):
        raise DataError(
            "The prediction column 'ranks' must be a pyarrow.ListArray of each impression's ranks."
        )
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("prediction.txt", "w") as file,
    ):
        for block in table.to_batches(_ROWS_AT_ONCE):
            impressions = _escape_control_codes(block["impression"].cast(pa.string()))
            ranks = _lists_as_text(block["ranks"])
            lines = pc.binary_join_element_wise(impressions, " ", ranks, "\n", "").drop_null()
            file.write("".join(lines.to_pylist()).encode())


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_list(column.type):
        return _lists_as_text(column)
    if is_text(column.type):
        return _harmless(column.cast(pa.large_string()))
    return column


def _lists_as_text(lists: pa.Array) -> pa.Array:
    """Each list of numbers as `[2,1,3]`."""
    joined = pc.binary_join(lists.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise("[", joined, "]", "")


def _harmless(texts: pa.Array) -> pa.Array:
    return _escape_control_codes(_quote_formulas(texts))


def _quote_formulas(texts: pa.Array) -> pa.Array:
    """Put `'` before whatever a spreadsheet would run. A plain number is left as it is."""
    if not pc.any(pc.match_substring_regex(texts, _FORMULA_START)).as_py():
        return texts
    is_number = pc.match_substring_regex(texts, _SIGNED_NUMBER)
    quoted = pc.replace_substring_regex(texts, _FORMULA_START, r"'\1")
    return pc.if_else(is_number, texts, quoted)


def _escape_control_codes(texts: pa.Array) -> pa.Array:
    r"""Spell control codes out, as in `\x1b`. Tabs and line ends, LF or CRLF, stay."""
    has_code = pc.match_substring_regex(texts, _ANY_CONTROL_CODE).fill_null(False)
    if not pc.any(has_code).as_py():
        return texts
    escaped = texts.filter(has_code)
    for code in _CONTROL_CODES:
        escaped = pc.replace_substring(escaped, code, f"\\x{ord(code):02x}")
    # A match takes up the next character too, so a run of carriage returns needs a second pass.
    for _ in range(2):
        escaped = pc.replace_substring_regex(escaped, _LONE_CARRIAGE_RETURN, r"\\x0d\1")
    return pc.replace_with_mask(texts, has_code, escaped)
