"""The ids of the turns: words in one vocabulary or two, or a Hugging Face tokeniser's own."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import StoreWriter
from datamodules.core.text.huggingface import HuggingFaceTokenizer
from datamodules.core.text.tokenizers import Pieces
from datamodules.core.text.vocabulary import PAD, UNKNOWN, Vocabulary
from datamodules.dialog.words import split_turns

SIDES = ("context", "response")
_SPECIAL = {"pad": PAD, "start": "<bos>", "end": "<eos>", "unknown": UNKNOWN}

TrainingTurns = Callable[[str], Iterable[Pieces]]
"""The training turns that serve as a `context` or as a `response`, or with `tokens` all of them."""


class Words:
    """Turns are stored once, so two vocabularies are each a table from the stored ids to their own."""

    split = staticmethod(split_turns)

    def __init__(self, separate: bool, min_count: int, most: int | None) -> None:
        self.separate, self.min_count, self.most = separate, min_count, most
        self.special: dict[str, Any] = {role: number for number, role in enumerate(_SPECIAL)}
        self.tables: dict[str, np.ndarray] = {}

    def fit(self, writer: StoreWriter, training: TrainingTurns) -> dict[str, int]:
        """Write the vocabularies, and return the size of each side's."""
        special, learnt = tuple(_SPECIAL.values()), {}
        for name in SIDES if self.separate else ["tokens"]:
            entries = Vocabulary.fit(map(Pieces.counts, training(name)), min_count=self.min_count).entries
            learnt[name] = Vocabulary(entries[: self.most and self.most - len(special)], special)
            writer.append_strings(f"vocabulary.{name}", learnt[name].symbols)
        self.stored = Vocabulary(pc.unique(pa.concat_arrays([v.entries for v in learnt.values()])), special)
        for side in SIDES if self.separate else ():
            self.tables[side] = np.append(np.arange(len(special)), learnt[side].encode(self.stored.entries))
            writer.append(f"ids.{side}", self.tables[side])
        return {side: len(learnt.get(side, self.stored)) for side in SIDES}

    def encode(self, pieces: Pieces) -> Ragged:
        return pieces.encode(self.stored)


class Subwords:
    """A tokeniser without a start or a padding token uses its end token for them."""

    def __init__(self, name: str) -> None:
        self.pretrained = HuggingFaceTokenizer(name, special=False)
        self.split, self.encode = self.pretrained.split, self.pretrained.encode
        own, end = self.pretrained.tokenizer, self.pretrained.end
        start = next(token for token in (own.cls_token_id, own.bos_token_id, end) if token is not None)
        pad = end if own.pad_token_id is None else own.pad_token_id
        unknown = None if own.unk_token_id == end else own.unk_token_id
        self.special: dict[str, Any] = {"pad": pad, "start": start, "end": end, "unknown": unknown}
        self.tables: dict[str, np.ndarray] = {}

    def fit(self, writer: StoreWriter, training: TrainingTurns) -> dict[str, int]:
        writer.append_strings("vocabulary.tokens", self.pretrained.symbols)
        return dict.fromkeys(SIDES, len(self.pretrained.symbols))
