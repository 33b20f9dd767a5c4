"""One numbering of the articles of several splits, each of which stores only its own."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import Store, digest_of
from datamodules.mind.news import TEXT_FIELDS


class Catalogue:
    """Articles keep their numbers as splits are added. Article 0 is padding.

    A split shares an earlier split's article when the id and all fields agree.
    """

    def __init__(self, fields: Sequence[str]) -> None:
        self.ids = pa.array([], pa.string())
        self.texts = {
            field: Ragged(np.empty(0), np.zeros(1, int)) for field in fields if field in TEXT_FIELDS
        }
        self.labels = {field: np.empty(0) for field in fields if field not in TEXT_FIELDS}
        self._numbers: dict[str, np.ndarray | None] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def add(self, store: Store) -> np.ndarray | None:
        """The number of each of a split's articles. None if those are the split's own numbers."""
        news = store.group("news")
        key = digest_of(news.digests())
        if not len(self):
            self._start_with(news)
            self._numbers[key] = None
        elif key not in self._numbers:
            self._numbers[key] = self._merge(news)
        return self._numbers[key]

    def _start_with(self, news: Store) -> None:
        self.ids = news.string_array("id")
        self.texts = {field: news.ragged(field) for field in self.texts}
        self.labels = {field: news.array(field) for field in self.labels}

    def _merge(self, news: Store) -> np.ndarray:
        ids = news.string_array("id")
        numbers = pc.index_in(ids, self.ids).fill_null(-1).to_numpy().astype(np.int64)
        known = np.flatnonzero(numbers >= 0)
        numbers[known[~self._agree(news, known, numbers[known])]] = -1
        new = np.flatnonzero(numbers < 0)
        numbers[new] = len(self) + np.arange(len(new))

        self.ids = pa.concat_arrays([self.ids, ids.take(new)])
        self.texts = {field: _stacked(old, news.ragged(field).take(new)) for field, old in self.texts.items()}
        self.labels = {field: np.append(old, news.array(field)[new]) for field, old in self.labels.items()}
        return numbers

    def _agree(self, news: Store, rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """For each of a split's `rows`, whether its fields are those of our article in `numbers`."""
        agree = np.ones(len(rows), bool)
        for field, labels in self.labels.items():
            agree &= news.array(field)[rows] == labels[numbers]
        for field, texts in self.texts.items():
            theirs = news.ragged(field)
            agree &= theirs.spans(rows)[1] == texts.spans(numbers)[1]
            as_long = np.flatnonzero(agree)
            tokens = theirs.take(rows[as_long])
            differing = np.flatnonzero(tokens.values != texts.take(numbers[as_long]).values)
            agree[as_long[tokens.rows_of(differing)]] = False
        return agree


def _stacked(first: Ragged, second: Ragged) -> Ragged:
    values = np.concatenate([first.values, second.values])
    return Ragged(values, np.append(first.offsets, second.offsets[1:] + len(first.values)))
