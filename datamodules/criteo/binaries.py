"""Reads the binary files of NVIDIA's and Facebook's DLRM code in place, and writes NVIDIA's split layout."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xxhash
import yaml

from datamodules.core.console import progress, say
from datamodules.core.errors import DataError
from datamodules.core.storage.store import StoreWriter, whole_folder
from datamodules.criteo.batches import ColumnTable, RowTable, Table
from datamodules.criteo.schema import CATEGORICAL, DENSE, DENSE_PLACES, ROW_WIDTH, Transform, fold_ids

Encoding = Literal["logged", "raw"]

_SPLIT_NAMES = {"train": "train", "val": "val|valid|validation", "test": "test"}
_CAT_FILES = [f"cat_{number}.bin" for number in range(len(CATEGORICAL))]
_SIZE_KEYS = [f"_c{number}" for number in range(14, 40)]
_ROWS_AT_ONCE = 1 << 16


def _id_dtype(size: int) -> np.dtype:
    return np.dtype("<i1" if size <= 126 else "<i2" if size <= 32_766 else "<i4")


def _mapped(path: Path, dtype: Any, *shape: int) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r", shape=shape))


@dataclass(frozen=True)
class Binaries:
    places: Mapping[str, Path]
    """A folder for each split, or a single file."""
    sizes: list[int] | None
    """The tables' sizes, if a file beside the data states them."""
    cat_files: Sequence[str]

    @property
    def paths(self) -> list[Path]:
        names = ("label.bin", "numerical.bin", *self.cat_files)
        paths = [
            p
            for place in self.places.values()
            for p in ([place / n for n in names] if place.is_dir() else [place])
        ]
        for path in paths:
            if not path.is_file() or not path.stat().st_size:
                raise DataError(f"{path} is missing or empty.")
        return paths

    def table(self, split: str, transform: Transform | None) -> Table:
        """`transform` is for a single binary that holds raw counts."""
        place = self.places[split]
        if place.is_file():
            rows, rest = divmod(place.stat().st_size, 4 * ROW_WIDTH)
            if rest:
                raise DataError(f"{place} ends {rest} bytes into row {rows + 1}. A row has 160 bytes.")
            return RowTable(_mapped(place, "<i4", rows, ROW_WIDTH), transform)
        rows = (place / "label.bin").stat().st_size

        def column(name: str, dtypes: Sequence[np.dtype], *shape: int) -> np.ndarray:
            size, cells = (place / name).stat().st_size, int(np.prod(shape))
            for dtype in dtypes:
                if size == cells * dtype.itemsize:
                    return _mapped(place / name, dtype, *shape)
            needed = cells * dtypes[0].itemsize
            raise DataError(
                f"{place / name} has {size:,} bytes, and the {rows:,} rows of label.bin need {needed:,}."
            )

        # Older writers were off by one at the sizes where the type changes.
        kinds = (
            [[size, size - 1, size + 1] for size in self.sizes] if self.sizes else [[1 << 30, 999, 1]] * 26
        )
        ids = [
            column(name, [*map(_id_dtype, k)], rows) for name, k in zip(self.cat_files, kinds, strict=True)
        ]
        dense = column("numerical.bin", [np.dtype("<f2")], rows, len(DENSE))
        return ColumnTable(_mapped(place / "label.bin", np.uint8, rows), dense, ids)


def find_binaries(root: Path) -> Binaries | None:
    if root.is_file():
        places = {"train": root} if root.suffix == ".bin" else {}
    else:
        places = {}
        for split, names in _SPLIT_NAMES.items():
            folders = [p for p in root.iterdir() if re.fullmatch(names, p.name) and any(p.glob("*.bin"))]
            files = [p for p in root.iterdir() if re.fullmatch(rf"(.*_)?({names})(_data)?\.bin", p.name)]
            if len(found := sorted(folders + files)) > 1:
                raise DataError(f"{found[0]} and {found[1]} could both be the {split} split. Keep one.")
            places |= {split: found[0]} if found else {}
    if "train" not in places:
        return None
    return Binaries(places, *_stated_sizes(root if root.is_dir() else root.parent))


def _stated_sizes(folder: Path) -> tuple[list[int] | None, list[str]]:
    """The size of each table, and its file's name."""
    path = folder / "feature_spec.yaml"
    try:
        if path.exists():
            spec = yaml.safe_load(path.read_bytes())
            names = spec["channel_spec"]["categorical"]
            if len(names) != len(CATEGORICAL):
                raise ValueError(f"it has {len(names)} category columns, not {len(CATEGORICAL)}")
            chunks = spec.get("source_spec", {}).get("train", [])
            files = {chunk["features"][0]: Path(chunk["files"][0]).name for chunk in chunks}
            sizes = [int(spec["feature_spec"][name]["cardinality"]) for name in names]
            return sizes, [files.get(name, f"{name.removesuffix('.bin')}.bin") for name in names]
        if (path := folder / "model_size.json").exists():
            largest_ids = json.loads(path.read_bytes())
            return [int(largest_ids[key]) + 1 for key in _SIZE_KEYS], _CAT_FILES
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise DataError(f"Could not read the tables' sizes from {path}: {error!r}") from error
    return None, _CAT_FILES


