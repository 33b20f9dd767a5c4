"""Fake dialogues in DailyDialog's format. Each keeps to a topic, so a context says much about its reply."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from datamodules.core.sources.fake import join_rows, pseudo_words, skewed, tsv_bytes

_TOPICS = 8
_EMOTIONS = 7
_QUESTION_ACT = 2


def write_corpus(folder: Path, dialogues: int = 600, words: int = 200) -> None:
    split_sizes = {"train": dialogues, "validation": dialogues // 10, "test": dialogues // 10}
    for seed, (split, size) in enumerate(split_sizes.items()):
        write_split(folder, split, size, words, seed)


def write_split(root: Path, split: str, dialogues: int, words: int, seed: int) -> None:
    """Write the split's texts, acts and emotions: three files with a line for each dialogue."""
    random = np.random.RandomState(seed)
    turn_counts = 1 + random.geometric(0.2, dialogues)
    turn_topics = random.randint(_TOPICS, size=dialogues).repeat(turn_counts)
    turn_lengths = random.lognormal(1.9, 0.6, len(turn_topics)).astype(np.int64) + 1
    # Word i belongs to topic i % _TOPICS.
    ranks = skewed(random, words // _TOPICS, turn_lengths.sum())
    tokens = ranks * _TOPICS + turn_topics.repeat(turn_lengths)
    acts = random.randint(1, 5, len(turn_topics))
    emotions = turn_topics % _EMOTIONS

    texts = join_rows(pseudo_words(words).take(tokens), turn_lengths, " ").to_pylist()
    utterances = []
    for text, act in zip(texts, acts, strict=True):
        punctuation = "?" if act == _QUESTION_ACT else "."
        utterances.append(f"{text} {punctuation} __eou__")

    cells_by_file = {
        "dialogues": utterances,
        "dialogues_act": acts.astype(str),
        "dialogues_emotion": emotions.astype(str),
    }
    folder = root / split
    folder.mkdir(parents=True, exist_ok=True)
    for name, cells in cells_by_file.items():
        lines = join_rows(pa.array(cells), turn_counts, " ")
        (folder / f"{name}_{split}.txt").write_bytes(tsv_bytes([lines]))
