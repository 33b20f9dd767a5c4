"""What `describe` says of dialogues."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datamodules.core.describe.statistics import MAX_VALUES, Statistics
from datamodules.core.prepare.overlap import seen_in
from datamodules.dialog.batches import DialogGather
from datamodules.dialog.overlap import example_digests

_LABEL_NAMES = {
    "acts": ["", "inform", "question", "directive", "commissive"],
    "emotions": ["none", "anger", "disgust", "fear", "happiness", "sadness", "surprise"],
}


def dialog_statistics(
    gathers: Mapping[str, DialogGather], sizes: Mapping[str, Any], speakers: Sequence[str]
) -> Statistics:
    statistics = Statistics()
    training = gathers["train"].examples
    training_digests = example_digests(training.store)[training.rows]
    for split, gather in gathers.items():
        examples = gather.examples
        statistics.add_total("dialogues", split, len(np.unique(examples.store.array("firsts"))))
        _add_tokens(statistics, split, gather, sizes)
        cuts = examples.count_cut(gather.layout == "flat", gather.context_length, gather.response_length)
        for what, count in cuts.items():
            statistics.add_share(what, split, count, len(examples))
        if split != "train":
            is_shared = seen_in([training_digests], example_digests(examples.store)[examples.rows])
            statistics.add_share_where("overlap: examples also in training", split, is_shared)

    statistics.lengths = {
        "turns in a training context": np.bincount(training.replies - training.origins),
        "tokens in a whole training context": np.bincount(training.context_lengths(flat=True)),
        "tokens in a training response": np.bincount(training.response_lengths()),
    }
    for kind, values in gathers["train"].of_turns.items():
        labels = values[training.replies]
        statistics.add_labels(
            f"train responses' {kind}", _LABEL_NAMES.get(kind, speakers), labels[labels >= 0]
        )
    return statistics


def _add_tokens(statistics: Statistics, split: str, gather: DialogGather, sizes: Mapping[str, Any]) -> None:
    ids = gather.tokens[1:MAX_VALUES]
    unknown = gather.special["unknown"]
    for side, table in gather.tables.items():
        own_ids = table.astype(np.int32)[ids]
        statistics.add_tokens(split, own_ids, sizes[f"{side}_vocabulary"], unknown, f"{side} tokens")
    if not gather.tables:
        statistics.add_tokens(split, ids, sizes["response_vocabulary"], unknown)
