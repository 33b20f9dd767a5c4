"""Fake dialogues in DailyDialog's format. Each keeps to a topic, so a context says much about its reply."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from datamodules.core.sources.fake import join_rows, pseudo_words, skewed, tsv_bytes

_TOPICS = 8


def write_corpus(folder: Path, dialogues: int = 600, words: int = 200) -> None:
    for seed, (split, count) in enumerate({"train": 10, "validation": 1, "test": 1}.items()):
        write_split(folder, split, dialogues * count // 10, words, seed)


def write_split(root: Path, split: str, dialogues: int, words: int, seed: int) -> None:
    random, folder = np.random.RandomState(seed), root / split
    turns = 1 + random.geometric(0.2, dialogues)
    topics = random.randint(_TOPICS, size=dialogues).repeat(turns)
    lengths = random.lognormal(1.9, 0.6, len(topics)).astype(np.int64) + 1
    tokens = skewed(random, words // _TOPICS, lengths.sum()) * _TOPICS + topics.repeat(lengths)
    acts = random.randint(1, 5, len(topics))
    texts = join_rows(pseudo_words(words).take(tokens), lengths, " ").to_pylist()
    columns = {
        "dialogues": [
            f"{text} {'?' if act == 2 else '.'} __eou__" for text, act in zip(texts, acts, strict=True)
        ],
        "dialogues_act": acts.astype(str),
        "dialogues_emotion": (topics % 7).astype(str),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, cells in columns.items():
        (folder / f"{name}_{split}.txt").write_bytes(tsv_bytes([join_rows(pa.array(cells), turns, " ")]))
