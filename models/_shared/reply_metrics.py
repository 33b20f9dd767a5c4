"""Metrics of generated replies, over token ids. A reply is a row of `ids` where its mask is true."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

_ORDERS = 4


def _same_ngrams(left: Tensor, left_mask: Tensor, right: Tensor, right_mask: Tensor) -> list[Tensor]:
    """For n from 1 to 4: [B, places, places], true where the n-grams that start there are equal."""
    same = [(left[:, :, None] == right[:, None]) & left_mask[:, :, None] & right_mask[:, None]]
    for order in range(1, _ORDERS):
        same.append(same[-1][:, :-1, :-1] & same[0][:, order:, order:])
    return same


class BLEU(Metric):
    """Corpus BLEU-4 against one reference, from 0 to 1, with no smoothing."""

    higher_is_better = True
    full_state_update = False
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(2 * _ORDERS + 1, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, ids: Tensor, mask: Tensor, reference: Tensor, reference_mask: Tensor) -> None:
        own, shared = _same_ngrams(ids, mask, ids, mask), _same_ngrams(ids, mask, reference, reference_mask)
        # An n-gram matches while the reference has more of it than the reply has had before.
        matched = [
            (hits.sum(2) > repeats.tril(-1).sum(2)).sum() for repeats, hits in zip(own, shared, strict=True)
        ]
        tried = [mask[:, order:].sum() for order in range(_ORDERS)]
        self.counts += torch.stack([*matched, *tried, reference_mask.sum()])

    def compute(self) -> Tensor:
        matched, tried, wanted = self.counts.float().split(_ORDERS)
        brevity = (1 - wanted[0] / tried[0].clamp(min=1)).clamp(max=0)
        return ((matched / tried.clamp(min=1)).log().mean() + brevity).exp()


class Distinct(Metric):
    """The share of distinct unigrams or bigrams among those of all replies (Li et al., 2016)."""

    higher_is_better = True
    full_state_update = False
    seen: list[Tensor]
    count: Tensor

    def __init__(self, pairs: bool) -> None:
        super().__init__()
        self.pairs = pairs
        self.add_state("seen", [], dist_reduce_fx="cat")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, ids: Tensor, mask: Tensor) -> None:
        ngrams = (ids[:, :-1] << 32 | ids[:, 1:])[mask[:, 1:]] if self.pairs else ids[mask]
        self.seen.append(ngrams.unique())
        self.count += len(ngrams)

    def compute(self) -> Tensor:
        return len(dim_zero_cat(self.seen).unique()) / self.count.clamp(min=1)
