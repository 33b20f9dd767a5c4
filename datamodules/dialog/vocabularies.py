"""The ids of the turns and of their speakers: words in one vocabulary or two, or a tokeniser's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError
from datamodules.core.sources.files import natural_order
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.nltk_words import NltkSeparator
from datamodules.core.text.splitters import WordTokenizer
from datamodules.core.text.tokenizers import Tokenizer
from datamodules.core.text.vocabulary import PAD, UNKNOWN, Vocabulary
from datamodules.dialog.blocks import Block
from datamodules.dialog.dialogues import ASSISTANT, LABELS, USER

SIDES = ("context", "response")


def nltk_words() -> WordTokenizer:
    return WordTokenizer(
        refine=NltkSeparator(), special={"pad": PAD, "start": "<bos>", "end": "<eos>", "unknown": UNKNOWN}
    )


class Vocabularies:
    """Those of a fitted state.

    Turns are stored once, so with a vocabulary for each side they are stored as ids of the two together.
    `tables` then leads from those to each side's own.
    """

    def __init__(self, fitted: Store) -> None:
        self.speakers = Vocabulary.load(fitted, "speakers")
        self.special: dict[str, Any] = fitted.meta["sizes"]["special"]
        self.tables: dict[str, np.ndarray] = {}
        if "vocabulary.tokens" in fitted:
            self.stored = Vocabulary.load(fitted)
            return
        sides = {side: Vocabulary.load(fitted, side) for side in SIDES}
        symbols = pc.unique(pa.concat_arrays([vocabulary.symbols for vocabulary in sides.values()]))
        self.stored = Vocabulary(symbols, self.special)
        for side, vocabulary in sides.items():
            self.tables[side] = vocabulary.encode(symbols).astype(np.int64)


def fit(
    blocks: Sequence[Block],
    tokenizer: Tokenizer,
    writer: StoreWriter,
    separate: bool,
    min_count: int,
    max_size: int | None,
) -> None:
    learnt = {}
    for name in SIDES if separate else ["tokens"]:
        counts = (block.pieces.take(np.flatnonzero(block.turns(name))).counts() for block in blocks)
        learnt[name] = tokenizer.fit(counts, min_count, max_size)
        learnt[name].save(writer, name)
    by_side = learnt if separate else dict.fromkeys(SIDES, learnt["tokens"])
    special = dict(by_side["response"].special)
    if special["end"] is None:
        raise DataError("The tokeniser has no end or separator token to close a turn with.")
    speakers = _speakers(blocks)
    speakers.save(writer, "speakers")

    sizes: dict[str, Any] = {f"{side}_vocabulary": vocabulary.size for side, vocabulary in by_side.items()}
    sizes |= {"speakers": speakers.size, "special": special}
    for kind, values in LABELS.items():
        if any(kind in block.dialogues.labels for block in blocks):
            sizes[kind] = values.stop
    writer.meta["sizes"] = sizes


def _speakers(blocks: Sequence[Block]) -> Vocabulary:
    """The user and the assistant come first, and the unknown speaker last."""
    names: set[str] = set()
    for block in blocks:
        names.update(pc.unique(block.dialogues.speakers.filter(block.turns())).to_pylist())
    first = [name for name in (USER, ASSISTANT) if name in names]
    others = sorted(names - {USER, ASSISTANT, UNKNOWN}, key=natural_order)
    symbols = [*first, *others, UNKNOWN]
    return Vocabulary(pa.array(symbols), special={"unknown": len(symbols) - 1})
