"""What `describe` says of dialogues."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from datamodules.core.describe.statistics import MOST_VALUES, OWN_FILES, Figures
from datamodules.dialog.batches import DialogBatch, DialogGather
from datamodules.dialog.sources import TERMS

if TYPE_CHECKING:
    from datamodules.dialog.module import DialogDataModule

_CITATION = 'Li et al., "DailyDialog: A Manually Labelled Multi-turn Dialogue Dataset", IJCNLP 2017'
_LABEL_NAMES = {
    "acts": ["", "inform", "question", "directive", "commissive"],
    "emotions": ["none", "anger", "disgust", "fear", "happiness", "sadness", "surprise"],
}


def dialog_figures(
    data: "DialogDataModule", splits: Mapping[str, DialogGather], batch: DialogBatch
) -> Figures:
    published = data.variant == "dailydialog" and not data.train
    figures, sizes = Figures(TERMS, _CITATION) if published else Figures(OWN_FILES), data.sizes
    for split, gather in splits.items():
        examples, ids, flat = gather.examples, gather.tokens[1:MOST_VALUES], data.layout == "flat"
        dialogues = len(np.unique(data.store.array(f"{split}.firsts")))
        figures.totals.setdefault("dialogues", {})[split] = dialogues
        for side, table in gather.tables.items():
            size = sizes[f"{side}_vocabulary"]
            figures.tokens(
                split, table.astype(np.int32)[ids], size, sizes["special"]["unknown"], f"{side} tokens"
            )
        if not gather.tables:
            figures.tokens(split, ids, sizes["response_vocabulary"], sizes["special"]["unknown"])
        turns, lengths = examples.replies - examples.origins, examples.tokens.lengths[examples.replies] + 1
        figures.where("contexts cut to max_turns", split, turns > data.max_turns)
        figures.where(
            "contexts cut to context_length", split, examples.context_lengths(flat) > gather.context_length
        )
        figures.where("responses cut", split, lengths > data.response_length)
        if split != "train":
            fate = "" if data.keep_overlap else ", before removal"
            figures.share(
                f"overlap: dialogues also in training{fate}",
                split,
                data.store.meta["overlap"][split],
                dialogues,
            )
            continue
        figures.lengths["turns in a training context"] = np.bincount(turns)
        figures.lengths["tokens in a whole training context"] = np.bincount(
            examples.context_lengths(flat=True)
        )
        figures.lengths["tokens in a training response"] = np.bincount(lengths)
        for kind, values in gather.of_turns.items():
            labels = values[examples.replies]
            figures.balance(
                f"train responses' {kind}",
                _LABEL_NAMES.get(kind) or data.vocabulary(kind),
                labels[labels >= 0],
            )
    figures.decoded = {
        "context": data.decode(batch.context[0], "context"),
        "response": data.decode(batch.response[0]),
    }
    return figures
