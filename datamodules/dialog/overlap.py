"""Finds the examples that training shares with a held-out split: the same reply to the same turns."""

from collections.abc import Sequence

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.prepare.overlap import row_digests, running_digests, seen_in
from datamodules.core.prepare.steps import Step
from datamodules.core.storage.store import Store
from datamodules.dialog.blocks import SplitBlocks, count_examples

HELD_OUT_SPLITS = ("val", "test")


def without_held_out(training: SplitBlocks, held_out: Sequence[SplitBlocks], step: Step) -> SplitBlocks:
    """The turn of an example that is left out stays, as context for its dialogue's later replies."""
    held_out_digests = [block.digests[block.replies] for split in held_out for block in split.blocks]
    digests = [block.digests[block.dialogues.replies] for block in training.blocks]
    is_held_out = seen_in([np.concatenate(held_out_digests)], np.concatenate(digests))
    masks = np.split(is_held_out, np.cumsum([len(own) for own in digests])[:-1])
    blocks = [block.where(~mask) for block, mask in zip(training.blocks, masks, strict=True)]
    kept = count_examples(blocks)
    if not kept:
        raise DataError("Every training dialogue is also held out. Set keep_overlap to train on them anyway.")
    step.count(
        "training examples that equal a held-out one, left out", count_examples(training.blocks) - kept
    )
    return SplitBlocks(blocks, training.origin)


def example_digests(store: Store) -> np.ndarray:
    """Of the tokens of each stored example's response, and of all turns before it."""
    tokens = store.ragged("tokens")
    dialogue_offsets = np.concatenate([[0], np.unique(store.array("firsts")), [len(tokens)]])
    return running_digests(row_digests(tokens), dialogue_offsets)[store.array("replies")]
