"""The store's format: a folder of raw little-endian arrays and a JSON manifest that describes them."""

import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import xxhash

from datamodules.core.errors import DataError
from datamodules.core.storage.ragged import Ragged
from datamodules.core.threads import map_ahead

FORMAT = 1
MANIFEST = "manifest.json"


def digest_of(value: Any) -> str:
    """A short digest of anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def array_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.bin"


class DamagedStore(DataError):
    """Files of a store are missing or cut. It can be built again."""


class Store:
    """A finished store. Opening it checks the size of every array and reads none."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format"] != FORMAT:
                raise DataError(
                    f"{folder} has store format {manifest['format']!r}, and this release reads {FORMAT}. "
                    "Upgrade datamodules, or use another cache_dir."
                )
            self.meta: dict[str, Any] = manifest["meta"]
            self._arrays: dict[str, dict[str, Any]] = manifest["arrays"]
            for name, entry in self._arrays.items():
                size = array_file(folder, name).stat().st_size
                expected = math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize
                if size != expected:
                    raise DamagedStore(f"{array_file(folder, name)} has {size} bytes, not {expected}")
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise DamagedStore(f"{folder} is incomplete ({error})") from error

    def verified(self) -> "Store":
        """The store, after reading all of it against its digests."""
        for name, entry in self._arrays.items():
            if xxhash.xxh3_64_hexdigest(self.array(name).reshape(-1).data) != entry["digest"]:
                raise DamagedStore(f"{array_file(self.folder, name)} has changed")
        return self

    def __contains__(self, name: str) -> bool:
        return name in self._arrays or f"{name}.offsets" in self._arrays

    def array(self, name: str) -> np.ndarray:
        """A read-only memory map."""
        dtype, shape = self._arrays[name]["dtype"], tuple(self._arrays[name]["shape"])
        if 0 in shape:
            return np.empty(shape, dtype)
        return np.asarray(np.memmap(array_file(self.folder, name), dtype, "r", shape=shape))

    def ragged(self, name: str) -> Ragged:
        return Ragged(self.array(f"{name}.values"), self.array(f"{name}.offsets"))

    def string_array(self, name: str) -> pa.StringArray:
        text = self.ragged(name)
        buffers = pa.py_buffer(text.offsets), pa.py_buffer(text.values)
        return pa.LargeStringArray.from_buffers(len(text), *buffers).cast(pa.string())

    def strings(self, name: str) -> list[str]:
        return self.string_array(name).to_pylist()

    def digests(self, group: str) -> dict[str, str]:
        """A digest of the content of each item named `<group>.<item>`."""
        items: dict[str, list[str]] = {}
        for name, entry in sorted(self._arrays.items()):
            if name.startswith(f"{group}."):
                items.setdefault(name.split(".")[1], []).append(entry["digest"])
        return {item: digest_of(parts) for item, parts in items.items()}


class StoreWriter:
    """Appends to arrays on disk, so that a corpus never has to hold a whole split."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.meta: dict[str, Any] = {"report": {}, "sizes": {}}
        self._arrays: dict[str, dict[str, Any]] = {}
        self._hashes: dict[str, xxhash.xxh3_64] = {}

    def rows(self, name: str) -> int:
        return self._arrays[name]["shape"][0] if name in self._arrays else 0

    def digest(self, name: str) -> str:
        return self._hashes[name].hexdigest()

    def count(self, what: str, number: int | np.integer) -> None:
        """Add to the report of what was left out or is unknown."""
        if number:
            self.meta["report"][what] = self.meta["report"].get(what, 0) + int(number)

    def append(self, name: str, rows: np.ndarray) -> None:
        """The first call for a name fixes its dtype."""
        new = {"dtype": rows.dtype.newbyteorder("<").str, "shape": [0, *rows.shape[1:]]}
        entry = self._arrays.setdefault(name, new)
        data = np.ascontiguousarray(rows.astype(entry["dtype"], casting="safe", copy=False)).reshape(-1).data
        with array_file(self.folder, name).open("ab") as file:
            file.write(data)
        self._hashes.setdefault(name, xxhash.xxh3_64()).update(data)
        entry["shape"][0] += len(rows)

    def append_offsets(self, name: str, offsets: np.ndarray, base: int) -> None:
        """Continue an array of offsets with a block's own, whose 0 stands for `base`."""
        self.append(name, offsets[1 if self.rows(name) else 0 :].astype(np.int64) + base)

    def append_ragged(self, name: str, rows: Ragged) -> None:
        self.append_offsets(f"{name}.offsets", rows.offsets, self.rows(f"{name}.values"))
        self.append(f"{name}.values", rows.values)

    def append_strings(self, name: str, strings: pa.Array | Iterable[str]) -> None:
        array = pa.concat_arrays([pa.array(strings, pa.string()).cast(pa.large_string())])
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, np.int64, len(array) + 1)
        self.append_ragged(name, Ragged(np.frombuffer(data or b"", np.uint8, ends[-1]), ends))

    def finish(self, key: dict[str, Any]) -> None:
        """Write the manifest."""
        for name, entry in self._arrays.items():
            entry["digest"] = self.digest(name)
        manifest = {"format": FORMAT, "key": key, "meta": self.meta, "arrays": self._arrays}
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=1))


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """A folder to fill, which then appears at `folder` whole, or not at all."""
    partial = Path(f"{folder}.{uuid4().hex[:8]}.partial")
    try:
        partial.mkdir(parents=True)
        yield partial
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def writing(folder: Path, key: dict[str, Any], durable: bool) -> Iterator[StoreWriter]:
    """A `durable` store is on the disk before it appears. Another may be damaged by a power cut."""
    with whole_folder(folder) as partial:
        yield (writer := StoreWriter(partial))
        writer.finish(key)
        if durable:
            list(map_ahead(_flush, partial.iterdir(), threads=8, ahead=64))


def _flush(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())
