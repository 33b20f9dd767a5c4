"""Tokenised dialogues, as the steps of preparing pass them on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from datamodules.core.prepare.holdouts import content_digests
from datamodules.core.prepare.overlap import running_digests
from datamodules.core.text.tokenizers import Pieces, Tokenizer
from datamodules.dialog.dialogues import Dialogues


@dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """Some dialogues without their text, and which of their examples belong to a split."""

    dialogues: Dialogues
    pieces: Pieces
    digests: np.ndarray
    """For each turn, of its dialogue up to and with it. Letter case, punctuation and spacing do not count."""
    is_example: np.ndarray
    """For each of the dialogues' replies."""
    follows_reply: np.ndarray
    """For each of them, whether it is an empty turn that was put after a reply, in a record to predict on."""

    @classmethod
    def of(cls, dialogues: Dialogues, follows_reply: np.ndarray, tokenizer: Tokenizer) -> "Block":
        return cls(
            dialogues=replace(dialogues, texts=None),
            pieces=tokenizer.split(dialogues.texts),
            digests=running_digests(content_digests(dialogues.texts), dialogues.turns.offsets),
            is_example=np.ones(len(dialogues.replies), bool),
            follows_reply=follows_reply,
        )

    def where(self, keep: np.ndarray) -> "Block":
        """`keep` has a value for each of the dialogues' replies."""
        return replace(self, is_example=self.is_example & keep)

    @property
    def replies(self) -> np.ndarray:
        """The turn that each example predicts."""
        return self.dialogues.replies[self.is_example]

    @cached_property
    def dialogue_of_reply(self) -> np.ndarray:
        return self.dialogues.turns.rows_of(self.dialogues.replies)

    @cached_property
    def is_kept(self) -> np.ndarray:
        """For each dialogue, whether it has an example."""
        return np.bincount(self.dialogue_of_reply[self.is_example], minlength=len(self.dialogues.turns)) > 0

    def turns(self, side: str = "tokens") -> np.ndarray:
        """A mask of the kept dialogues' turns, or of those that are a `context` or a `response`."""
        turns = self.dialogues.turns
        if side == "response":
            return np.bincount(self.replies, minlength=len(turns.values)) > 0
        mask = self.is_kept.repeat(turns.lengths)
        if side == "context":
            mask[turns.offsets[1:][self.is_kept] - 1] = False
        return mask


@dataclass(frozen=True)
class SplitBlocks:
    blocks: Sequence[Block]
    origin: str
    """The split whose files they were read from."""


def count_dialogues(blocks: Sequence[Block]) -> int:
    return sum(int(block.is_kept.sum()) for block in blocks)


def count_examples(blocks: Sequence[Block]) -> int:
    return sum(int(block.is_example.sum()) for block in blocks)
