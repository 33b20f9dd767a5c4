"""Fake tables of four classes, each of which favours its own words."""

import csv
from pathlib import Path

import numpy as np

from datamodules.core.sources.fake import join_rows, pseudo_words, skewed

_CLASSES = ("north", "east", "south", "west")


def write_corpus(folder: Path) -> None:
    write_table(folder / "train.csv", 2000)
    write_table(folder / "test.csv", 200, seed=1)


def write_table(path: Path, rows: int, words: int = 400, seed: int = 0) -> None:
    """Word i belongs to class i % 4."""
    random = np.random.RandomState(seed)
    labels = random.randint(4, size=rows)
    lengths = random.lognormal(2.2, 0.6, rows).astype(np.int64) + 1
    is_on_topic = random.rand(lengths.sum()) < 0.5
    topics = np.where(is_on_topic, labels.repeat(lengths), random.randint(4, size=lengths.sum()))
    tokens = skewed(random, words // 4, len(topics)) * 4 + topics
    texts = join_rows(pseudo_words(words).take(tokens), lengths, " ")
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "score"])
        for text, label in zip(texts.to_pylist(), labels, strict=True):
            writer.writerow([text.replace(" ba ", ', "ba" '), _CLASSES[label], label + 0.5])
