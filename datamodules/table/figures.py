"""What `describe` says of a table."""

from typing import TYPE_CHECKING

import numpy as np

from datamodules.core.describe.statistics import Figures, row_digests, seen_in, unknown_id
from datamodules.table.batches import TableBatch
from datamodules.table.variants import VARIANTS

if TYPE_CHECKING:
    from datamodules.table.module import TableDataModule


def table_figures(data: "TableDataModule", batch: TableBatch) -> Figures:
    variant, store, words, classes = (
        VARIANTS[data.variant],
        data.store,
        data.vocabulary(),
        data.sizes["classes"],
    )
    figures, training = Figures(variant.licence, variant.citation), store.ragged("train.tokens")
    for split in (split for split in ("train", "val", "test", "predict") if f"{split}.tokens" in store):
        rows = store.ragged(f"{split}.tokens")
        figures.tokens(split, rows.values, len(words), unknown_id(words))
        figures.share("rows cut", split, data.report.get(f"{split} rows cut to max_length", 0), len(rows))
        if split != "train":
            seen = seen_in(row_digests(training), row_digests(rows))
            figures.where("overlap: rows whose tokens are also in training", split, seen)
        if classes and f"{split}.labels" in store:
            figures.balance(split, classes, store.array(f"{split}.labels"))
    figures.lengths["tokens in a training row"] = np.bincount(training.lengths)
    if len(classes) > 2:
        figures.frequencies["training classes"] = np.array(list(figures.labels["train"].values()))

    tokens = batch.inputs["input_ids"][0][batch.inputs["attention_mask"][0]]
    figures.decoded["text"] = " ".join(words[number] for number in tokens)
    if batch.labels is not None:
        figures.decoded["label"] = classes[batch.labels[0]] if classes else f"{batch.labels[0]:g}"
    return figures
