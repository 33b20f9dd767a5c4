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
_NOVEMBER_DAYS = {"train": range(9, 15), "dev": range(15, 16), "test": range(16, 23)}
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
    users = impressions["train"] // 3 + 2
    site = _NewsSite(articles, users=users, extra_columns=extra_columns, seed=seed)
    for split, count in impressions.items():
        folder = root / split
        folder.mkdir(parents=True, exist_ok=True)
        used_articles = np.zeros(len(site.news), bool)
        with (folder / "behaviors.tsv").open("wb") as file:
            for first in range(0, count, _ROWS_AT_ONCE):
                rows = min(_ROWS_AT_ONCE, count - first)
                file.write(site.behaviors(split, first, rows, used_articles))
        news = site.news.filter(used_articles)
        (folder / "news.tsv").write_bytes(tsv_bytes(news.columns))


def _concatenate(*pieces: pa.Array | str) -> pa.Array:
    """Row by row. A plain string is the same in every row."""
    return pc.binary_join_element_wise(*pieces, "")


def _numbered(prefix: str, numbers: np.ndarray) -> pa.Array:
    return _concatenate(prefix, pa.array(numbers).cast(pa.string()))


def _clock_time(hour: int) -> str:
    """A time in that hour of the day, such as 1:26:46 PM."""
    minute = hour * 2
    second = 59 - hour
    half_of_day = "AM" if hour < 12 else "PM"
    return f"{hour % 12 or 12}:{minute:02}:{second} {half_of_day}"


