"""MIND's official metrics: each is computed per impression, then averaged without weights."""

import torch
from torch import Tensor

from models._shared.metrics import ExactMean


def ranks(scores: Tensor, mask: Tensor) -> Tensor:
    """Each real candidate's rank in its row, from 1 for the best. Ties keep their order in the row."""
    order = scores.masked_fill(~mask, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return torch.empty_like(order).scatter_(1, order, mask.gather(1, order).cumsum(1))


class ImpressionMean(ExactMean):
    """The mean over the impressions for which a value is defined, or NaN if any score was.

    `update` takes scores, labels of 0 and 1, and optionally a mask, all [impressions, candidates].
    """

    higher_is_better = True

    def per_impression(self, scores: Tensor, clicks: Tensor, mask: Tensor) -> Tensor:
        """[impressions], NaN where there is no value."""
        raise NotImplementedError

    def update(self, scores: Tensor, labels: Tensor, mask: Tensor | None = None) -> None:  # type: ignore[override]
        mask = torch.ones_like(labels, dtype=torch.bool) if mask is None else mask
        values = self.per_impression(scores.float(), (labels > 0) & mask, mask)
        super().update(values, ~values.isnan())
        self.broken += (scores.isnan() & mask).sum()


class ImpressionAUC(ImpressionMean):
    """The share of click and non-click pairs in the right order. A tie is half right."""

    def per_impression(self, scores: Tensor, clicks: Tensor, mask: Tensor) -> Tensor:
        rows, columns = clicks.nonzero(as_tuple=True)
        others = mask & ~clicks
        clicked, rivals = scores[rows, columns, None], scores[rows]
        wins = (((clicked > rivals).float() + (clicked >= rivals)) * others[rows]).sum(1) / 2
        return scores.new_zeros(len(scores)).index_add_(0, rows, wins) / (clicks.sum(1) * others.sum(1))


class ImpressionMRR(ImpressionMean):
    """The mean of 1 / rank over all of an impression's clicks, and not just its first."""

    def per_impression(self, scores: Tensor, clicks: Tensor, mask: Tensor) -> Tensor:
        return torch.where(clicks, 1 / ranks(scores, mask), 0).sum(1) / clicks.sum(1)


class ImpressionNDCG(ImpressionMean):
    """Normalised discounted cumulative gain over the best `k` candidates."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def per_impression(self, scores: Tensor, clicks: Tensor, mask: Tensor) -> Tensor:
        rank, top = ranks(scores, mask), torch.arange(1, self.k + 1, device=scores.device)
        gain = torch.where(clicks & (rank <= self.k), 1 / torch.log2(rank + 1), 0).sum(1)
        return gain / ((top <= clicks.sum(1, keepdim=True)) / torch.log2(top + 1)).sum(1)
