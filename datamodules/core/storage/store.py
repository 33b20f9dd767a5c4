"""A store: named arrays and some JSON values.

On the disk it is a folder of raw little-endian arrays, and a manifest that describes them.
"""

import json
import math
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import xxhash

from datamodules.core.errors import DataError
from datamodules.core.storage.ragged import Ragged
from datamodules.core.threads import map_ahead

FORMAT = 2
SMALL_BYTES = 16 << 20
MANIFEST = "manifest.json"


def digest_of(value: Any) -> str:
    """A short digest of anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def array_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.bin"


def mapped(path: Path, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A read-only memory map. Unlike NumPy's own, it keeps no file open."""
    with pa.memory_map(str(path)) as file:
        content = file.read_buffer()
    return np.frombuffer(content, dtype, count=math.prod(shape)).reshape(shape)


class DamagedStore(DataError):
    """Files of a store are missing, cut or changed. It can be built again."""


class StoredArray(NamedTuple):
    """One array of a store, in a file or in memory."""

    dtype: str
    shape: tuple[int, ...]
    digest: str
    place: Path | np.ndarray

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def load(self) -> np.ndarray:
        if isinstance(self.place, np.ndarray):
            return self.place
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return mapped(self.place, self.dtype, self.shape)

    def is_intact(self) -> bool:
        return xxhash.xxh3_64_hexdigest(self.load().reshape(-1).data) == self.digest


class Store:
    """A finished store. `meta` has its JSON values."""

    def __init__(
        self, meta: dict[str, Any], arrays: Mapping[str, StoredArray], folder: Path | None = None
    ) -> None:
        self.meta = meta
        self.arrays = dict(arrays)
        self.folder = folder
        self._mapped: dict[str, np.ndarray] = {}

    @classmethod
    def open(cls, folder: Path) -> "Store":
        """This checks the size of every array, and reads none."""
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format"] > FORMAT:
                raise DataError(
                    f"{folder} has store format {manifest['format']!r}, and this release reads {FORMAT}. "
                    "Upgrade datamodules, or use another cache_dir."
                )
            arrays = {}
            for name, entry in manifest["arrays"].items():
                file = array_file(folder, name)
                array = StoredArray(entry["dtype"], tuple(entry["shape"]), entry["digest"], file)
                size = file.stat().st_size
                if size != array.size:
                    raise DamagedStore(f"{file} has {size} bytes, not {array.size}")
                arrays[name] = array
            return cls(manifest["meta"], arrays, folder)
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise DamagedStore(f"{folder} is incomplete ({error})") from error

    def __getstate__(self) -> dict[str, Any]:
        """Another process maps the files again, and gets no copy of them."""
        return vars(self) | {"_mapped": {}}

    @property
    def is_small(self) -> bool:
        """Reading it through at each start costs less than flushing it to the disk once."""
        return sum(array.size for array in self.arrays.values()) <= SMALL_BYTES

    def verify(self) -> None:
        """Read every array against its digest."""
        for name, array in self.arrays.items():
            if not array._replace(place=self.array(name)).is_intact():
                raise DamagedStore(f"the array {name} in {self.folder} has changed")

    def keep_mapped(self) -> "Store":
        """Map every array now, so that the store stays readable if its files are removed."""
        self._mapped = {name: array.load() for name, array in self.arrays.items()}
        return self

    def __contains__(self, name: str) -> bool:
        return name in self.arrays or f"{name}.offsets" in self.arrays

    def array(self, name: str) -> np.ndarray:
        """A read-only memory map."""
        if name in self._mapped:
            return self._mapped[name]
        return self.arrays[name].load()

    def ragged(self, name: str) -> Ragged:
        return Ragged(self.array(f"{name}.values"), self.array(f"{name}.offsets"))

    def string_array(self, name: str) -> pa.StringArray:
        text = self.ragged(name)
        offsets = pa.py_buffer(text.offsets)
        values = pa.py_buffer(text.values)
        return pa.LargeStringArray.from_buffers(len(text), offsets, values).cast(pa.string())

    def strings(self, name: str) -> list[str]:
        return self.string_array(name).to_pylist()

    def group(self, name: str) -> "Store":
        """The arrays named `<name>.<item>`, each as `<item>`."""
        prefix = f"{name}."
        arrays = {
            full_name.removeprefix(prefix): array
            for full_name, array in self.arrays.items()
            if full_name.startswith(prefix)
        }
        return Store({}, arrays, self.folder)

    def digests(self) -> dict[str, str]:
        """A digest of each item's content. Arrays whose names agree up to the first dot are one item."""
        items: dict[str, list[str]] = {}
        for name in sorted(self.arrays):
            item = name.partition(".")[0]
            items.setdefault(item, []).append(self.arrays[name].digest)
        return {item: digest_of(digests) for item, digests in items.items()}

    @property
    def digest(self) -> str:
        """Of the arrays and of `meta`, except for the report."""
        meta = {key: value for key, value in self.meta.items() if key != "report"}
        return digest_of([self.digests(), meta])


