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

    The articles of the fitted state come first, so a model may learn something for each. They are blank until
    a split brings them. A split shares an earlier split's article when the id and all fields agree.
    """

    def __init__(self, fitted_ids: pa.Array, fields: Sequence[str]) -> None:
        self.ids = fitted_ids
        no_texts = Ragged(np.empty(0, np.uint8), np.zeros(len(self) + 1, np.int64))
        self.texts = {field: no_texts for field in fields if field in TEXT_FIELDS}
        self.labels = {field: np.zeros(len(self), np.uint8) for field in fields if field not in TEXT_FIELDS}
        self._is_blank = np.ones(len(self), bool)
        self._numbers: dict[str, np.ndarray | None] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def add(self, store: Store) -> np.ndarray | None:
        """The number of each of a split's articles. None if those are the split's own numbers."""
        news = store.group("news")
        key = digest_of(news.digests())
        if not self._numbers and news.string_array("id").equals(self.ids):
            self._take_as_it_is(news)
            self._numbers[key] = None
        elif key not in self._numbers:
            self._numbers[key] = self._merge(news)
        return self._numbers[key]

    def _take_as_it_is(self, news: Store) -> None:
        self.texts = {field: news.ragged(field) for field in self.texts}
        self.labels = {field: news.array(field) for field in self.labels}
        self._is_blank[:] = False

    def _merge(self, news: Store) -> np.ndarray:
        ids = news.string_array("id")
        numbers = pc.index_in(ids, self.ids).fill_null(-1).to_numpy().astype(np.int64)
        known = np.flatnonzero(numbers >= 0)
        self._fill_blanks(news, known, numbers[known])
        numbers[known[~self._agree(news, known, numbers[known])]] = -1
        new = np.flatnonzero(numbers < 0)
        numbers[new] = len(self) + np.arange(len(new))
        self._append(news, new)
        self.ids = pa.concat_arrays([self.ids, ids.take(new)])
        self._is_blank = np.append(self._is_blank, np.zeros(len(new), bool))
        return numbers

    def _fill_blanks(self, news: Store, rows: np.ndarray, numbers: np.ndarray) -> None:
        """Give each blank article among `numbers` the fields of the first of a split's `rows` for it."""
        is_blank = self._is_blank[numbers]
        if not is_blank.any():
            return
        blanks, firsts = np.unique(numbers[is_blank], return_index=True)
        order = np.arange(len(self))
        order[blanks] = len(self) + np.arange(len(blanks))
        self._append(news, rows[is_blank][firsts])
        self.texts = {field: texts.take(order) for field, texts in self.texts.items()}
        self.labels = {field: labels[order] for field, labels in self.labels.items()}
        self._is_blank[blanks] = False

    def _append(self, news: Store, rows: np.ndarray) -> None:
        self.texts = {
            field: _stacked(old, news.ragged(field).take(rows)) for field, old in self.texts.items()
        }
        self.labels = {field: np.append(old, news.array(field)[rows]) for field, old in self.labels.items()}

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
