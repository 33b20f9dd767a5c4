"""Fake Criteo logs in the real format: skewed values, gaps, and a label that three features predict."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.core.sampling.randomness import random_bits
from datamodules.core.sources.fake import skewed
from datamodules.core.threads import cores, map_ahead
from datamodules.criteo.schema import DENSE, ROW_WIDTH

_CARDINALITIES = [4, 30, 12, 300, 1000, 50, 9, 2000, 3, 500, 20, 5000, 100] * 2
_ROWS_AT_ONCE = 1 << 13
_PAIRS = {
    base: np.array([(f"{n:02x}" if base == 16 else f"{n:02}").encode() for n in range(base**2)]).view(
        np.uint16
    )
    for base in (10, 16)
}
_LAST = np.array([[place >= 8 - count for place in range(9)] for count in range(9)])


def write_corpus(folder: Path, rows: int, cardinalities: Sequence[int] | None = None, seed: int = 0) -> None:
    """Write `train.txt`, and an unlabelled `test.txt` of an eighth as many rows, up to 10,000."""
    folder.mkdir(parents=True, exist_ok=True)
    write_log(folder / "train.txt", rows, cardinalities, seed)
    write_log(folder / "test.txt", min(rows // 8, 10_000), cardinalities, seed + 1, labelled=False)


def write_log(
    path: Path, rows: int, cardinalities: Sequence[int] | None = None, seed: int = 0, labelled: bool = True
) -> None:
    def block(start: int) -> np.ndarray:
        random = np.random.RandomState([seed, start // _ROWS_AT_ONCE])
        return _text(random, min(_ROWS_AT_ONCE, rows - start), cardinalities or _CARDINALITIES, labelled)

    with path.open("wb") as file:
        for text in map_ahead(block, range(0, rows, _ROWS_AT_ONCE), cores(), cores()):
            file.write(text.data)


def _digits(numbers: np.ndarray, base: int) -> np.ndarray:
    """[..., 8] characters."""
    pairs = np.empty((*numbers.shape, 4), np.uint16)
    for place in (3, 2, 1, 0):
        rest = numbers // base**2
        pairs[..., place], numbers = _PAIRS[base].take(numbers - rest * base**2), rest
    return pairs.view(np.uint8)


def _text(
    random: np.random.RandomState, rows: int, cardinalities: Sequence[int], labelled: bool
) -> np.ndarray:
    counts = np.stack([skewed(random, 10 ** (1 + column % 6), rows, 0.3) for column in range(len(DENSE))], 1)
    ranks = np.stack([skewed(random, size, rows) for size in cardinalities], 1)
    odds = np.log1p(counts[:, 2]) * 0.3 + (ranks[:, 0] % 2) * 1.6 + (ranks[:, 1] % 3 == 0) * 1.4 - 3.3
    labels = random.rand(rows) < 1 / (1 + np.exp(-odds))

    # Each cell is eight characters and a separator, of which the last `lengths` and the separator are kept.
    numbers = np.column_stack([labels, counts]).astype(np.uint32)
    cells, lengths = np.full((rows, ROW_WIDTH, 9), ord("\t"), np.uint8), np.full((rows, ROW_WIDTH), 8)
    cells[:, :14, :8] = _digits(numbers, 10)
    cells[:, 14:, :8] = _digits(random_bits(0, ranks * 26 + np.arange(26)).astype(np.uint32), 16)
    cells[:, -1, 8] = ord("\n")
    lengths[:, :14] = np.log10(numbers + 0.5).astype(np.int64) + 1
    negative = random.rand(rows) < 0.1
    cells[negative, 2, 6:8] = np.column_stack([np.full(rows, ord("-")), ord("1") + ranks[:, 2] % 3])[negative]
    lengths[negative, 2] = 2
    lengths[:, 4::2][random.rand(rows, 18) < 0.3] = 0
    first = 0 if labelled else 1
    return cells[:, first:].reshape(-1)[_LAST.take(lengths[:, first:], axis=0).reshape(-1)]
