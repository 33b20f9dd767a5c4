"""Turns MIND's files into a store, a block of rows at a time.

For each split the store has `impression`, `user` and `history`. Training adds one `click` and `click_row`
per example, and each row's `negatives`. The others add `candidates` and, if they have them, `labels`.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pyarrow as pa

from datamodules.core.errors import DataError
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import StoreWriter
from datamodules.core.text.tokenizers import Pieces, Tokenizer, make_tokenizer
from datamodules.core.text.vocabulary import Vocabulary
from datamodules.core.threads import cores, map_ahead
from datamodules.mind.behaviors import Impressions, Log, read_extra_history, read_impressions
from datamodules.mind.days import hold_out_last_day
from datamodules.mind.news import LABEL_FIELDS, TEXT_FIELDS, Articles, SplitNews, read_news
from datamodules.mind.sources import SplitFiles

_TEXTS_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class StoreOptions:
    """The options that shape the store."""

    fields: list[str]
    histories: list[str]
    tokenizer: str
    min_count: int
    hold_out_last_day: bool


def prepare(writer: StoreWriter, files: Mapping[str, SplitFiles], options: StoreOptions) -> None:
    tokenizer = make_tokenizer(options.tokenizer, options.min_count)
    articles = Articles(options.fields)
    tables = map_ahead(
        partial(read_news, fields=options.fields), [f.news for f in files.values()], cores(), 3
    )
    news = {name: SplitNews(files[name], table, articles) for name, table in zip(files, tables, strict=True)}
    logs = {name: Log(found.behaviors) for name, found in files.items()}
    if options.hold_out_last_day:
        logs["train"], logs["last_day"] = hold_out_last_day(logs["train"])

    listed, text_fields = articles.table, [field for field in options.fields if field in TEXT_FIELDS]
    with ThreadPoolExecutor(1) as pool:  # the articles' texts are split while the logs are read
        splitting = {field: pool.submit(_split_texts, tokenizer, listed[field]) for field in text_fields}
        users = {"train": _write_impressions(writer, "train", logs["train"], news["train"])}
        trained = news["train"].numbers[news["train"].used]
        writer.append("train.articles", trained)
        for split in list(logs)[1:]:
            users[split] = _write_impressions(writer, split, logs[split], news.get(split, news["train"]))
    if not writer.rows("train.click"):
        raise DataError(f"{files['train'].behaviors[0]} has no clicks to train on.")
    for name, found in news.items():
        writer.count(f"articles missing from {name}'s news.tsv, kept without text", len(found.missing))

    writer.append_strings("news.id", articles.table["id"].combine_chunks())
    sizes = {"user": _write_users(writer, users)}
    for field in (field for field in options.fields if field in LABEL_FIELDS):
        sizes[field] = _write_labels(writer, field, articles.table[field], trained)

    texts = {field: future.result() for field, future in splitting.items()}
    with_text = trained[trained < len(listed)]
    tokenizer.fit(_training_texts(tokenizer, texts, with_text, logs["train"], options.histories))
    writer.append_strings("vocabulary.tokens", tokenizer.symbols)
    for field, blocks in texts.items():
        for pieces in blocks + _split_texts(tokenizer, articles.table[field][len(listed) :]):
            _write_tokens(writer, f"news.{field}", tokenizer, pieces)
    for kind, split in product(options.histories, logs):
        _write_extra_history(writer, split, kind, tokenizer, logs[split])
    writer.meta["sizes"] = sizes | {"vocabulary": len(tokenizer.symbols)}
    writer.meta["tokenizer"] = {"pad": tokenizer.pad, "added": tokenizer.added}


def _write_impressions(writer: StoreWriter, split: str, log: Log, news: SplitNews) -> pa.ChunkedArray:
    """Write all but the users, and return those."""
    users, labelled = [], None if split == "test" else True
    for block in log.map(read_impressions):
        labelled = bool(block.labels[0] >= 0) if labelled is None else labelled
        block.require_labels(labelled)
        numbers = news.resolve(block.news_ids)
        candidates = block.candidates.with_values(numbers[block.candidates.values])
        if split == "train":
            _write_clicks(writer, block, candidates)
        else:
            writer.append_ragged(f"{split}.candidates", candidates)
            if labelled:
                writer.append(f"{split}.labels", block.labels)
                clicks = np.add.reduceat(block.labels, candidates.offsets[:-1], dtype=np.int64)
                one_class = np.count_nonzero((clicks == 0) | (clicks == candidates.lengths))
                writer.count(
                    f"{split} impressions with no click or only clicks, which have no AUC", one_class
                )
        writer.append(f"{split}.impression", block.ids)
        writer.append_ragged(f"{split}.history", block.history.with_values(numbers[block.history.values]))
        users.append(block.users)
    news.require_match()
    return pa.chunked_array(users, pa.string())


def _write_clicks(writer: StoreWriter, block: Impressions, candidates: Ragged) -> None:
    clicks = np.flatnonzero(block.labels)
    rows = candidates.rows_of(clicks)
    writer.append("train.click", candidates.values[clicks])
    writer.append("train.click_row", rows + writer.rows("train.impression"))
    writer.append_ragged("train.negatives", candidates.without(clicks))
    unclicked = len(candidates) - np.count_nonzero(np.bincount(rows))
    writer.count("train impressions with no click, which give no example", unclicked)


def _write_users(writer: StoreWriter, users: Mapping[str, pa.ChunkedArray]) -> int:
    vocabulary = Vocabulary.of(users["train"])
    writer.append_strings("vocabulary.user", vocabulary.symbols)
    for split, names in users.items():
        writer.append(f"{split}.user", ids := vocabulary.encode(names))
        writer.count(f"{split} impressions by users unseen in training", np.count_nonzero(ids == 0))
    return len(vocabulary)


def _write_labels(writer: StoreWriter, field: str, cells: pa.ChunkedArray, trained: np.ndarray) -> int:
    vocabulary = Vocabulary.of(cells.take(trained))
    writer.append_strings(f"vocabulary.{field}", vocabulary.symbols)
    writer.append(f"news.{field}", ids := vocabulary.encode(cells))
    writer.count(f"articles whose {field} is empty or unseen in training", np.count_nonzero(ids[1:] == 0))
    return len(vocabulary)


def _split_texts(tokenizer: Tokenizer, texts: pa.ChunkedArray) -> list[Pieces]:
    starts = range(0, len(texts), _TEXTS_AT_ONCE)
    return [tokenizer.split(texts[start : start + _TEXTS_AT_ONCE].combine_chunks()) for start in starts]


def _extra_texts(tokenizer: Tokenizer, log: Log, kind: str) -> Iterator[tuple[Pieces, np.ndarray]]:
    for texts, offsets in log.map(partial(read_extra_history, kind=kind)):
        yield tokenizer.split(texts), offsets


def _training_texts(
    tokenizer: Tokenizer, texts: Mapping[str, list[Pieces]], trained: np.ndarray, log: Log, kinds: list[str]
) -> Iterator[Pieces]:
    for blocks in texts.values():
        for number, pieces in enumerate(blocks):
            yield pieces.take(trained[trained // _TEXTS_AT_ONCE == number] % _TEXTS_AT_ONCE)
    for kind in kinds:
        yield from (pieces for pieces, _ in _extra_texts(tokenizer, log, kind))


def _write_tokens(writer: StoreWriter, name: str, tokenizer: Tokenizer, pieces: Pieces) -> None:
    tokens = tokenizer.encode(pieces)
    if added := sum(tokenizer.added):  # an empty text gets no special tokens either
        tokens = tokens.without(Ragged.ranges(*tokens.spans(np.flatnonzero(tokens.lengths == added))).values)
    writer.append_ragged(name, tokens)
    unknown = np.count_nonzero(tokens.values == tokenizer.unknown)
    writer.count(f"{name.partition('.')[2]} tokens outside the vocabulary", unknown)


def _write_extra_history(writer: StoreWriter, split: str, kind: str, tokenizer: Tokenizer, log: Log) -> None:
    written = 0
    for pieces, offsets in _extra_texts(tokenizer, log, kind):
        writer.append_offsets(f"{split}.{kind}_rows", offsets, written)
        _write_tokens(writer, f"{split}.{kind}", tokenizer, pieces)
        written += len(pieces.rows)
