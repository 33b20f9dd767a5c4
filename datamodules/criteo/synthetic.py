"""Fake Criteo logs in the real format: skewed values, gaps, and a label that three features predict."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.core.sampling.randomness import random_bits
from datamodules.core.sources.fake import skewed
from datamodules.core.threads import cores, map_ahead
from datamodules.criteo.schema import CATEGORICAL, DENSE, ID_PLACES, ROW_WIDTH

_CARDINALITIES = [4, 30, 12, 300, 1000, 50, 9, 2000, 3, 500, 20, 5000, 100] * 2
_ROWS_AT_ONCE = 1 << 13
_DIGIT_PAIRS = {
    10: np.array([f"{number:02}".encode() for number in range(100)]).view(np.uint16),
    16: np.array([f"{number:02x}".encode() for number in range(256)]).view(np.uint16),
}
"""By base, the two characters of each two-digit number, as one uint16."""
_KEPT_BYTES = np.array([[place >= 8 - length for place in range(9)] for length in range(9)])
"""Row n masks a cell's last n characters and its separator."""
_NUMBER_PLACES = slice(0, 1 + len(DENSE))
"""The label and the dense values."""
_SIGNED_PLACE = 2
"""I2, which has small negative values in the real logs."""
_GAP_PLACES = slice(4, None, 2)
"""The columns that have missing values."""


def write_corpus(folder: Path, rows: int, cardinalities: Sequence[int] | None = None, seed: int = 0) -> None:
    """Write `train.txt`, and an unlabelled `test.txt` of an eighth as many rows, up to 10,000."""
    folder.mkdir(parents=True, exist_ok=True)
    write_log(folder / "train.txt", rows, cardinalities, seed)
    test_rows = min(rows // 8, 10_000)
    write_log(folder / "test.txt", test_rows, cardinalities, seed + 1, labelled=False)


def write_log(
    path: Path, rows: int, cardinalities: Sequence[int] | None = None, seed: int = 0, labelled: bool = True
) -> None:
    def make_block(start: int) -> np.ndarray:
        # Each block has a generator to itself, so the file is the same on any number of threads.
        random = np.random.RandomState([seed, start // _ROWS_AT_ONCE])
        block_rows = min(_ROWS_AT_ONCE, rows - start)
        return _log_lines(random, block_rows, cardinalities or _CARDINALITIES, labelled)

    block_starts = range(0, rows, _ROWS_AT_ONCE)
    with path.open("wb") as file:
        for text in map_ahead(make_block, block_starts, threads=cores(), ahead=cores()):
            file.write(text.data)


def _log_lines(
    random: np.random.RandomState, rows: int, cardinalities: Sequence[int], labelled: bool
) -> np.ndarray:
    """The bytes of `rows` lines, as a flat uint8 array."""
    labels, counts, categories = _draw_rows(random, rows, cardinalities)
    numbers = np.column_stack([labels, counts]).astype(np.uint32)
    # Hashing a category together with its column gives each column different strings.
    columns = np.arange(len(CATEGORICAL))
    hashes = random_bits(0, categories * len(CATEGORICAL) + columns).astype(np.uint32)

    # Each cell is eight characters and a separator, of which the last `lengths` and the separator are kept.
    cells = np.full((rows, ROW_WIDTH, 9), ord("\t"), np.uint8)
    cells[:, _NUMBER_PLACES, :8] = _eight_digits(numbers, base=10)
    cells[:, ID_PLACES, :8] = _eight_digits(hashes, base=16)
    cells[:, -1, 8] = ord("\n")
    lengths = np.full((rows, ROW_WIDTH), 8)
    lengths[:, _NUMBER_PLACES] = np.log10(numbers + 0.5).astype(np.int64) + 1  # the 0.5 gives 0 one digit

    negative = random.rand(rows) < 0.1
    cells[negative, _SIGNED_PLACE, 6] = ord("-")
    cells[negative, _SIGNED_PLACE, 7] = ord("1") + categories[negative, 2] % 3
    lengths[negative, _SIGNED_PLACE] = 2

    gap_lengths = lengths[:, _GAP_PLACES]  # a view
    missing = random.random_sample(gap_lengths.shape) < 0.3
    gap_lengths[missing] = 0

    if not labelled:
        cells = cells[:, 1:]
        lengths = lengths[:, 1:]
    kept = _KEPT_BYTES.take(lengths, axis=0)
    return cells.reshape(-1)[kept.reshape(-1)]


def _draw_rows(
    random: np.random.RandomState, rows: int, cardinalities: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels [rows], dense counts [rows, 13] and category numbers [rows, 26]."""
    count_limits = [10 ** (1 + column % 6) for column in range(len(DENSE))]
    counts = np.stack([skewed(random, limit, rows, flatness=0.3) for limit in count_limits], axis=1)
    categories = np.stack([skewed(random, size, rows) for size in cardinalities], axis=1)

    log_odds = np.log1p(counts[:, 2]) * 0.3
    log_odds += (categories[:, 0] % 2) * 1.6
    log_odds += (categories[:, 1] % 3 == 0) * 1.4
    log_odds -= 3.3
    click_chance = 1 / (1 + np.exp(-log_odds))
    labels = random.rand(rows) < click_chance
    return labels, counts, categories


def _eight_digits(numbers: np.ndarray, base: int) -> np.ndarray:
    """[..., 8] characters with leading zeros. They are looked up two at a time, from the right."""
    pairs = np.empty((*numbers.shape, 4), np.uint16)
    for place in (3, 2, 1, 0):
        higher_digits = numbers // base**2
        last_two_digits = numbers - higher_digits * base**2  # quicker than %
        pairs[..., place] = _DIGIT_PAIRS[base].take(last_two_digits)
        numbers = higher_digits
    return pairs.view(np.uint8)
