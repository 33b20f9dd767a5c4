"""Fake text in which most words decide the next."""

from pathlib import Path

import numpy as np

from datamodules.core.sources.fake import join_rows, pseudo_words, skewed, tsv_bytes

_LINES_AT_ONCE = 50_000
_SPLIT_LINES = {"train": 3000, "valid": 200, "test": 200}


def write_corpus(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (split, lines) in enumerate(_SPLIT_LINES.items()):
        write_text(folder / f"{split}.txt", lines, seed=seed)


def write_text(path: Path, lines: int, words: int = 200, seed: int = 0) -> None:
    random = np.random.RandomState(seed)
    vocabulary = pseudo_words(words)
    with path.open("wb") as file:
        for first in range(0, lines, _LINES_AT_ONCE):
            line_lengths = random.poisson(12, min(_LINES_AT_ONCE, lines - first))
            tokens = _counting_runs(random, line_lengths.sum(), words)
            texts = join_rows(vocabulary.take(tokens), line_lengths, " ")
            file.write(tsv_bytes([texts]))


def _counting_runs(random: np.random.RandomState, count: int, words: int) -> np.ndarray:
    """[count] word ids, in short runs that count up through the vocabulary from a random word."""
    places = np.arange(count)
    begins_run = random.rand(count) < 0.3
    # The running maximum carries the place where a run begins along to its end.
    run_starts = np.maximum.accumulate(places * begins_run)
    first_words = skewed(random, words, count)[run_starts]
    return (first_words + places - run_starts) % words
