"""What `describe` says of Criteo."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.core.describe.statistics import MOST_VALUES, VALUES_AT_ONCE, Figures, row_digests, seen_in
from datamodules.core.storage.ragged import Ragged
from datamodules.criteo.batches import CriteoBatch, CriteoGather
from datamodules.criteo.schema import CATEGORICAL, DENSE
from datamodules.criteo.sources import TERMS

if TYPE_CHECKING:
    from datamodules.criteo.module import CriteoDataModule

_CELLS = len(DENSE) + len(CATEGORICAL)
_CITATIONS = {
    "terabyte": "Criteo, Terabyte Click Logs",
    "kaggle": "Criteo, Display Advertising Challenge, Kaggle 2014",
}


def criteo_figures(
    data: "CriteoDataModule", splits: Mapping[str, tuple[CriteoGather, int]], batch: CriteoBatch
) -> Figures:
    """`splits` has each one's rows with all columns, and their number."""

    def blocks(split: str) -> Iterator[Any]:
        gather, rows = splits[split]
        rows, step = min(rows, MOST_VALUES // _CELLS), VALUES_AT_ONCE // _CELLS
        return (gather(np.arange(start, min(start + step, rows)), 0) for start in range(0, rows, step))

    def digests(split: str) -> Iterator[np.ndarray]:
        for block in blocks(split):
            cells = np.hstack([block.dense.numpy().view(np.int32), block.categorical.numpy()])
            yield from row_digests(Ragged(cells.ravel(), np.arange(len(cells) + 1) * _CELLS))

    edition = "terabyte" if data.variant == "terabyte" else "kaggle"
    figures, sizes = Figures(TERMS[edition], _CITATIONS[edition]), data.store.array("vocabulary.sizes")
    drawn = np.argsort(sizes, kind="stable")[[len(sizes) // 2, -1]].tolist()
    known, values = [], dict[int, list[np.ndarray]]()
    for split in splits:
        rows = clicks = zeros = 0
        for block in blocks(split):
            rows, clicks = rows + len(block.label), clicks + int(block.label.sum())
            zeros += int((block.categorical == 0).sum())
            if split == "train":
                known.append(np.bincount(block.categorical.count_nonzero(1), minlength=len(CATEGORICAL) + 1))
                for column in drawn:
                    values.setdefault(column, []).append(block.categorical[:, column].numpy().copy())
        figures.labels[split] = {"clicked": clicks, "not clicked": rows - clicks}
        figures.share("categories that are rare, missing or unseen", split, zeros, rows * len(CATEGORICAL))
        if split != "train":
            figures.where("overlap: rows also in training", split, seen_in(digests("train"), digests(split)))
    figures.lengths["known categories in a training row"] = np.sum(known, 0)
    for column, ids in values.items():
        figures.frequencies[f"training values of {CATEGORICAL[column]}"] = np.bincount(np.concatenate(ids))[
            1:
        ]

    own = data.rank_features()
    figures.decoded = {
        "label": "clicked" if batch.label is not None and batch.label[0] else "not clicked",
        "dense": " ".join(map("{}={:.2f}".format, own.dense, batch.dense[0].tolist())),
        "categorical": " ".join(
            f"{name}={data.vocabulary(name)[n - 1]:08x}"
            if n and f"vocabulary.{name}" in data.store
            else f"{name}=#{n}"
            for name, n in zip(own.categorical, batch.categorical[0].tolist(), strict=True)
        ),
    }
    return figures
