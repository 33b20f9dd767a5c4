"""Turns Criteo's logs into a store: parse, rank, encode. Each pass is a list of independent jobs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.prepare.jobs import Workers
from datamodules.core.prepare.parts import Part, rows_of
from datamodules.core.sources.files import MissingMember
from datamodules.core.storage.store import Store, StoreWriter, digest_of
from datamodules.criteo.parts import parse_files
from datamodules.criteo.schema import (
    CATEGORICAL,
    Transform,
    fold_ids,
    split_by_time,
    transform_dense,
)
from datamodules.criteo.sources import Logs
from datamodules.criteo.vocabulary import look_up, rank_column

_ROWS_AT_ONCE = 30_000


@dataclass(frozen=True)
class StoreOptions:
    """The options that shape the store."""

    min_count: int
    max_cardinality: int | None
    dense_transform: Transform


def prepare(writer: StoreWriter, scratch: Path, logs: Logs, options: StoreOptions, workers: Workers) -> None:
    parsed = parse_files([file for day in logs.days for file in day], True, scratch, workers)
    days = [[part for file in day for part in parsed[file]] for day in logs.days]
    for files, day in zip(logs.days, days, strict=True):
        if not day:
            raise DataError(f"{files[0]} has no rows.")
    parts = [part for day in days for part in day]
    earlier = sum(len(part.rows) for day in days[:-1] for part in day)
    ranges = split_by_time(sum(len(part.rows) for part in parts), earlier or None)
    if not all(ranges.values()):
        raise DataError(f"{logs.days[-1][0]} has too few rows to split into training, validation and test.")
    pieces = {split: rows_of(parts, rows) for split, rows in ranges.items()}
    with suppress(MissingMember):
        for found in parse_files(logs.unlabelled, False, scratch, workers).values():
            pieces["unlabelled"] = found

    training = pieces["train"]
    ranks = scratch / digest_of([[[str(folder), len(rows)] for folder, rows in training], options.min_count])
    rank = partial(rank_column, training=training, min_count=options.min_count, scratch=ranks)
    rankings = list(workers.map("counting", rank, range(len(CATEGORICAL))))
    sizes = []
    for name, ranking in zip(CATEGORICAL, rankings, strict=True):
        writer.append(f"vocabulary.{name}", values := Store(ranking).array("values"))
        sizes.append(min(len(values) + 1, options.max_cardinality or len(values) + 1))
        writer.count(
            "category values that share an id because of max_cardinality", len(values) + 1 - sizes[-1]
        )
    writer.append("vocabulary.sizes", np.array(sizes))

    jobs = [(split, piece) for split, found in pieces.items() for piece in found]
    encoded = workers.map(
        "encoding", partial(_encode, rankings=rankings, options=options), [job[1] for job in jobs]
    )
    for (split, _), (arrays, unknown) in zip(jobs, encoded, strict=True):
        for name, array in arrays.items():
            writer.append(f"{split}.{name}", array)
        writer.count(f"{split} category cells that are rare or unseen in training, given id 0", unknown)


def _encode(part: Part, rankings: Sequence[Path], options: StoreOptions) -> tuple[dict[str, np.ndarray], int]:
    """The store's arrays, and how many cells hold a value that has no id."""
    values, present = part.array("values", axis=1), part.array("present", axis=1)
    tables = [(store.array("table"), store.meta["slot_bits"]) for store in map(Store, rankings)]
    ids = np.empty(values.shape[::-1], np.int32)
    for start in range(0, len(ids), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        found = np.stack(
            [look_up(*table, column) for table, column in zip(tables, values[:, some], strict=True)]
        )
        found *= present[:, some]
        ids[some] = (fold_ids(found, options.max_cardinality) if options.max_cardinality else found).T
    dense = transform_dense(part.array("counts"), options.dense_transform)
    unknown = np.count_nonzero(present) - np.count_nonzero(ids)
    return {"labels": part.array("labels").copy(), "dense": dense, "ids": ids}, int(unknown)
