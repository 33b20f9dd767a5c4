"""MIND's batches, and how they are gathered from the store."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.core.sampling.randomness import derive_key, random_below, sample_distinct
from datamodules.core.storage.ragged import Ragged, length_mask, windows
from datamodules.core.storage.store import Store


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
    """[B], the impression id in the file."""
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


class Texts:
    """Stored tokens, cut to one width with their closing special tokens kept."""

    def __init__(self, store: Store, name: str, width: int) -> None:
        self.tokens, self.width = store.ragged(name), width
        self.fill, self.closing = store.meta["tokenizer"]["pad"], store.meta["tokenizer"]["added"][1]

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.tokens.pad(rows, self.width, fill=self.fill, closing=self.closing)


class NewsGather:
    def __init__(self, store: Store, widths: Mapping[str, int], labels: Sequence[str]) -> None:
        self.count = len(store.ragged("news.id"))
        self.texts = {field: Texts(store, f"news.{field}", width) for field, width in widths.items()}
        self.labels = {field: store.array(f"news.{field}") for field in labels}

    def __call__(self, ids: np.ndarray, epoch: int = 0) -> News:
        columns = {field: _long(labels[ids]) for field, labels in self.labels.items()}
        for field, texts in self.texts.items():
            tokens, mask = texts(ids)
            columns[field], columns[f"{field}_mask"] = _long(tokens), torch.from_numpy(mask)
        return News(_long(ids), **columns)

    def distinct(self, slots: Sequence[np.ndarray]) -> tuple[News, list[Tensor]]:
        """The articles in `slots`, each once, and `slots` as rows of that table."""
        slots = [ids.astype(np.int64) for ids in slots]
        present = np.zeros(self.count, bool)
        present[0] = True
        for ids in slots:
            present[ids] = True
        distinct = present.nonzero()[0]
        rows = np.empty(self.count, np.int64)
        rows[distinct] = np.arange(len(distinct))
        return self(distinct), [torch.from_numpy(rows.take(ids)) for ids in slots]


class ExtraHistory:
    """Each impression's newest browsed titles or queries."""

    def __init__(self, store: Store, name: str, entries: int, width: int) -> None:
        self.firsts, self.entries = store.array(f"{name}_rows"), entries
        self.texts = Texts(store, name, width)

    def __call__(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        ends = self.firsts[rows + 1]
        counts = np.minimum(ends - self.firsts[rows], self.entries)
        present = length_mask(counts, self.entries)
        tokens = np.full((*present.shape, self.texts.width), self.texts.fill, np.int64)
        mask = np.zeros(tokens.shape, bool)
        tokens[present], mask[present] = self.texts(Ragged.ranges(ends - counts, counts).values)
        return torch.from_numpy(tokens), torch.from_numpy(mask)


class Users:
    """What training and evaluation batches share: the user's side of each impression."""

    def __init__(
        self, store: Store, split: str, history_length: int, extra: Mapping[str, ExtraHistory]
    ) -> None:
        self.impression, self.user = store.array(f"{split}.impression"), store.array(f"{split}.user")
        self.history, self.history_length = store.ragged(f"{split}.history"), history_length
        self.extra = extra

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, dict[str, Tensor]]:
        """The histories as article ids, and the finished fields."""
        history, mask = self.history.pad(rows, self.history_length, keep="end")
        fields = {
            "user": _long(self.user[rows]),
            "impression": _long(self.impression[rows]),
            "history_mask": torch.from_numpy(mask),
        }
        for kind, gather in self.extra.items():
            fields[kind], fields[f"{kind}_mask"] = gather(rows)
        return history, fields


class ClickGather:
    """Training batches. The draws depend on the seed, the epoch and the example, and not on the batch."""

    def __init__(
        self, store: Store, users: Users, news: NewsGather, negatives: int, random_articles: int, seed: int
    ) -> None:
        self.users, self.news, self.seed = users, news, seed
        self.negatives, self.random_articles = negatives, random_articles
        self.clicks, self.rows = store.array("train.click"), store.array("train.click_row")
        self.unclicked = store.ragged("train.negatives")
        if random_articles:
            self.category, articles = store.array("news.category"), store.array("train.articles")
            self.pool = articles[self.category[articles] > 0]

    def __len__(self) -> int:
        return len(self.clicks)

    def __call__(self, ids: np.ndarray, epoch: int) -> MindBatch:
        rows = self.rows[ids]
        history, fields = self.users(rows)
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

        slots = {"history": history, "candidates": candidates}
        if self.random_articles:
            draws = ids[:, None] * self.random_articles + np.arange(self.random_articles)
            drawn = self.pool[random_below(derive_key("articles", self.seed, epoch), draws, len(self.pool))]
            slots["random_articles"], fields["random_category"] = drawn, _long(self.category[drawn])
        return _batch(ids, self.news, slots, mask, labels, fields)


class ImpressionGather:
    """Evaluation batches, as wide as their longest impression."""

    def __init__(self, store: Store, split: str, users: Users, news: NewsGather) -> None:
        self.users, self.news = users, news
        self.candidates = store.ragged(f"{split}.candidates")
        self.labels = store.array(f"{split}.labels") if f"{split}.labels" in store else None

    def __len__(self) -> int:
        return len(self.candidates)

    def __call__(self, ids: np.ndarray, epoch: int) -> MindBatch:
        history, fields = self.users(ids)
        candidates, mask = self.candidates.pad(ids, None if len(ids) else 1)
        labels = None
        if self.labels is not None:
            labels = (windows(self.labels, self.candidates.offsets[ids], mask.shape[1]) * mask).astype(
                np.float32
            )
        return _batch(ids, self.news, {"history": history, "candidates": candidates}, mask, labels, fields)


def _batch(
    ids: np.ndarray,
    news: NewsGather,
    slots: Mapping[str, np.ndarray],
    mask: np.ndarray,
    labels: np.ndarray | None,
    fields: dict[str, Tensor],
) -> MindBatch:
    table, rows = news.distinct(list(slots.values()))
    fields.update(zip(slots, rows, strict=True))
    return MindBatch(
        example_id=torch.from_numpy(ids),
        candidate_mask=torch.from_numpy(mask),
        labels=None if labels is None else torch.from_numpy(labels),
        news=table,
        **fields,
    )
