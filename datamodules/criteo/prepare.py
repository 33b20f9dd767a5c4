"""Fits and encodes parsed logs. Each pass is a list of independent jobs.

The fitted state has each column's values as `vocabulary.C1` and so on, and the tables' `vocabulary.sizes`. A
split's store has `labels`, `dense` [rows, 13] and `ids` [rows, 26].
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.prepare.parts import Part, Scratch
from datamodules.core.prepare.steps import Step
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.criteo.logs import Log
from datamodules.criteo.schema import CATEGORICAL, HELD_OUT_TEST, Transform, fold_ids, transform_dense
from datamodules.criteo.vocabulary import hash_table, look_up, ranked_values, slot_bits

_ROWS_AT_ONCE = 30_000


def fit(log: Log, min_count: int, max_cardinality: int | None, writer: StoreWriter, step: Step) -> None:
    rows = [[part.store.digest, part.rows.start, part.rows.stop] for part in log.parts]
    scratch = step.scratch.below("ranks", rows, min_count)
    rank = partial(_rank_column, training=log.parts, min_count=min_count, scratch=scratch)
    sizes = []
    for name, ranking in zip(
        CATEGORICAL, step.workers.map("counting", rank, range(len(CATEGORICAL))), strict=True
    ):
        values = ranking.array("values")
        writer.append(f"vocabulary.{name}", values)
        full_size = len(values) + 1
        sizes.append(min(full_size, max_cardinality or full_size))
        writer.count("category values that share an id because of max_cardinality", full_size - sizes[-1])
    writer.append("vocabulary.sizes", np.array(sizes))


def _rank_column(column: int, training: Sequence[Part], min_count: int, scratch: Scratch) -> Store:
    def write(writer: StoreWriter) -> None:
        writer.append("values", ranked_values(training, column, min_count))

    return scratch.below(column).part(write)


def lookup_tables(fitted: Store, scratch: Scratch) -> Store:
    """A hash table for each column, which workers map from the disk."""
    if "vocabulary.C1" not in fitted:
        raise DataError(
            "The model was trained on binary files, which bring ids and no vocabulary, so it cannot read raw "
            "logs. Give binary files that the same tool made."
        )

    def write(writer: StoreWriter) -> None:
        for name in CATEGORICAL:
            values = fitted.array(f"vocabulary.{name}")
            writer.append(name, hash_table(values))
            writer.meta[name] = slot_bits(len(values))

    return scratch.below("tables", fitted.digest).part(write)


def encode(
    log: Log,
    tables: Store,
    max_cardinality: int | None,
    transform: Transform,
    writer: StoreWriter,
    step: Step,
) -> None:
    writer.meta["unlabelled"] = not log.is_labelled
    name = "test" if step.split == HELD_OUT_TEST else step.split
    if step.split == "test" and not log.is_labelled:
        name = "unlabelled"
    job = partial(_encode_part, tables=tables, max_cardinality=max_cardinality, transform=transform)
    for arrays, unknown in step.workers.map("encoding", job, log.parts):
        for array_name, array in arrays.items():
            writer.append(array_name, array)
        writer.count(f"{name} category cells that are rare or unseen in training, given id 0", unknown)


def _encode_part(
    part: Part, tables: Store, max_cardinality: int | None, transform: Transform
) -> tuple[dict[str, np.ndarray], int]:
    """The store's arrays, and how many cells hold a value that has no id."""
    values = part.columns("values")
    present = part.columns("present")
    lookups = [partial(look_up, tables.array(name), tables.meta[name]) for name in CATEGORICAL]
    ids = np.empty((len(part.rows), len(CATEGORICAL)), np.int32)
    for start in range(0, len(ids), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        found = np.stack([lookup(column) for lookup, column in zip(lookups, values[:, some], strict=True)])
        found *= present[:, some]
        if max_cardinality:
            found = fold_ids(found, max_cardinality)
        ids[some] = found.T
    dense = transform_dense(part.array("counts"), transform)
    unknown = np.count_nonzero(present) - np.count_nonzero(ids)
    return {"labels": part.array("labels").copy(), "dense": dense, "ids": ids}, int(unknown)
