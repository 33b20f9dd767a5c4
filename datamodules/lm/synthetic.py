"""Fake text in which most words decide the next."""

from pathlib import Path

import numpy as np

from datamodules.core.sources.fake import join_rows, pseudo_words, skewed, tsv_bytes

_LINES_AT_ONCE = 50_000


def write_corpus(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (name, lines) in enumerate({"train": 3000, "valid": 200, "test": 200}.items()):
        write_text(folder / f"{name}.txt", lines, seed=seed)


def write_text(path: Path, lines: int, words: int = 200, seed: int = 0) -> None:
    random, vocabulary = np.random.RandomState(seed), pseudo_words(words)
    with path.open("wb") as file:
        for first in range(0, lines, _LINES_AT_ONCE):
            lengths = random.poisson(12, min(_LINES_AT_ONCE, lines - first))
            places = np.arange(lengths.sum())
            # Runs count up through the vocabulary from a random word.
            runs = np.maximum.accumulate(places * (random.rand(len(places)) < 0.3))
            tokens = (skewed(random, words, len(places))[runs] + places - runs) % words
            file.write(tsv_bytes([join_rows(vocabulary.take(tokens), lengths, " ")]))
