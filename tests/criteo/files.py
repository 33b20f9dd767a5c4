"""Criteo files for tests, and a plain reader to check ours against."""

import math
from collections import Counter

import numpy as np
import torch

from datamodules.criteo.synthetic import write_log


def write_generated(folder, held_out=0):
    """70 rows, of which 60 train."""
    if not (folder / "train.txt").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_log(folder / "train.txt", 60)
        write_log(folder / "test.txt", 10, seed=1 + held_out)
        with (folder / "train.txt").open("ab") as log:
            log.write((folder / "test.txt").read_bytes())
        write_log(folder / "test.txt", 9, seed=5, labelled=False)
    return {"root": folder}


def table(path):
    return [line.split("\t") for line in path.read_text().splitlines()]


def tsv(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


def row(label="0", dense=(), categorical=()):
    return [label, *[*dense, *[""] * 13][:13], *[*categorical, *[""] * 26][:26]]


def read_plainly(rows, training, min_count=3, shift=1):
    """Labels, dense values and ids for all rows, of which the first `training` train."""
    ids = []
    for column in range(14, 40):
        counts = Counter(row[column].lower() for row in rows[:training] if row[column])
        ranked = sorted(
            (value for value in counts if counts[value] >= min_count), key=lambda v: (-counts[v], v)
        )
        ids.append({value: number for number, value in enumerate(ranked, 1)})
    return (
        np.array([float(row[0]) for row in rows]),
        np.array(
            [[math.log(max(float(cell) + shift, 1)) if cell else 0 for cell in row[1:14]] for row in rows]
        ),
        np.array(
            [[known.get(cell.lower(), 0) for known, cell in zip(ids, row[14:], strict=True)] for row in rows]
        ),
    )


def joined(*loaders):
    """Labels, dense values and ids of each loader in turn, by example id."""
    parts = []
    for loader in loaders:
        batches = list(loader)
        order = torch.cat([batch.example_id for batch in batches]).argsort()
        parts.append(
            [
                torch.cat([getattr(b, name) for b in batches])[order]
                for name in ("label", "dense", "categorical")
            ]
        )
    return [torch.cat(column).numpy() for column in zip(*parts, strict=True)]


def everything(data):
    return joined(data.train_dataloader(), data.val_dataloader(), data.test_dataloader())


def assert_same(found, expected, tolerance=1e-6):
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=tolerance)
    np.testing.assert_array_equal(found[2], expected[2])
