"""What `describe` says of a language-model corpus."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from datamodules.core.describe.statistics import Figures, in_blocks, seen_in
from datamodules.core.sampling.randomness import random_bits
from datamodules.lm.batches import LanguageModelBatch
from datamodules.lm.variants import SPLITS, VARIANTS

if TYPE_CHECKING:
    from datamodules.lm.module import LanguageModelDataModule

_LONGEST_DRAWN = 1_000_000


def text_figures(data: "LanguageModelDataModule", batch: LanguageModelBatch) -> Figures:
    variant, store, sizes = VARIANTS[data.variant], data.store, data.sizes
    figures, unit = Figures(variant.licence, variant.citation), f"{sizes['unit']}s"
    run = 64 if unit in ("characters", "bytes") else 16
    splits = {split: store.array(f"{split}.tokens") for split in SPLITS if f"{split}.tokens" in store}
    for split, tokens in splits.items():
        figures.totals.setdefault(unit, {})[split] = len(tokens)
        figures.totals.setdefault("documents", {})[split] = len(store.array(f"{split}.ends"))
        figures.tokens(split, tokens, sizes["vocabulary"], store.meta["special"].get("unknown"), unit)
        if split != "train":
            seen = seen_in(_runs(splits["train"], run), _runs(tokens, run))
            figures.where(f"overlap: runs of {run} {unit} also in training", split, seen)
    places = data.split("train").plan.size(1) * data.sequence_length
    figures.share("padding", "train", max(places - len(splits["train"]), 0), places)
    lengths = np.diff(next(in_blocks(store.array("train.ends"))), prepend=0)
    if len(lengths) > 1 and lengths.max() <= _LONGEST_DRAWN:
        figures.lengths[f"{unit} in a training document"] = np.bincount(lengths)
    figures.decoded = {"inputs": data.decode(batch.inputs[0]), "targets": data.decode(batch.targets[0])}
    return figures


def _runs(tokens: np.ndarray, length: int) -> Iterator[np.ndarray]:
    """Blocks of digests of every run of `length` tokens, which is a power of two."""
    for block in in_blocks(tokens, length - 1):
        digests, covered = random_bits(1, block), 1
        while covered < length:
            digests, covered = random_bits(covered, digests[:-covered]) + digests[covered:], 2 * covered
        yield digests
