"""What `describe` says of a language-model corpus."""

from collections.abc import Mapping

import numpy as np

from datamodules.core.describe.statistics import Statistics, in_blocks
from datamodules.core.storage.store import Store
from datamodules.lm.overlap import runs_in_training
from datamodules.lm.variants import SPLITS

_LONGEST_DRAWN = 1_000_000


def text_statistics(fitted: Store, stores: Mapping[str, Store], training_places: int) -> Statistics:
    """`training_places` is how many targets an epoch's rows have room for."""
    statistics = Statistics()
    sizes = fitted.meta["sizes"]
    unknown = fitted.meta["special"]["tokens"].get("unknown")
    unit = f"{sizes['unit']}s"
    run = 64 if unit in ("characters", "bytes") else 16
    training = stores["train"].array("tokens")

    for split in SPLITS:
        if split not in stores:
            continue
        tokens = stores[split].array("tokens")
        statistics.add_total(unit, split, len(tokens))
        statistics.add_total("documents", split, len(stores[split].array("ends")))
        statistics.add_tokens(split, tokens, sizes["vocabulary"], unknown, unit)
        if split != "train":
            is_shared = runs_in_training(training, tokens, run)
            statistics.add_share_where(f"overlap: runs of {run} {unit} also in training", split, is_shared)
    statistics.add_share("padding", "train", max(training_places - len(training), 0), training_places)

    lengths = np.diff(next(in_blocks(stores["train"].array("ends"))), prepend=0)
    if len(lengths) > 1 and lengths.max() <= _LONGEST_DRAWN:
        statistics.lengths[f"{unit} in a training document"] = np.bincount(lengths)
    return statistics
