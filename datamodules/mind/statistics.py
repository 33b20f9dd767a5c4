"""What `describe` says of MIND."""

from collections.abc import Mapping

import numpy as np

from datamodules.core.describe.statistics import Statistics, count_ids
from datamodules.core.prepare.holdouts import combined
from datamodules.core.prepare.overlap import seen_in
from datamodules.core.storage.store import Store
from datamodules.core.text.vocabulary import Vocabulary
from datamodules.mind.batches import MindBatch
from datamodules.mind.catalogue import Catalogue
from datamodules.mind.logs import SPLIT_NAMES


def count_shared_impressions(training: Store, held_out: Store) -> int:
    """Those with the id, the user and the numbers of clicks before and of candidates of a training one."""

    def digests(store: Store, shown: np.ndarray) -> np.ndarray:
        return combined(
            [store.array("impression"), store.array("user"), store.ragged("history").lengths, shown]
        )

    unclicked = training.ragged("negatives").lengths
    shown_in_training = unclicked + np.bincount(training.array("click_row"), minlength=len(unclicked))
    held_out_digests = digests(held_out, held_out.ragged("candidates").lengths)
    return int(seen_in([digests(training, shown_in_training)], held_out_digests).sum())


def mind_statistics(
    fitted: Store,
    stores: Mapping[str, Store],
    catalogue: Catalogue,
    history_length: int,
    widths: Mapping[str, int],
    batch: MindBatch,
) -> Statistics:
    """`widths` has the length that each text field is cut to."""
    statistics = Statistics()
    articles = _add_impressions(statistics, stores, catalogue, history_length)
    categories = catalogue.labels["category"][articles["train"]]
    statistics.add_labels("train categories", fitted.strings("vocabulary.category"), categories)

    vocabulary = Vocabulary.load(fitted)
    for field, width in widths.items():
        tokens = catalogue.texts[field]
        statistics.lengths[f"tokens in a training {field}"] = np.bincount(tokens.lengths[articles["train"]])
        for split, shown in articles.items():
            ids = tokens.take(shown).values
            statistics.add_tokens(split, ids, vocabulary.size, vocabulary.unknown, f"{field} tokens")
            statistics.add_share_where(f"{field} texts cut", split, tokens.lengths[shown] > width)

    def spell(row: int) -> str:
        words = [catalogue.ids[int(batch.news.id[row])].as_py()]
        for field in list(widths)[:1]:
            ids = getattr(batch.news, field)[row][getattr(batch.news, f"{field}_mask")[row]]
            words += vocabulary.symbols.take(ids.numpy()).to_pylist()
        return " ".join(words)

    clicked, *unclicked = batch.candidates[0][batch.candidate_mask[0]].tolist()
    statistics.decoded = {
        "user": fitted.string_array("vocabulary.user")[int(batch.user[0])].as_py(),
        "history": " | ".join(map(spell, batch.history[0][batch.history_mask[0]].tolist())),
        "clicked": spell(clicked),
        "not clicked": " | ".join(map(spell, unclicked)),
    }
    return statistics


def _add_impressions(
    statistics: Statistics, stores: Mapping[str, Store], catalogue: Catalogue, history_length: int
) -> dict[str, np.ndarray]:
    """Returns the catalogue's numbers of the articles that each split shows."""

    def in_catalogue(store: Store, own_numbers: np.ndarray) -> np.ndarray:
        numbers = catalogue.add(store)
        return own_numbers if numbers is None else numbers[own_numbers]

    training = stores["train"]
    articles = {"train": in_catalogue(training, training.array("articles"))}
    clicks = training.array("click")
    unclicked = len(training.array("negatives.values"))
    statistics.labels["train candidates"] = {"clicked": len(clicks), "not clicked": unclicked}
    statistics.frequencies["clicked training articles"] = count_ids(clicks, len(training.ragged("news.id")))
    for split, store in stores.items():
        name = SPLIT_NAMES.get(split, split)
        history = store.ragged("history").lengths
        statistics.add_share_where("histories cut", name, history > history_length)
        statistics.add_share_where("histories that are empty", name, history == 0)
        if split == "train":
            statistics.lengths["clicks in a training history"] = np.bincount(history)
            continue
        candidates = store.ragged("candidates")
        times_shown = count_ids(candidates.values, len(store.ragged("news.id")))
        shown = np.flatnonzero(times_shown)
        articles[name] = in_catalogue(store, shown)
        known = times_shown[shown][np.isin(articles[name], articles["train"])].sum()
        statistics.add_share("overlap: candidates also in training", name, known, times_shown.sum())
        statistics.add_share_where("overlap: users also in training", name, store.array("user") > 0)
        statistics.lengths[f"candidates in a {name} impression"] = np.bincount(candidates.lengths)
        if "labels" in store:
            statistics.add_labels(f"{name} candidates", ["not clicked", "clicked"], store.array("labels"))
    return articles
