"""What `describe` says of Criteo."""

from collections.abc import Iterator, Mapping

import numpy as np

from datamodules.core.describe.statistics import MAX_LOOKED_FOR, MAX_VALUES, Statistics
from datamodules.core.prepare.overlap import VALUES_AT_ONCE, seen_in
from datamodules.core.sampling.randomness import random_bits
from datamodules.core.storage.store import Store
from datamodules.criteo.batches import CriteoBatch, Features, SplitRows
from datamodules.criteo.schema import CATEGORICAL, DENSE

_CELLS = len(DENSE) + len(CATEGORICAL)
_ROWS_AT_ONCE = VALUES_AT_ONCE // _CELLS
_WEIGHTS = random_bits(0, np.arange(_CELLS)) | 1


def _batches(split: SplitRows) -> Iterator[CriteoBatch]:
    gather = split.gather(Features())
    for start in range(0, len(split.rows), _ROWS_AT_ONCE):
        yield gather(np.arange(start, min(start + _ROWS_AT_ONCE, len(split.rows))), 0)


def _digests(split: SplitRows) -> Iterator[np.ndarray]:
    for batch in _batches(split):
        cells = np.hstack([batch.dense.numpy().view(np.int32), batch.categorical.numpy()])
        yield cells.astype(np.uint64) @ _WEIGHTS


def is_in_training(training: SplitRows, held_out: SplitRows) -> np.ndarray:
    """For each held-out row, whether a training row gives the model the same features."""
    return seen_in(_digests(training), np.concatenate(list(_digests(held_out))))


def criteo_statistics(
    fitted: Store, splits: Mapping[str, SplitRows], features: Features, batch: CriteoBatch
) -> Statistics:
    """`features` are the columns of `batch`."""
    statistics = Statistics()
    splits = {name: split.first(MAX_VALUES // _CELLS) for name, split in splits.items()}
    for name, split in splits.items():
        _add_labels_and_gaps(statistics, name, split)
        if name != "train":
            is_shared = is_in_training(splits["train"], split.first(MAX_LOOKED_FOR))
            statistics.add_share_where("overlap: rows also in training", name, is_shared)
    _add_distributions(statistics, splits["train"], fitted.array("vocabulary.sizes"))
    statistics.decoded = _first_row(fitted, features, batch)
    return statistics


def _add_labels_and_gaps(statistics: Statistics, name: str, split: SplitRows) -> None:
    clicks = 0
    zeros = 0
    for batch in _batches(split):
        assert batch.label is not None
        clicks += int(batch.label.sum())
        zeros += int((batch.categorical == 0).sum())
    rows = len(split.rows)
    statistics.labels[name] = {"clicked": clicks, "not clicked": rows - clicks}
    statistics.add_share("categories that are rare, missing or unseen", name, zeros, rows * len(CATEGORICAL))


def _add_distributions(statistics: Statistics, training: SplitRows, sizes: np.ndarray) -> None:
    smallest_first = np.argsort(sizes, kind="stable")
    median_and_largest = smallest_first[[len(sizes) // 2, -1]].tolist()
    known = np.zeros(len(CATEGORICAL) + 1, np.int64)
    ids: dict[int, list[np.ndarray]] = {column: [] for column in median_and_largest}
    for batch in _batches(training):
        known += np.bincount(batch.categorical.count_nonzero(1), minlength=len(known))
        for column, blocks in ids.items():
            blocks.append(batch.categorical[:, column].numpy().copy())
    statistics.lengths["known categories in a training row"] = known
    for column, blocks in ids.items():
        counts = np.bincount(np.concatenate(blocks))
        statistics.frequencies[f"training values of {CATEGORICAL[column]}"] = counts[1:]


def _first_row(fitted: Store, features: Features, batch: CriteoBatch) -> dict[str, str]:
    dense = [
        f"{name}={value:.2f}" for name, value in zip(features.dense, batch.dense[0].tolist(), strict=True)
    ]
    categories = []
    for name, number in zip(features.categorical, batch.categorical[0].tolist(), strict=True):
        if number and f"vocabulary.{name}" in fitted:
            categories.append(f"{name}={fitted.array(f'vocabulary.{name}')[number - 1]:08x}")
        else:
            categories.append(f"{name}=#{number}")
    is_clicked = batch.label is not None and batch.label[0]
    return {
        "label": "clicked" if is_clicked else "not clicked",
        "dense": " ".join(dense),
        "categorical": " ".join(categories),
    }