class StoreWriter:
    """Appends to arrays on the disk, so that a corpus never has to hold a whole split.

    With no folder, the arrays stay in memory.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.meta: dict[str, Any] = {"report": {}, "sizes": {}}
        self._entries: dict[str, dict[str, Any]] = {}
        self._hashes: dict[str, xxhash.xxh3_64] = {}
        self._blocks: dict[str, list[np.ndarray]] = {}

    def rows(self, name: str) -> int:
        return self._entries[name]["shape"][0] if name in self._entries else 0

    def count(self, what: str, number: int | np.integer) -> None:
        """Add to the report of what was left out or is unknown."""
        if number:
            report = self.meta["report"]
            report[what] = report.get(what, 0) + int(number)

    def append(self, name: str, rows: np.ndarray) -> None:
        """The first call for a name fixes its dtype."""
        if name not in self._entries:
            self._entries[name] = {"dtype": rows.dtype.newbyteorder("<").str, "shape": [0, *rows.shape[1:]]}
            self._hashes[name] = xxhash.xxh3_64()
        entry = self._entries[name]
        rows = np.ascontiguousarray(rows.astype(entry["dtype"], casting="safe", copy=False))
        data = rows.reshape(-1).data
        if self.folder:
            with array_file(self.folder, name).open("ab") as file:
                file.write(data)
        else:
            self._blocks.setdefault(name, []).append(rows)
        self._hashes[name].update(data)
        entry["shape"][0] += len(rows)

    def append_offsets(self, name: str, offsets: np.ndarray, base: int) -> None:
        """Continue an array of offsets with a block's own, whose 0 stands for `base`."""
        if self.rows(name):
            offsets = offsets[1:]
        self.append(name, offsets.astype(np.int64) + base)

    def append_ragged(self, name: str, rows: Ragged) -> None:
        self.append_offsets(f"{name}.offsets", rows.offsets, self.rows(f"{name}.values"))
        self.append(f"{name}.values", rows.values)

    def append_strings(self, name: str, strings: pa.Array | Iterable[str]) -> None:
        array = pa.array(strings, pa.string()).cast(pa.large_string())
        array = pa.concat_arrays([array])  # a slice gets buffers of its own
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, np.int64, len(array) + 1)
        values = np.frombuffer(data or b"", np.uint8, ends[-1])
        self.append_ragged(name, Ragged(values, ends))

    def take_over(self, name: str, array: StoredArray) -> None:
        """Make a finished array of another store one of ours. Its file is moved, and not copied."""
        if self.folder and isinstance(array.place, Path):
            shutil.move(array.place, array_file(self.folder, name))
            self._entries[name] = {"dtype": array.dtype, "shape": list(array.shape), "digest": array.digest}
        else:
            self.append(name, array.load())

    def finish(self, key: dict[str, Any]) -> None:
        """Write the manifest."""
        assert self.folder
        self._add_digests()
        manifest = {"format": FORMAT, "key": key, "meta": self.meta, "arrays": self._entries}
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=1))

    def in_memory(self) -> Store:
        """The store of a writer that has no folder."""
        self._add_digests()
        arrays = {}
        for name, entry in self._entries.items():
            array = np.concatenate(self._blocks[name])
            arrays[name] = StoredArray(entry["dtype"], array.shape, entry["digest"], array)
        return Store(json.loads(json.dumps(self.meta)), arrays)

    def _add_digests(self) -> None:
        for name, content in self._hashes.items():
            self._entries[name]["digest"] = content.hexdigest()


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
    """A large `durable` store is on the disk before it appears. Others must be verified when opened."""
    with whole_folder(folder) as partial:
        writer = StoreWriter(partial)
        yield writer
        writer.finish(key)
        if durable and not Store.open(partial).is_small:
            list(map_ahead(_flush, partial.iterdir(), threads=8, ahead=64))


def _flush(path: Path) -> None:
    # With its time set back, a file's stamp shows any later edit, even within this tick of the clock.
    earlier = time.time() - 2
    os.utime(path, (earlier, earlier))
    with path.open("ab") as file:
        os.fsync(file.fileno())
