"""Reads the binary files of NVIDIA's and Facebook's DLRM code in place."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from datamodules.core.console import progress
from datamodules.core.errors import DataError
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.store import mapped
from datamodules.criteo.batches import ColumnTable, RowTable, Table
from datamodules.criteo.schema import CATEGORICAL, DENSE, ROW_WIDTH, Transform

VOCABULARY_FILE = "vocabulary.pt"
"""Beside our own exports, it says what their ids stand for."""
SIDE_FILES = {
    "feature_spec": r"feature_spec\.yaml",
    "model_size": r"model_size\.json",
    "ids": r"vocabulary\.pt",
}
HELD_OUT_ROLES = {"val": "val_binaries", "test": "test_binaries"}
"""Where no file states the tables' sizes, these splits' ids count too."""
CAT_FILES = [f"cat_{number}.bin" for number in range(len(CATEGORICAL))]
SIZE_KEYS = [f"_c{number}" for number in range(1 + len(DENSE), ROW_WIDTH)]
_ROWS_AT_ONCE = 1 << 16
_ROW_BYTES = 4 * ROW_WIDTH


class Layout(NamedTuple):
    sizes: Sequence[int] | None = None
    """The tables' sizes, if a file beside the data states them."""
    cat_files: Sequence[str] = CAT_FILES


def is_binary(sources: Sequence[Any]) -> bool:
    return any(source.name.lower().endswith(".bin") for source in sources)


def id_dtype(size: int) -> np.dtype:
    if size <= 126:
        return np.dtype("<i1")
    return np.dtype("<i2" if size <= 32_766 else "<i4")


def place_of(files: Sequence[RawFile]) -> Path:
    """One split's single binary, or its folder in the split layout."""
    places = []
    for file in files:
        if file.member or not isinstance(file.path, Path):
            raise DataError(
                f"{file} is a binary file, which is read in place. Put it unpacked on a local disk."
            )
        is_a_column = (file.path.parent / "label.bin").exists() and len(files) > 1
        places.append(file.path.parent if is_a_column else file.path)
    first, *others = dict.fromkeys(places)
    if others:
        raise DataError(f"{first} and {others[0]} could both be the same split. Keep one.")
    return first


def open_table(place: Path, layout: Layout, transform: Transform | None = None) -> Table:
    """`transform` is for a single binary that holds raw counts."""
    if place.is_dir():
        return _column_table(place, layout)
    rows, rest = divmod(_size(place), _ROW_BYTES)
    if rest:
        raise DataError(f"{place} ends {rest} bytes into row {rows + 1}. A row has {_ROW_BYTES} bytes.")
    return RowTable(_mapped(place, [np.dtype("<i4")], rows, ROW_WIDTH), transform)


def _column_table(folder: Path, layout: Layout) -> ColumnTable:
    rows = _size(folder / "label.bin")
    ids = []
    for column, name in enumerate(layout.cat_files):
        dtypes: list[np.dtype] = [np.dtype("<i4"), np.dtype("<i2"), np.dtype("<i1")]
        if layout.sizes:
            # Older writers were off by one at the sizes where the type changes.
            dtypes = [id_dtype(layout.sizes[column] + error) for error in (0, -1, 1)]
        ids.append(_mapped(folder / name, dtypes, rows))
    dense = _mapped(folder / "numerical.bin", [np.dtype("<f2")], rows, len(DENSE))
    return ColumnTable(_mapped(folder / "label.bin", [np.dtype(np.uint8)], rows), dense, ids)


def _size(path: Path) -> int:
    if not path.is_file() or not path.stat().st_size:
        raise DataError(f"{path} is missing or empty.")
    return path.stat().st_size


def _mapped(path: Path, dtypes: Sequence[np.dtype], *shape: int) -> np.ndarray:
    """With the first of `dtypes` that fits the file's size."""
    size = _size(path)
    cells = int(np.prod(shape))
    for dtype in dtypes:
        if size == cells * dtype.itemsize:
            return mapped(path, dtype, shape)
    needed = cells * dtypes[0].itemsize
    raise DataError(f"{path} has {size:,} bytes, and the {shape[0]:,} rows of label.bin need {needed:,}.")


def stated_layout(feature_specs: Sequence[RawFile], model_sizes: Sequence[RawFile]) -> Layout:
    """Each argument has one file or none."""
    file = next(iter([*feature_specs, *model_sizes]), None)
    if file is None:
        return Layout()
    with file.open() as stream:
        content = stream.read()
    try:
        if feature_specs:
            return _from_feature_spec(yaml.safe_load(content))
        largest_ids = json.loads(content)
        return Layout([int(largest_ids[key]) + 1 for key in SIZE_KEYS])
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise DataError(f"Could not read the tables' sizes from {file}: {error!r}") from error


def _from_feature_spec(spec: dict[str, Any]) -> Layout:
    names = spec["channel_spec"]["categorical"]
    if len(names) != len(CATEGORICAL):
        raise ValueError(f"it has {len(names)} category columns, not {len(CATEGORICAL)}")
    chunks = spec.get("source_spec", {}).get("train", [])
    files = {chunk["features"][0]: Path(chunk["files"][0]).name for chunk in chunks}
    return Layout(
        sizes=[int(spec["feature_spec"][name]["cardinality"]) for name in names],
        cat_files=[files.get(name, f"{name.removesuffix('.bin')}.bin") for name in names],
    )


def in_blocks(table: Table, rows: range, label: str) -> Iterator[tuple[int, tuple[np.ndarray, ...]]]:
    """Each block's first row, and its labels, dense values and ids."""
    with progress(label, len(rows), unit="row") as bar:
        for start in rows[::_ROWS_AT_ONCE]:
            stop = min(start + _ROWS_AT_ONCE, rows.stop)
            yield start, table.read(range(start, stop), None, None)
            bar.update(stop - start)
