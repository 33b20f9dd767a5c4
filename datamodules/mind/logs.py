"""One split's impressions and articles, read into arrays that depend on nothing that is learnt."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError
from datamodules.core.prepare.steps import Step
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.tokenizers import Pieces
from datamodules.mind.behaviors import (
    Choose,
    Impressions,
    map_behaviors,
    read_extra_history,
    read_impressions,
)
from datamodules.mind.news import TEXT_FIELDS, Articles, FolderNews, read_news
from datamodules.mind.texts import TextSplitter
from datamodules.mind.variants import NEWS_NAMES

SPLIT_NAMES = {"val": "dev"}
"""What MIND calls a split, where that differs."""


class Folder(NamedTuple):
    news: RawFile
    behaviors: list[RawFile]


def pair_files(files: Sequence[Any]) -> list[Folder]:
    """Each folder's behaviours go with its own `news.tsv`."""
    by_folder: dict[str, list[RawFile]] = {}
    for file in files:
        if not isinstance(file, RawFile):
            raise DataError("A split of MIND is a folder or a zip with news.tsv and behaviors.tsv.")
        by_folder.setdefault(file.folder, []).append(file)
    folders = []
    for place, own in by_folder.items():
        news = [file for file in own if re.fullmatch(NEWS_NAMES, file.plain_name)]
        behaviors = [file for file in own if file not in news]
        if not news or not behaviors:
            raise DataError(
                f"{place} has no {'behaviors' if news else 'news'}.tsv. Name a split's whole folder."
            )
        shards = [re.sub(r"^behaviou?rs|\.\w+$", "", file.plain_name) for file in behaviors]
        has_rows_twice = len(set(shards)) < len(shards) or ("" in shards and len(shards) > 1)
        if has_rows_twice or len(news) > 1:
            names = ", ".join(file.name for file in (behaviors if has_rows_twice else news)[:4])
            raise DataError(f"{place} seems to hold the same rows twice ({names}). Keep one copy.")
        folders.append(Folder(news[0], behaviors))
    return folders


class Parsed(NamedTuple):
    impressions: Store
    """`impression` and `history`. Training adds one `click` and `click_row` per example, each row's
    `negatives`, and the `articles` that it shows. The others add `candidates` and perhaps `labels`."""
    users: pa.ChunkedArray
    articles: pa.Table
    texts: dict[str, list[Pieces]]
    """By field, each block of the articles as the tokeniser splits it."""


@dataclass(frozen=True)
class Log:
    """A split's files, or the rows of them that `choose` picks. They are read when first needed."""

    split: str
    folders: list[Folder]
    fields: Sequence[str]
    step: Step
    choose: Choose | None = None

    @property
    def name(self) -> str:
        return SPLIT_NAMES.get(self.split, self.split)

    @property
    def behaviors(self) -> list[RawFile]:
        return [file for folder in self.folders for file in folder.behaviors]

    @cached_property
    def parsed(self) -> Parsed:
        articles = Articles(self.fields)
        news = [
            FolderNews(folder.news, read_news(folder.news, self.fields), articles) for folder in self.folders
        ]
        listed = articles.table
        splitters = {
            name: self.step.shared.setdefault(name, TextSplitter(self.step.tokenizer))
            for name in self.fields
            if name in TEXT_FIELDS
        }
        users: list[pa.Array] = []
        with ThreadPoolExecutor(1) as pool:  # the articles' texts are split while the logs are read
            splitting = {name: pool.submit(splitters[name].split, listed[name]) for name in splitters}
            write = partial(self._write_impressions, news=news, users=users)
            impressions = self.step.scratch.below(self.split).part(write, reuse=False)
        blank = articles.table.slice(len(listed))
        texts = {name: splitting[name].result() + splitters[name].split(blank[name]) for name in splitters}
        return Parsed(impressions, pa.chunked_array(users, pa.string()), articles.table, texts)

    def extra_history(self, kind: str) -> Iterator[tuple[Pieces, np.ndarray]]:
        """Blocks of browsed titles or queries, with the offset of each impression's first."""
        for texts, offsets in map_behaviors(
            partial(read_extra_history, kind=kind), self.behaviors, self.choose
        ):
            yield self.step.tokenizer.split(texts), offsets

    def _write_impressions(self, writer: StoreWriter, news: list[FolderNews], users: list[pa.Array]) -> None:
        labelled = None if self.split in ("test", "predict") else True
        ids = []
        for folder, folder_news in zip(self.folders, news, strict=True):
            hyphenated_ids = folder_news.ids.filter(pc.match_substring(folder_news.ids, "-"))
            read = partial(read_impressions, hyphenated_ids=hyphenated_ids)
            for block in map_behaviors(read, folder.behaviors, self.choose):
                if labelled is None:
                    labelled = bool(block.labels[0] >= 0)
                block.require_labels(labelled)
                self._write_block(writer, block, folder_news.resolve(block.news_ids), labelled)
                ids.append(block.ids)
                users.append(block.users)
            folder_news.require_match(folder.behaviors[0])
            missing = len(folder_news.missing)
            writer.count(f"articles missing from {self.name}'s news.tsv, kept without text", missing)
        _write_ids(writer, pa.chunked_array(ids, pa.string()))
        if self.split == "train":
            if not writer.rows("click"):
                raise DataError(f"{self.behaviors[0]} has no clicks to train on.")
            shown = np.concatenate([folder_news.numbers[folder_news.is_used] for folder_news in news])
            writer.append("articles", shown if len(news) == 1 else np.unique(shown))

    def _write_block(
        self, writer: StoreWriter, block: Impressions, numbers: np.ndarray, labelled: bool
    ) -> None:
        candidates = block.candidates.with_values(numbers[block.candidates.values])
        if self.split == "train":
            _write_clicks(writer, block, candidates)
        else:
            writer.append_ragged("candidates", candidates)
        if self.split != "train" and labelled:
            writer.append("labels", block.labels)
            clicks = np.add.reduceat(block.labels, candidates.offsets[:-1], dtype=np.int64)
            one_class = np.count_nonzero((clicks == 0) | (clicks == candidates.lengths))
            writer.count(
                f"{self.name} impressions with no click or only clicks, which have no AUC", one_class
            )
        writer.append_ragged("history", block.history.with_values(numbers[block.history.values]))


def _write_clicks(writer: StoreWriter, block: Impressions, candidates: Ragged) -> None:
    clicks = np.flatnonzero(block.labels)
    rows = candidates.rows_of(clicks)
    rows_before = max(writer.rows("history.offsets") - 1, 0)
    writer.append("click", candidates.values[clicks])
    writer.append("click_row", rows + rows_before)
    writer.append_ragged("negatives", candidates.without(clicks))
    unclicked = len(candidates) - np.count_nonzero(np.bincount(rows))
    writer.count("train impressions with no click, which give no example", unclicked)


def _write_ids(writer: StoreWriter, ids: pa.ChunkedArray) -> None:
    """Ids that are not whole numbers are kept as text, and batches get each impression's row instead."""
    if pc.all(pc.ascii_is_decimal(ids)).as_py() and pc.max(pc.binary_length(ids)).as_py() <= 18:
        writer.append("impression", ids.cast(pa.int64()).to_numpy())
    elif pc.all(pc.match_substring_regex(ids, r"^\d{1,18}(\.0*)?$")).as_py():
        writer.append("impression", pc.replace_substring_regex(ids, r"\.0*$", "").cast(pa.int64()).to_numpy())
    else:
        writer.append("impression", np.arange(len(ids)))
        writer.append_strings("impression_name", ids.combine_chunks())
