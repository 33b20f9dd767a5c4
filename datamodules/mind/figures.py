"""What `describe` says of MIND."""

from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.core.describe.statistics import Figures, count_ids, unknown_id
from datamodules.mind.news import TEXT_FIELDS

if TYPE_CHECKING:
    from datamodules.mind.module import MindDataModule

_LICENCE = "Microsoft Research terms: non-commercial research, no redistribution"
_CITATION = 'Wu et al., "MIND: A Large-scale Dataset for News Recommendation", ACL 2020'


def mind_figures(data: "MindDataModule", batch: Any) -> Figures:
    figures, store, words = Figures(_LICENCE, _CITATION), data.store, data.vocabulary()
    articles = {"train": store.array("train.articles")}
    known = np.zeros(len(data.news_ids), bool)
    known[articles["train"]] = True
    clicks, unclicked = store.array("train.click"), len(store.array("train.negatives.values"))
    figures.labels["train candidates"] = {"clicked": len(clicks), "not clicked": unclicked}
    for split in (split for split in ("train", "last_day", "dev", "test") if f"{split}.user" in store):
        history = store.ragged(f"{split}.history").lengths
        figures.where("histories cut", split, history > data.history_length)
        figures.where("histories that are empty", split, history == 0)
        if split == "train":
            figures.lengths["clicks in a training history"] = np.bincount(history)
            continue
        candidates = store.ragged(f"{split}.candidates")
        shown = count_ids(candidates.values, len(known))
        articles[split] = np.flatnonzero(shown)
        figures.share("overlap: candidates also in training", split, shown[known].sum(), shown.sum())
        figures.where("overlap: users also in training", split, store.array(f"{split}.user") > 0)
        figures.lengths[f"candidates in a {split} impression"] = np.bincount(candidates.lengths)
        if f"{split}.labels" in store:
            figures.balance(f"{split} candidates", ["not clicked", "clicked"], store.array(f"{split}.labels"))
    figures.balance("train categories", data.vocabulary("category"), store.array("news.category")[known])

    unknown = unknown_id(words)
    texts = [field for field in TEXT_FIELDS if field in data.fields]
    for field in texts:
        tokens = store.ragged(f"news.{field}")
        figures.lengths[f"tokens in a training {field}"] = np.bincount(tokens.lengths[known])
        for split, own in articles.items():
            figures.tokens(split, tokens.take(own).values, len(words), unknown, f"{field} tokens")
            figures.where(f"{field} texts cut", split, tokens.lengths[own] > data.options[f"{field}_length"])
    figures.frequencies["clicked training articles"] = count_ids(clicks, len(known))

    def spell(row: int) -> str:
        tokens = (
            getattr(batch.news, field)[row][getattr(batch.news, f"{field}_mask")[row]] for field in texts[:1]
        )
        return " ".join([data.news_ids[batch.news.id[row]], *(words[n] for own in tokens for n in own)])

    shown_now = batch.candidates[0][batch.candidate_mask[0]].tolist()
    figures.decoded = {
        "user": data.vocabulary("user")[batch.user[0]],
        "history": " | ".join(map(spell, batch.history[0][batch.history_mask[0]].tolist())),
        "clicked": spell(shown_now[0]),
        "not clicked": " | ".join(map(spell, shown_now[1:])),
    }
    return figures
