"""MIND's batches, and how they are gathered from the store."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.core.sampling.randomness import derive_key, random_below, sample_distinct
from datamodules.core.storage.ragged import Ragged, length_mask, windows
from datamodules.core.storage.store import Store
from datamodules.mind.catalogue import Catalogue


class News(NamedTuple):
    """A table of N articles. Fields that were not chosen are None."""

    id: Tensor
    """[N]. `dm.news_ids[id]` is the raw id. 0 is the padding article, which has no tokens."""
    title: Tensor | None = None
    """[N, title_length]"""
    title_mask: Tensor | None = None
    category: Tensor | None = None
    """[N]. 0 is empty or unseen in training."""
    abstract: Tensor | None = None
    abstract_mask: Tensor | None = None
    body: Tensor | None = None
    body_mask: Tensor | None = None
    subcategory: Tensor | None = None
    domain: Tensor | None = None

    def select(self, rows: Tensor) -> "News":
        return News._make(None if column is None else column[rows] for column in self)


class MindBatch(NamedTuple):
    """B clicks in training, and B impressions otherwise. Padding is on the right."""

    example_id: Tensor
    """[B]"""
    user: Tensor
    """[B]. 0 is a user unseen in training."""
    history: Tensor
    """[B, history_length], rows of `news`: the newest clicks, oldest first."""
    history_mask: Tensor
    candidates: Tensor
    """[B, C], rows of `news`. Training: the click, then the negatives. Otherwise: all, in file order."""
    candidate_mask: Tensor
    labels: Tensor | None
    """[B, C], float32, 1 on clicks. None for an unlabelled file."""
    news: News
    """Each article of the batch once. Row 0 is the padding article."""
    impression: Tensor
    """[B], the impression id in the file. If the ids are not numbers, the impression's row there."""
    browsing: Tensor | None = None
    """[B, extra_history_length, title_length], the tokens of the newest browsed titles."""
    browsing_mask: Tensor | None = None
    search: Tensor | None = None
    """Like `browsing`, for search queries."""
    search_mask: Tensor | None = None
    random_articles: Tensor | None = None
    """[B, random_articles], rows of `news`. In training only."""
    random_category: Tensor | None = None
    """[B, random_articles], their categories."""


def _long(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.int64, copy=False))


class Padding(NamedTuple):
    """How texts are brought to one width."""

    pad: int
    closing: int
    """How many special tokens at a text's end survive a cut."""


