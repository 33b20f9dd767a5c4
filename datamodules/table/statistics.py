"""What `describe` says of a table."""

from collections.abc import Mapping

import numpy as np

from datamodules.core.describe.statistics import Statistics
from datamodules.core.prepare.holdouts import combined
from datamodules.core.prepare.overlap import row_digests, seen_in, shared_rows
from datamodules.core.storage.store import Store
from datamodules.core.text.vocabulary import Vocabulary
from datamodules.table.batches import TableBatch


def is_in_training(training: Store, held_out: Store) -> np.ndarray:
    """For each held-out row, whether a training row gives the model the same tokens and numbers."""
    if "features" not in training:
        return shared_rows(training.ragged("tokens"), held_out.ragged("tokens"))

    def digests(store: Store) -> np.ndarray:
        return combined([row_digests(store.ragged("tokens")), *store.array("features").view(np.uint32).T])

    return seen_in([digests(training)], digests(held_out))


def table_statistics(
    fitted: Store, stores: Mapping[str, Store], report: Mapping[str, int], batch: TableBatch
) -> Statistics:
    statistics = Statistics()
    vocabulary = Vocabulary.load(fitted)
    classes = fitted.meta["sizes"]["classes"]
    for split, store in stores.items():
        rows = store.ragged("tokens")
        statistics.add_tokens(split, rows.values, vocabulary.size, vocabulary.unknown)
        statistics.add_share("rows cut", split, report.get(f"{split} rows cut to max_length", 0), len(rows))
        if split != "train":
            is_shared = is_in_training(stores["train"], store)
            statistics.add_share_where("overlap: rows whose tokens are also in training", split, is_shared)
        if classes and "labels" in store:
            statistics.add_labels(split, classes, store.array("labels"))
    statistics.lengths["tokens in a training row"] = np.bincount(stores["train"].ragged("tokens").lengths)
    if len(classes) > 2:
        statistics.frequencies["training classes"] = np.array(list(statistics.labels["train"].values()))

    tokens = batch.inputs["input_ids"][0][batch.inputs["attention_mask"][0]]
    statistics.decoded["text"] = " ".join(vocabulary.symbols.take(tokens.numpy()).to_pylist())
    if batch.labels is not None:
        statistics.decoded["label"] = classes[batch.labels[0]] if classes else f"{batch.labels[0]:g}"
    return statistics
