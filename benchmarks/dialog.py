"""Dialogues against their peers: `python -m benchmarks.dialog [prepare load quality]`.

They use the real DailyDialog, or else generated files of its size.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from math import exp, log
from pathlib import Path
from typing import Any

import nltk
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from benchmarks.harness import (
    WORK,
    drain,
    fresh_cache,
    generated,
    note,
    quiet_trainer,
    race,
    real_data,
    report,
    run,
)
from datamodules import DialogDataModule
from datamodules.dialog.synthetic import write_corpus
from models.dialog import HRED


def root() -> Path:
    return real_data("dailydialog") or generated(
        "dialog", partial(write_corpus, dialogues=14_000, words=20_000)
    )


def module(cache: str | Path = WORK / "cache") -> DialogDataModule:
    return DialogDataModule(root=root(), cache_dir=cache)


def prepare() -> None:
    def ours() -> None:
        with fresh_cache() as cache:
            module(cache).prepare_data()

    def peer() -> None:
        drain(nltk.word_tokenize(turn.lower(), preserve_line=True) for turn in turns)

    texts = [path.read_text(encoding="utf-8") for path in root().glob("*/dialogues_[tv]*.txt")]
    turns = {turn.strip() for text in texts for turn in text.split("__eou__")}
    report("prepare", "one NLTK pass over each distinct turn", len(turns), "turns", race(ours, peer), 3)


def load() -> None:
    def collate(rows: list[tuple[list[Tensor], Tensor]]) -> tuple[Tensor, ...]:
        turns = pad_sequence([turn for context, _ in rows for turn in context], batch_first=True)
        context = pad_sequence(list(turns.split([len(context) for context, _ in rows])), batch_first=True)
        response = pad_sequence([response for _, response in rows], batch_first=True)
        return context, context != 0, response, response != 0

    data = module()
    rows: Any = [
        (
            [turn[real].clone() for turn, real in zip(context, mask, strict=True) if real[0]],
            response[kept].clone(),
        )
        for b in data.train_dataloader()
        for context, mask, response, kept in zip(
            b.context, b.context_mask, b.response, b.response_mask, strict=True
        )
    ]
    peer = DataLoader(rows, 128, shuffle=True, collate_fn=collate)
    times = race(partial(drain, data.train_dataloader()), partial(drain, peer))
    report("load, hierarchical", "`DataLoader` and `pad_sequence`", len(rows), "examples", times, 6)


def quality() -> None:
    """One epoch of a small HRED, against word counts and against the contexts of other examples."""

    def targets(loader: Any) -> list[int]:
        return [
            token for batch in loader for token in batch.response[:, 1:][batch.response_mask[:, 1:]].tolist()
        ]

    torch.manual_seed(0)
    data = module()
    counts, wanted = Counter(targets(replace(data).train_dataloader())), targets(data.val_dataloader())
    total = counts.total() + data.sizes["response_vocabulary"]
    unigram = exp(-sum(log((counts[token] + 1) / total) for token in wanted) / len(wanted))
    trainer = quiet_trainer(max_epochs=1, limit_val_batches=0, gradient_clip_val=1.0)
    trainer.fit(model := HRED(data.sizes, width=128, lr=3e-3), data)
    batches: Any = list(data.val_dataloader())
    swapped: Any = [
        b._replace(response=b.response.roll(37, 0), response_mask=b.response_mask.roll(37, 0))
        for b in batches
    ]
    own, others = (
        quiet_trainer().validate(model, DataLoader(some, None), verbose=False)[0]["val/perplexity"]
        for some in (batches, swapped)
    )
    note(
        "validation perplexity", f"HRED {own:.1f}, with swapped contexts {others:.1f}, unigram {unigram:.1f}"
    )
    scores = quiet_trainer().test(model, data, verbose=False)[0]
    note("HRED on the test split", ", ".join(f"{name[5:]} {value:.3g}" for name, value in scores.items()))


if __name__ == "__main__":
    run({"prepare": prepare, "load": load}, {"quality": quality})
