"""Fake MIND files in the real format, with lengths and popularity like the real ones.

Each user has a favourite category, and mostly clicks on it. Titles use their category's words.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.sources.fake import join_rows, pseudo_words, skewed, tsv_bytes

_CATEGORIES = pa.array(
    ["news", "sports", "finance", "travel", "health", "weather", "autos", "music", "movies", "video"]
)
_TOPICS = len(_CATEGORIES)
_DAYS = {"train": (9, 15), "dev": (15, 16), "test": (16, 23)}
_ROWS_AT_ONCE = 50_000


def write_corpus(
    root: Path,
    impressions: Mapping[str, int] | None = None,
    articles: int = 1500,
    extra_columns: bool = False,
    seed: int = 0,
) -> None:
    """Write a folder for each split in `impressions`. `test` has no labels.

    `extra_columns` adds bodies, and browsing and search histories.
    """
    impressions = impressions or {"train": 2000, "dev": 400, "test": 200}
    world = _World(articles, users=impressions["train"] // 3 + 2, extra_columns=extra_columns, seed=seed)
    for split, count in impressions.items():
        folder = root / split
        folder.mkdir(parents=True, exist_ok=True)
        used = np.zeros(len(world.news), bool)
        with (folder / "behaviors.tsv").open("wb") as file:
            for first in range(0, count, _ROWS_AT_ONCE):
                file.write(world.behaviors(split, first, min(_ROWS_AT_ONCE, count - first), used))
        (folder / "news.tsv").write_bytes(tsv_bytes(world.news.filter(used).columns))


def _numbered(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


class _World:
    """Article i has category i % 10, and so have word i and user i."""

    def __init__(self, articles: int, users: int, extra_columns: bool, seed: int) -> None:
        self.random = np.random.RandomState(seed)  # NumPy keeps this generator's stream fixed
        self.users, self.extra_columns = users, extra_columns
        self.per_topic = max(articles // _TOPICS, 4)
        self.words = pseudo_words(self.per_topic * _TOPICS * 6 // 10 + _TOPICS)
        numbers = np.arange(self.per_topic * _TOPICS)
        topics, category = numbers % _TOPICS, _CATEGORIES.take(numbers % _TOPICS)
        self.ids = _numbered("N", self.random.permutation(len(numbers)) + 1)
        title = pc.utf8_capitalize(self.text(topics, self.random.poisson(10, len(numbers)) + 2))
        quoted = pc.binary_join_element_wise('"', title, '", he says', "")
        columns = {
            "id": self.ids,
            "category": category,
            "subcategory": pc.binary_join_element_wise(category, _numbered("", numbers % 7), ""),
            "title": pc.if_else(pa.array(numbers % 23 == 0), quoted, title),
            "abstract": self.text(topics, self.random.poisson(36, len(numbers)) * (numbers % 19 > 0)),
            "url": pc.binary_join_element_wise("https://", category, ".example/", self.ids, ""),
            "title entities": pa.repeat("[]", len(numbers)),
            "abstract entities": pa.repeat("[]", len(numbers)),
        }
        if extra_columns:
            columns["body"] = self.text(topics, self.random.poisson(60, len(numbers)))
        self.news = pa.table(columns)

    def topics(self, favourites: np.ndarray, loyalty: float) -> np.ndarray:
        others = self.random.randint(_TOPICS, size=len(favourites))
        return np.where(self.random.rand(len(favourites)) < loyalty, favourites, others)

    def text(self, topics: np.ndarray, lengths: np.ndarray) -> pa.Array:
        topics = self.topics(topics.repeat(lengths), loyalty=0.4)
        ranks = skewed(self.random, len(self.words) // _TOPICS, len(topics))
        return join_rows(self.words.take(ranks * _TOPICS + topics), lengths, " ")

    def lengths(self, rows: int, median: float, spread: float, most: int) -> np.ndarray:
        return np.minimum(self.random.lognormal(np.log(median), spread, rows), most).astype(np.int64) + 1

    def behaviors(self, split: str, first: int, rows: int, used: np.ndarray) -> bytes:
        random = self.random
        users = random.randint(self.users if split == "train" else 2 * self.users, size=rows)
        favourites = users % _TOPICS

        read = self.lengths(rows, 19, 1.05, 450) * (random.rand(rows) > 0.02)
        old = self.per_topic * 3 // 4
        ranks = skewed(random, old, read.sum(), flatness=30)
        history = ranks * _TOPICS + self.topics(favourites.repeat(read), loyalty=0.6)

        shown = self.lengths(rows, 23, 1.0, 280) + 1
        starts = np.cumsum(shown) - shown
        labels = random.rand(shown.sum()) < 0.014
        labels[starts] = False
        labels[starts + 1 + random.randint(shown - 1)] = True
        # Later splits show articles that training never saw.
        fresh = self.per_topic - old
        ranks = old + skewed(random, fresh if split != "train" else max(fresh * 2 // 3, 1), len(labels))
        ranks = ranks if split == "train" else old + (ranks - old + fresh // 2) % fresh
        chance = random.randint(_TOPICS, size=len(labels))
        candidates = ranks * _TOPICS + np.where(labels, self.topics(favourites.repeat(shown), 0.7), chance)
        used[history] = used[candidates] = True

        names = self.ids.take(candidates)
        if split != "test":
            names = pc.binary_join_element_wise(names, pc.if_else(pa.array(labels), "1", "0"), "-")
        columns = [
            _numbered("", first + 1 + np.arange(rows)),
            _numbered("U", users),
            self.times(split, rows),
            join_rows(self.ids.take(history), read, " "),
            join_rows(names, shown, " "),
        ]
        if self.extra_columns:
            unused = pa.repeat("0", rows)
            columns += [
                self.entries(favourites, 3, "#N#"),
                unused,
                self.entries(favourites, 7, " "),
                unused,
                unused,
            ]
        return tsv_bytes(columns)

    def times(self, split: str, rows: int) -> pa.Array:
        clock = [f"{h % 12 or 12}:{h * 2:02}:{59 - h} {'AP'[h // 12]}M" for h in range(24)]
        times = pa.array([f"11/{day}/2019 {time}" for day in range(*_DAYS[split]) for time in clock])
        return times.take(self.random.randint(len(times), size=rows))

    def entries(self, favourites: np.ndarray, words: int, space: str) -> pa.Array:
        counts = self.random.poisson(3, len(favourites))
        texts = self.text(favourites.repeat(counts), self.random.poisson(words, counts.sum()) + 1)
        return join_rows(pc.replace_substring(texts, " ", space), counts, "#TAB#")
