"""Fits and encodes MIND. A split's store has its impressions, and its own articles as `news.*`."""

from collections.abc import Iterator, Sequence

import numpy as np

from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.tokenizers import Pieces, Tokenizer
from datamodules.core.text.vocabulary import Vocabulary
from datamodules.mind.logs import Log
from datamodules.mind.news import LABEL_FIELDS


def fit(log: Log, histories: Sequence[str], min_count: int, writer: StoreWriter) -> None:
    """Only from the articles that the training impressions name."""
    parsed = log.parsed
    shown = parsed.impressions.array("articles")
    vocabularies = {"user": Vocabulary.of(parsed.users)}
    for field in _label_fields(log):
        vocabularies[field] = Vocabulary.of(parsed.articles[field].take(shown))
    for name, vocabulary in vocabularies.items():
        vocabulary.save(writer, name)
        writer.meta["sizes"][name] = vocabulary.size

    tokenizer = log.step.tokenizer
    tokens = tokenizer.fit(map(Pieces.counts, _training_texts(log, shown, histories)), min_count)
    tokens.save(writer)
    writer.meta["sizes"]["vocabulary"] = tokens.size
    writer.meta["added_tokens"] = tokenizer.added
    writer.append_strings("article_ids", parsed.articles["id"].combine_chunks())


def _label_fields(log: Log) -> list[str]:
    return [field for field in log.fields if field in LABEL_FIELDS]


def _training_texts(log: Log, shown: np.ndarray, histories: Sequence[str]) -> Iterator[Pieces]:
    is_shown = np.zeros(len(log.parsed.articles), bool)
    is_shown[shown] = True
    for blocks in log.parsed.texts.values():
        first = 0
        for pieces in blocks:
            yield pieces.take(np.flatnonzero(is_shown[first : first + len(pieces.rows)]))
            first += len(pieces.rows)
    for kind in histories:
        for pieces, _ in log.extra_history(kind):
            yield pieces


def encode(log: Log, histories: Sequence[str], fitted: Store, writer: StoreWriter) -> None:
    parsed = log.parsed
    users = Vocabulary.load(fitted, "user").encode(parsed.users)
    writer.append("user", users)
    writer.count(f"{log.name} impressions by users unseen in training", np.count_nonzero(users == 0))

    writer.append_strings("news.id", parsed.articles["id"].combine_chunks())
    for field in _label_fields(log):
        ids = Vocabulary.load(fitted, field).encode(parsed.articles[field])
        writer.append(f"news.{field}", ids)
        unknown = np.count_nonzero(ids[1:] == 0)
        writer.count(f"{log.name} articles whose {field} is empty or unseen in training", unknown)

    tokenizer = log.step.tokenizer
    vocabulary = Vocabulary.load(fitted)

    def write_tokens(name: str, field: str, pieces: Pieces) -> None:
        tokens = _encoded(tokenizer, pieces, vocabulary)
        writer.append_ragged(name, tokens)
        unknown = np.count_nonzero(tokens.values == vocabulary.unknown)
        writer.count(f"{log.name} {field} tokens outside the vocabulary", unknown)

    for field, blocks in parsed.texts.items():
        for pieces in blocks:
            write_tokens(f"news.{field}", field, pieces)
    for kind in histories:
        entries_before = 0
        for pieces, offsets in log.extra_history(kind):
            writer.append_offsets(f"{kind}_rows", offsets, entries_before)
            write_tokens(kind, kind, pieces)
            entries_before += len(pieces.rows)

    for name, array in parsed.impressions.arrays.items():
        writer.take_over(name, array)
    for what, count in parsed.impressions.meta["report"].items():
        writer.count(what, count)
    writer.meta["unlabelled"] = log.split != "train" and "labels" not in parsed.impressions


def _encoded(tokenizer: Tokenizer, pieces: Pieces, vocabulary: Vocabulary) -> Ragged:
    """An empty text gets no special tokens either."""
    tokens = tokenizer.encode(pieces, vocabulary)
    added = sum(tokenizer.added)
    if not added:
        return tokens
    empty_rows = np.flatnonzero(tokens.lengths == added)
    return tokens.without(Ragged.ranges(*tokens.spans(empty_rows)).values)