class Texts:
    """Stored tokens, cut to one width."""

    def __init__(self, tokens: Ragged, width: int, padding: Padding) -> None:
        self.tokens = tokens
        self.width = width
        self.padding = padding

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tokens and their mask, each [rows, width]."""
        return self.tokens.pad(rows, self.width, fill=self.padding.pad, closing=self.padding.closing)


class NewsGather:
    """`widths` has the text fields to give, and `labels` the others."""

    def __init__(
        self, catalogue: Catalogue, widths: Mapping[str, int], labels: Sequence[str], padding: Padding
    ) -> None:
        self.count = len(catalogue)
        self.texts = {field: Texts(catalogue.texts[field], width, padding) for field, width in widths.items()}
        self.labels = {field: catalogue.labels[field] for field in labels}

    def __call__(self, ids: np.ndarray, epoch: int = 0) -> News:
        columns = {field: _long(labels[ids]) for field, labels in self.labels.items()}
        for field, texts in self.texts.items():
            tokens, mask = texts(ids)
            columns[field] = _long(tokens)
            columns[f"{field}_mask"] = torch.from_numpy(mask)
        return News(_long(ids), **columns)

    def distinct(self, slots: Sequence[np.ndarray]) -> tuple[News, list[Tensor]]:
        """The articles in `slots`, each once, and `slots` as rows of that table."""
        is_present = np.zeros(self.count, bool)
        is_present[0] = True
        for ids in slots:
            is_present[ids] = True
        distinct = is_present.nonzero()[0]
        rows = np.empty(self.count, np.int64)
        rows[distinct] = np.arange(len(distinct))
        return self(distinct), [torch.from_numpy(rows.take(ids)) for ids in slots]


class ExtraHistory:
    """Each impression's newest browsed titles or queries."""

    def __init__(self, store: Store, kind: str, entries: int, width: int, padding: Padding) -> None:
        self.first_entries = store.array(f"{kind}_rows")
        self.entries = entries
        self.texts = Texts(store.ragged(kind), width, padding)

    def __call__(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The tokens and their mask, each [rows, entries, width]."""
        ends = self.first_entries[rows + 1]
        counts = np.minimum(ends - self.first_entries[rows], self.entries)
        is_present = length_mask(counts, self.entries)
        tokens = np.full((*is_present.shape, self.texts.width), self.texts.padding.pad, np.int64)
        mask = np.zeros(tokens.shape, bool)
        tokens[is_present], mask[is_present] = self.texts(Ragged.ranges(ends - counts, counts).values)
        return torch.from_numpy(tokens), torch.from_numpy(mask)


class BatchBuilder:
    """What training and evaluation batches share: the user's side of each impression, and the articles.

    `numbers` gives the catalogue's number for each of the split's own articles, if they differ.
    """

    def __init__(
        self,
        store: Store,
        history_length: int,
        extra_histories: Mapping[str, ExtraHistory],
        news: NewsGather,
        numbers: np.ndarray | None,
    ) -> None:
        self.impression = store.array("impression")
        self.user = store.array("user")
        self.history = store.ragged("history")
        self.history_length = history_length
        self.extra_histories = extra_histories
        self.news = news
        self.numbers = numbers

    def __call__(
        self,
        ids: np.ndarray,
        rows: np.ndarray,
        articles: Mapping[str, np.ndarray],
        candidate_mask: np.ndarray,
        labels: np.ndarray | None,
    ) -> MindBatch:
        """Example `ids[i]` is of impression `rows[i]`. `articles` has the candidates, and any others."""
        history, history_mask = self.history.pad(rows, self.history_length, keep="end")
        slots = {"history": history, **articles}
        news, places = self.news.distinct([self._in_catalogue(slot) for slot in slots.values()])
        fields = dict(zip(slots, places, strict=True))
        for kind, gather in self.extra_histories.items():
            fields[kind], fields[f"{kind}_mask"] = gather(rows)
        return MindBatch(
            example_id=torch.from_numpy(ids),
            user=_long(self.user[rows]),
            impression=_long(self.impression[rows]),
            history_mask=torch.from_numpy(history_mask),
            candidate_mask=torch.from_numpy(candidate_mask),
            labels=None if labels is None else torch.from_numpy(labels),
            news=news,
            **fields,
        )

    def _in_catalogue(self, articles: np.ndarray) -> np.ndarray:
        articles = articles.astype(np.int64, copy=False)
        return articles if self.numbers is None else self.numbers.take(articles)


class ClickGather:
    """Training batches. The draws depend on the seed, the epoch and the example, and not on the batch."""

    def __init__(
        self, store: Store, build: BatchBuilder, negatives: int, random_articles: int, seed: int
    ) -> None:
        self.build = build
        self.negatives = negatives
        self.random_articles = random_articles
        self.seed = seed
        self.clicks = store.array("click")
        self.rows = store.array("click_row")
        self.unclicked = store.ragged("negatives")
        if random_articles:
            self.category = store.array("news.category")
            shown = store.array("articles")
            self.pool = shown[self.category[shown] > 0]

    def __len__(self) -> int:
        return len(self.clicks)

    def __call__(self, ids: np.ndarray, epoch: int) -> MindBatch:
        rows = self.rows[ids]
        starts, totals = self.unclicked.spans(rows)
        mask = length_mask(np.minimum(totals, self.negatives) + 1, self.negatives + 1)
        candidates = np.zeros(mask.shape, np.int64)
        candidates[:, 0] = self.clicks[ids]
        if len(self.unclicked.values):
            picks = sample_distinct(derive_key("negatives", self.seed, epoch), ids, totals, self.negatives)
            candidates[:, 1:] = self.unclicked.values.take(starts[:, None] + picks, mode="clip")
            candidates *= mask
        labels = np.zeros(mask.shape, np.float32)
        labels[:, 0] = 1
        if not self.random_articles:
            return self.build(ids, rows, {"candidates": candidates}, mask, labels)

        draws = ids[:, None] * self.random_articles + np.arange(self.random_articles)
        drawn = self.pool[random_below(derive_key("articles", self.seed, epoch), draws, len(self.pool))]
        batch = self.build(ids, rows, {"candidates": candidates, "random_articles": drawn}, mask, labels)
        return batch._replace(random_category=_long(self.category[drawn]))


class ImpressionGather:
    """Evaluation batches, as wide as their longest impression."""

    def __init__(self, store: Store, build: BatchBuilder) -> None:
        self.build = build
        self.candidates = store.ragged("candidates")
        self.labels = store.array("labels") if "labels" in store else None

    def __len__(self) -> int:
        return len(self.candidates)

    def __call__(self, ids: np.ndarray, epoch: int) -> MindBatch:
        candidates, mask = self.candidates.pad(ids, None if len(ids) else 1)
        labels = None
        if self.labels is not None:
            labels = windows(self.labels, self.candidates.offsets[ids], mask.shape[1]) * mask
            labels = labels.astype(np.float32)
        return self.build(ids, ids, {"candidates": candidates}, mask, labels)