def _dense_encoding(path: Path, table: RowTable, stated: Encoding | None) -> Encoding:
    """Read as floats, counts are next to nothing or NaN. Read as integers, logarithms are huge."""
    sample = table.rows[:: max(1, len(table) // 10_000), DENSE_PLACES]
    sample = sample[sample != 0]
    floats = np.abs(sample.view(np.float32))
    logged = np.count_nonzero((floats > 1e-6) & (floats < 100))
    raw = np.count_nonzero((sample > -1000) & (sample < 1 << 28))
    found: Encoding | None = (
        "logged" if logged == len(sample) else "raw" if raw > 0.99 * len(sample) else None
    )
    found = found if len(sample) else None
    if stated and found and stated != found:
        raise DataError(f"binary_dense is {stated!r}, but the dense values in {path} are {found}.")
    if not (encoding := stated or found):
        raise DataError(f"Cannot tell whether {path} holds raw counts or logarithms. Set binary_dense.")
    say(f"The dense values in {path} are {encoding}.")
    return encoding


def _blocks(table: Table, label: str, rows: range) -> Iterator[tuple[int, tuple[np.ndarray, ...]]]:
    with progress(label, len(rows), unit="row") as bar:
        for start in rows[::_ROWS_AT_ONCE]:
            stop = min(start + _ROWS_AT_ONCE, rows.stop)
            yield start, table.read(range(start, stop), None, None)
            bar.update(stop - start)


def check(
    writer: StoreWriter, binaries: Binaries, stated: Encoding | None, max_cardinality: int | None
) -> None:
    """Read every row once. The store keeps only what was learnt: the sizes and the dense encodings."""
    needed, writer.meta["raw"] = np.ones(len(CATEGORICAL), np.int64), []
    limits = np.array(binaries.sizes or [1 << 31] * len(CATEGORICAL))
    for split, place in binaries.places.items():
        table = binaries.table(split, None)
        if isinstance(table, RowTable) and _dense_encoding(place, table, stated) == "raw":
            table = binaries.table(split, "facebook")
            writer.meta["raw"].append(split)
        hasher = xxhash.xxh3_64()
        for start, (labels, dense, ids) in _blocks(table, f"checking {place.name}", range(len(table))):
            faults = {
                "the label is not 0 or 1": (labels != 0) & (labels != 1),
                "a dense value is not finite": ~np.isfinite(dense),
                "an id is outside its table": (ids < 0) | (ids >= limits),
            }
            for cause, wrong in faults.items():
                if wrong.any():
                    row, *column = np.argwhere(wrong)[0]
                    where = "".join(f", column {number}" for number in column)
                    raise DataError(f"{place}, row {start + row + 1}{where}: {cause}.")
            needed = np.maximum(needed, ids.max(0).astype(np.int64) + 1)
            for array in (labels, dense, ids):
                hasher.update(array.data)
        writer.append_strings(f"{split}.digest", [hasher.hexdigest()])
    sizes = limits if binaries.sizes else needed
    writer.append("vocabulary.sizes", np.minimum(sizes, max_cardinality or sizes))


def export(
    folder: Path, tables: Mapping[str, tuple[Table, range]], sizes: list[int], fold: int | None
) -> None:
    """Write NVIDIA's split layout, with both of its files of sizes."""
    if folder.exists() and any(folder.iterdir()):
        raise DataError(f"{folder} is not empty. Export to a new folder.")
    dtypes = [np.dtype(bool), np.dtype("<f2"), *map(_id_dtype, sizes)]
    names = ["label.bin", "numerical.bin", *_CAT_FILES]
    with whole_folder(folder) as partial:
        for split, (table, rows) in tables.items():
            (partial / split).mkdir()
            with ExitStack() as stack:
                files = [stack.enter_context((partial / split / name).open("wb")) for name in names]
                for _, (labels, dense, ids) in _blocks(table, f"exporting {split}", rows):
                    columns = labels, dense, *(fold_ids(ids, fold) if fold else ids).T
                    for file, dtype, column in zip(files, dtypes, columns, strict=True):
                        file.write(column.astype(dtype).data)
        largest_ids = {key: size - 1 for key, size in zip(_SIZE_KEYS, sizes, strict=True)}
        (partial / "model_size.json").write_text(json.dumps(largest_ids, indent=1))
        (partial / "feature_spec.yaml").write_text(yaml.safe_dump(_feature_spec(list(tables), sizes)))


def _feature_spec(splits: list[str], sizes: list[int]) -> dict[str, Any]:
    numerical = [f"num_{number}" for number in range(len(DENSE))]
    features = {"label": {"dtype": "bool"}} | {name: {"dtype": "float16"} for name in numerical}
    tables = {
        n: {"dtype": _id_dtype(size).name, "cardinality": size}
        for n, size in zip(_CAT_FILES, sizes, strict=True)
    }
    files = {"label.bin": ["label"], "numerical.bin": numerical} | {name: [name] for name in _CAT_FILES}
    return {
        "channel_spec": {"label": ["label"], "numerical": list(numerical), "categorical": _CAT_FILES},
        "feature_spec": features | tables,
        "source_spec": {
            split: [
                {"type": "split_binary", "features": list(f), "files": [f"{split}/{n}"]}
                for n, f in files.items()
            ]
            for split in splits
        },
        "metadata": {},
    }
