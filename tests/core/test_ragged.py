import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datamodules.core.storage.ragged import Ragged

tables = st.lists(st.lists(st.integers(1, 200), max_size=9), min_size=1, max_size=8)


def ragged(rows):
    values = np.array([value for row in rows for value in row], np.uint8)
    return Ragged.from_lengths(values, np.array([len(row) for row in rows]))


@given(
    tables, st.lists(st.integers(0, 99), max_size=6), st.integers(1, 11), st.sampled_from([0, 255]), st.data()
)
def test_pad_and_take_equal_plain_lists(rows, picks, width, fill, data):
    chosen = np.array(picks, np.int64) % len(rows)
    keep, closing = data.draw(st.sampled_from([("start", 0), ("end", 0), ("start", 1)]))
    cut = [
        row
        if len(row) <= width
        else row[-width:]
        if keep == "end"
        else row[: width - closing] + row[len(row) - closing :]
        for row in (rows[number] for number in chosen)
    ]
    padded, mask = ragged(rows).pad(chosen, width, keep=keep, fill=fill, closing=closing)
    assert padded.tolist() == [row + [fill] * (width - len(row)) for row in cut]
    assert mask.tolist() == [[place < len(row) for place in range(width)] for row in cut]
    taken = ragged(rows).take(chosen)
    assert [taken[row].tolist() for row in range(len(taken))] == [rows[number] for number in chosen]


@given(tables)
def test_without_removes_values_and_keeps_rows(rows):
    full = ragged(rows)
    odd = full.without(np.flatnonzero(full.values % 2 == 0))
    assert [odd[row].tolist() for row in range(len(odd))] == [[v for v in row if v % 2] for row in rows]