class _NewsSite:
    """Article i has category i % 10, and so have word i and user i.

    So the article or word of rank r within a topic is number `r * 10 + topic`. All draws come from one
    generator, which means that their order decides the files.
    """

    def __init__(self, articles: int, users: int, extra_columns: bool, seed: int) -> None:
        self.random = np.random.RandomState(seed)  # NumPy keeps this generator's stream fixed
        self.users = users
        self.extra_columns = extra_columns
        articles_per_topic = max(articles // _TOPICS, 4)
        # In each topic, the old articles fill the histories and the fresh ones are the candidates.
        self.old_per_topic = articles_per_topic * 3 // 4
        self.fresh_per_topic = articles_per_topic - self.old_per_topic
        article_count = articles_per_topic * _TOPICS
        self.words = pseudo_words(article_count * 6 // 10 + _TOPICS)
        self.article_ids = _numbered("N", self.random.permutation(article_count) + 1)
        self.news = self._news_table(article_count)

    def behaviors(self, split: str, first: int, rows: int, used_articles: np.ndarray) -> bytes:
        """The lines of `rows` impressions from `first` on. Marks the articles that they name as used."""
        user_count = self.users if split == "train" else 2 * self.users
        users = self.random.randint(user_count, size=rows)
        favourites = users % _TOPICS

        history, history_lengths = self._histories(favourites)
        candidate_counts = self._lengths(rows, median=23, spread=1.0, limit=280) + 1
        clicked = self._clicks(candidate_counts)
        candidates = self._candidates(split, favourites.repeat(candidate_counts), clicked)
        used_articles[history] = True
        used_articles[candidates] = True

        candidate_cells = self.article_ids.take(candidates)
        if split != "test":
            labels = pc.if_else(pa.array(clicked), "1", "0")
            candidate_cells = pc.binary_join_element_wise(candidate_cells, labels, "-")
        columns = [
            _numbered("", first + 1 + np.arange(rows)),
            _numbered("U", users),
            self._times(split, rows),
            join_rows(self.article_ids.take(history), history_lengths, " "),
            join_rows(candidate_cells, candidate_counts, " "),
        ]
        if self.extra_columns:
            searches = self._text_history(favourites, mean_words=3, word_separator="#N#")
            browsed_pages = self._text_history(favourites, mean_words=7, word_separator=" ")
            unused = pa.repeat("0", rows)
            columns += [searches, unused, browsed_pages, unused, unused]
        return tsv_bytes(columns)

    def _news_table(self, count: int) -> pa.Table:
        numbers = np.arange(count)
        topics = numbers % _TOPICS
        categories = _CATEGORIES.take(topics)

        title_lengths = self.random.poisson(10, count) + 2
        titles = pc.utf8_capitalize(self._texts(topics, title_lengths))
        quoted_titles = _concatenate('"', titles, '", he says')
        is_quoted = pa.array(numbers % 23 == 0)
        has_abstract = numbers % 19 > 0
        abstract_lengths = self.random.poisson(36, count) * has_abstract

        columns = {
            "id": self.article_ids,
            "category": categories,
            "subcategory": _concatenate(categories, _numbered("", numbers % 7)),
            "title": pc.if_else(is_quoted, quoted_titles, titles),
            "abstract": self._texts(topics, abstract_lengths),
            "url": _concatenate("https://", categories, ".example/", self.article_ids),
            "title entities": pa.repeat("[]", count),
            "abstract entities": pa.repeat("[]", count),
        }
        if self.extra_columns:
            body_lengths = self.random.poisson(60, count)
            columns["body"] = self._texts(topics, body_lengths)
        return pa.table(columns)

    def _histories(self, favourites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The articles that each user has read, end to end, and [rows] how many those are."""
        rows = len(favourites)
        lengths = self._lengths(rows, median=19, spread=1.05, limit=450)
        has_history = self.random.rand(rows) > 0.02
        lengths *= has_history
        ranks = skewed(self.random, self.old_per_topic, lengths.sum(), flatness=30)
        topics = self._topics(favourites.repeat(lengths), loyalty=0.6)
        return ranks * _TOPICS + topics, lengths

    def _clicks(self, candidate_counts: np.ndarray) -> np.ndarray:
        """[candidates]. Each impression's first is not clicked, and at least one of its others is."""
        starts = np.cumsum(candidate_counts) - candidate_counts
        clicked = self.random.rand(candidate_counts.sum()) < 0.014
        clicked[starts] = False
        sure_clicks = starts + 1 + self.random.randint(candidate_counts - 1)
        clicked[sure_clicks] = True
        return clicked

    def _candidates(self, split: str, favourites: np.ndarray, clicked: np.ndarray) -> np.ndarray:
        """[candidates] articles, where a clicked one is mostly in its user's favourite topic."""
        count = len(clicked)
        fresh = self.fresh_per_topic
        if split == "train":
            fresh_ranks = skewed(self.random, max(fresh * 2 // 3, 1), count)
        else:  # later splits favour other articles, including those that training never saw
            fresh_ranks = (skewed(self.random, fresh, count) + fresh // 2) % fresh
        ranks = self.old_per_topic + fresh_ranks
        random_topics = self.random.randint(_TOPICS, size=count)
        liked_topics = self._topics(favourites, loyalty=0.7)
        return ranks * _TOPICS + np.where(clicked, liked_topics, random_topics)

    def _topics(self, favourites: np.ndarray, loyalty: float) -> np.ndarray:
        """Each of `favourites` with a chance of `loyalty`, and otherwise any topic."""
        random_topics = self.random.randint(_TOPICS, size=len(favourites))
        loyal = self.random.rand(len(favourites)) < loyalty
        return np.where(loyal, favourites, random_topics)

    def _texts(self, topics: np.ndarray, lengths: np.ndarray) -> pa.Array:
        """Text i has `lengths[i]` words, many of them from `topics[i]`."""
        word_topics = self._topics(topics.repeat(lengths), loyalty=0.4)
        ranks = skewed(self.random, len(self.words) // _TOPICS, len(word_topics))
        words = self.words.take(ranks * _TOPICS + word_topics)
        return join_rows(words, lengths, " ")

    def _lengths(self, rows: int, median: float, spread: float, limit: int) -> np.ndarray:
        """[rows] log-normal lengths, from 1 to `limit + 1`."""
        draws = self.random.lognormal(np.log(median), spread, rows)
        return np.minimum(draws, limit).astype(np.int64) + 1

    def _times(self, split: str, rows: int) -> pa.Array:
        clock_times = [_clock_time(hour) for hour in range(24)]
        times = pa.array([f"11/{day}/2019 {time}" for day in _NOVEMBER_DAYS[split] for time in clock_times])
        return times.take(self.random.randint(len(times), size=rows))

    def _text_history(self, favourites: np.ndarray, mean_words: int, word_separator: str) -> pa.Array:
        """For each user, a few short texts joined by #TAB#."""
        text_counts = self.random.poisson(3, len(favourites))
        text_lengths = self.random.poisson(mean_words, text_counts.sum()) + 1
        texts = self._texts(favourites.repeat(text_counts), text_lengths)
        texts = pc.replace_substring(texts, " ", word_separator)
        return join_rows(texts, text_counts, "#TAB#")
