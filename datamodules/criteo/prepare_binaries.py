"""Fits and encodes binary files. They are read through once, and a store keeps only what that showed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import xxhash

from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.prepare.steps import Step
from datamodules.core.storage.fitted import read_checkpoint, states_in, vocabulary_digest
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.criteo import binaries
from datamodules.criteo.batches import RowTable
from datamodules.criteo.binaries import HELD_OUT_ROLES, VOCABULARY_FILE, Layout
from datamodules.criteo.schema import CATEGORICAL, DENSE_PLACES, split_by_time

Encoding = Literal["logged", "raw"]


class Scan(NamedTuple):
    rows: int
    has_raw_counts: bool
    needed_sizes: np.ndarray
    digest: str


@dataclass(frozen=True)
class BinaryLog:
    """A split's binary files, or its share of the training files if `held_out` names some."""

    place: Path
    stated_encoding: Encoding | None
    held_out: Sequence[str] = ()
    _scans: dict[str, Scan] = field(default_factory=dict)

    def split_by_time(self, held_out: Sequence[str]) -> dict[str, "BinaryLog"]:
        return dict.fromkeys(["train", *held_out], replace(self, held_out=held_out))

    def scan(self, layout: Layout) -> Scan:
        if repr(layout) not in self._scans:
            self._scans[repr(layout)] = _scan(self.place, layout, self.stated_encoding)
        return self._scans[repr(layout)]


def fit(log: BinaryLog, max_cardinality: int | None, writer: StoreWriter, step: Step) -> None:
    layout = binaries.stated_layout(step.files("feature_spec"), step.files("model_size"))
    sizes = np.array(layout.sizes) if layout.sizes else log.scan(layout).needed_sizes
    for role in HELD_OUT_ROLES.values():
        if step.files(role) and not layout.sizes:
            held_out = BinaryLog(binaries.place_of(step.files(role)), log.stated_encoding)
            sizes = np.maximum(sizes, held_out.scan(layout).needed_sizes)
    writer.meta["binaries"] = {"layout": layout, "sizes": sizes.tolist()}
    exported = _exported_vocabulary(log.place)
    if exported and "vocabulary.C1" in exported:
        for name in CATEGORICAL:
            writer.append(f"vocabulary.{name}", exported.array(f"vocabulary.{name}"))
    writer.append("vocabulary.sizes", np.minimum(sizes, max_cardinality or sizes))


def _exported_vocabulary(place: Path) -> Store | None:
    path = place.parent / VOCABULARY_FILE
    states = states_in(read_checkpoint(path)) if path.exists() else []
    return states[0].fitted if states else None


def layout_in(fitted: Store) -> Layout:
    if "binaries" in fitted.meta:
        return Layout(*fitted.meta["binaries"]["layout"])
    return Layout(fitted.array("vocabulary.sizes").tolist())


def encode(log: BinaryLog, fitted: Store, writer: StoreWriter, step: Step) -> None:
    _require_same_ids(log.place, fitted)
    layout = layout_in(fitted)
    scan = log.scan(layout)
    if not layout.sizes and np.any(scan.needed_sizes > fitted.meta["binaries"]["sizes"]):
        raise DataError(
            f"{log.place} has ids past the end of the tables. Put a model_size.json beside the training "
            "files to state their sizes."
        )
    rows = split_by_time(scan.rows, log.held_out)[step.split] if log.held_out else range(scan.rows)
    writer.append_strings("digest", [scan.digest])
    writer.meta["binaries"] = {
        "origin": "train" if log.held_out else step.split,
        "rows": [rows.start, rows.stop],
        "has_raw_counts": scan.has_raw_counts,
    }


def _require_same_ids(place: Path, fitted: Store) -> None:
    """Binaries bring ids of their own. Only our exports say what those stand for."""
    exported = _exported_vocabulary(place)
    if exported and "vocabulary.C1" in fitted:
        ours, theirs = (state.group("vocabulary").digests() | {"sizes": ""} for state in (fitted, exported))
        are_the_same = ours == theirs
    else:
        are_the_same = "vocabulary.C1" not in fitted
    if not are_the_same:
        raise DataError(
            f"The ids in {place} were not made with this vocabulary ({vocabulary_digest(fitted)}). "
            "Give the raw logs, or write the binaries with export_split_binary."
        )


def _scan(place: Path, layout: Layout, stated: Encoding | None) -> Scan:
    table = binaries.open_table(place, layout)
    has_raw_counts = isinstance(table, RowTable) and _dense_encoding(place, table, stated) == "raw"
    if has_raw_counts:
        table = binaries.open_table(place, layout, "facebook")
    limits = np.array(layout.sizes or [1 << 31] * len(CATEGORICAL))
    needed_sizes = np.ones(len(CATEGORICAL), np.int64)
    content = xxhash.xxh3_64()
    for start, (labels, dense, ids) in binaries.in_blocks(table, range(len(table)), f"checking {place.name}"):
        faults = {
            "the label is not 0 or 1": (labels != 0) & (labels != 1),
            "a dense value is not finite": ~np.isfinite(dense),
            "an id is outside its table": (ids < 0) | (ids >= limits),
        }
        for cause, is_wrong in faults.items():
            if is_wrong.any():
                row, *column = np.argwhere(is_wrong)[0]
                where = f", column {column[0]}" if column else ""
                raise DataError(f"{place}, row {start + row + 1}{where}: {cause}.")
        needed_sizes = np.maximum(needed_sizes, ids.max(axis=0).astype(np.int64) + 1)
        for array in (labels, dense, ids):
            content.update(array.data)
    return Scan(len(table), has_raw_counts, needed_sizes, content.hexdigest())


def _dense_encoding(path: Path, table: RowTable, stated: Encoding | None) -> Encoding:
    found = _evident_encoding(table)
    if stated and found and stated != found:
        raise DataError(f"binary_dense is {stated!r}, but the dense values in {path} are {found}.")
    encoding = stated or found
    if encoding is None:
        raise DataError(f"Cannot tell whether {path} holds raw counts or logarithms. Set binary_dense.")
    say(f"The dense values in {path} are {encoding}.")
    return encoding


def _evident_encoding(table: RowTable) -> Encoding | None:
    """Read as floats, counts are next to nothing or NaN. Read as integers, logarithms are huge."""
    sample = table.rows[:: max(1, len(table) // 10_000), DENSE_PLACES]
    sample = sample[sample != 0]
    if not len(sample):
        return None
    floats = np.abs(sample.view(np.float32))
    if np.all((floats > 1e-6) & (floats < 100)):
        return "logged"
    looks_like_a_count = (sample > -1000) & (sample < 1 << 28)
    return "raw" if looks_like_a_count.mean() > 0.99 else None
