"""Chooses the dialogues to validate on by their content, so that an edit elsewhere moves none."""

from collections.abc import Sequence

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.prepare.holdouts import choose_held_out
from datamodules.core.prepare.overlap import seen_in
from datamodules.core.prepare.steps import Step
from datamodules.core.storage.ragged import Ragged
from datamodules.dialog.blocks import Block, SplitBlocks

_MOST_WITH_ONE_OPENING = 5
"""If more distinct conversations start alike, that start is a greeting or a template."""


def hold_out(records: SplitBlocks, share: float, seed: int, step: Step) -> dict[str, SplitBlocks]:
    blocks = records.blocks
    keys = _opening_digests(blocks)
    is_chosen = choose_held_out(keys, share, seed)
    if not is_chosen.any():
        distinct = len(np.unique(keys))
        raise DataError(f"{distinct} distinct dialogues are too few to hold some out. Give a val file.")
    training = []
    validation = []
    start = 0
    for block in blocks:
        kept = np.flatnonzero(block.is_kept)
        is_held_out = np.zeros(len(block.is_kept), bool)
        is_held_out[kept] = is_chosen[start : start + len(kept)]
        start += len(kept)
        training.append(block.where(~is_held_out[block.dialogue_of_reply]))
        validation.append(block.where(is_held_out[block.dialogue_of_reply]))
    step.count("training dialogues held out for validation", is_chosen.sum())
    return {"train": SplitBlocks(training, records.origin), "val": SplitBlocks(validation, records.origin)}


def _opening_digests(blocks: Sequence[Block]) -> np.ndarray:
    """For each kept dialogue, the digest of its first exchange, and of as many more turns as make it rare.

    Records that continue one another start alike, and so get the same digest.
    """
    lengths = np.concatenate([block.dialogues.turns.lengths[block.is_kept] for block in blocks])
    digests = Ragged.from_lengths(np.concatenate([block.digests[block.turns()] for block in blocks]), lengths)
    openings = np.concatenate([_opening_places(block) for block in blocks])
    is_common = seen_in([_common_starts(digests)], digests.values)
    common_turns = np.add.reduceat(is_common.astype(np.int64), digests.offsets[:-1])
    places = np.minimum(np.maximum(openings, common_turns), lengths - 1)
    return digests.values[digests.offsets[:-1] + places]


def _opening_places(block: Block) -> np.ndarray:
    dialogues = block.dialogues
    return (dialogues.openings - dialogues.turns.offsets[:-1])[block.is_kept]


def _common_starts(digests: Ragged) -> np.ndarray:
    """Those that many conversations have. A record that another copies or continues is no further one."""
    last_turns = digests.offsets[1:] - 1
    wholes = digests.values[last_turns]
    is_continued = seen_in([np.delete(digests.values, last_turns)], wholes)
    _, distinct = np.unique(wholes, return_index=True)
    conversations = digests.take(distinct[~is_continued[distinct]])
    starts, counts = np.unique(conversations.values, return_counts=True)
    return starts[counts > _MOST_WITH_ONE_OPENING]
