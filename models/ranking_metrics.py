"""MIND's official metrics: each is computed per impression, then averaged without weights."""

import torch
from torch import Tensor

from models._shared.metrics import ExactMean


def ranks(scores: Tensor, mask: Tensor) -> Tensor:
    """Each real candidate's rank in its row, [B, C], from 1 for the best. Ties keep their order."""
    real_scores = scores.masked_fill(~mask, -torch.inf)
    best_first = real_scores.argsort(dim=1, descending=True, stable=True)
    ranks_best_first = mask.gather(1, best_first).cumsum(dim=1)
    return torch.empty_like(best_first).scatter_(1, best_first, ranks_best_first)


class ImpressionMean(ExactMean):
    """The mean over the impressions for which a value is defined, or NaN if any score was.

    `update` takes scores, labels of 0 and 1, and optionally a mask, all [impressions, candidates].
    """

    higher_is_better = True

    def per_impression(self, scores: Tensor, clicks: Tensor, mask: Tensor) -> Tensor:
        """[impressions], NaN where there is no value."""
        raise NotImplementedError

    def update(self, scores: Tensor, labels: Tensor, mask: Tensor | None = None) -> None:  # type: ignore[override]
        if mask is None:
            mask = torch.ones_like(labels, dtype=torch.bool)
        clicks = (labels > 0) & mask
        values = self.per_impression(scores.float(), clicks, mask)
        super().update(values, ~values.isnan())
        self.broken += (scores.isnan() & mask).sum()


class ImpressionAUC(ImpressionMean):
    """The share of click and non-click pairs in the right order. A tie is half right."""

    def per_impression(self, scores: Tensor, clicks: Tensor, mask: Tensor) -> Tensor:
        rows, columns = clicks.nonzero(as_tuple=True)
        non_clicks = mask & ~clicks
        click_scores = scores[rows, columns, None]  # [clicks, 1]
        rival_scores = scores[rows]  # [clicks, candidates]
        half_points = (click_scores > rival_scores).float() + (click_scores >= rival_scores)
        wins_by_click = (half_points * non_clicks[rows]).sum(dim=1) / 2
        wins = scores.new_zeros(len(scores)).index_add_(0, rows, wins_by_click)
        pair_counts = clicks.sum(dim=1) * non_clicks.sum(dim=1)
        return wins / pair_counts


class ImpressionMRR(ImpressionMean):
    """The mean of 1 / rank over all of an impression's clicks, and not just its first."""

    def per_impression(self, scores: Tensor, clicks: Tensor, mask: Tensor) -> Tensor:
        reciprocal_ranks = torch.where(clicks, 1 / ranks(scores, mask), 0)
        return reciprocal_ranks.sum(dim=1) / clicks.sum(dim=1)


class ImpressionNDCG(ImpressionMean):
    """Normalised discounted cumulative gain over the best `k` candidates."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def per_impression(self, scores: Tensor, clicks: Tensor, mask: Tensor) -> Tensor:
        rank = ranks(scores, mask)
        counts = clicks & (rank <= self.k)
        gain = torch.where(counts, 1 / torch.log2(rank + 1), 0).sum(dim=1)

        top_ranks = torch.arange(1, self.k + 1, device=scores.device)
        ideal_clicks = top_ranks <= clicks.sum(dim=1, keepdim=True)
        ideal_gain = (ideal_clicks / torch.log2(top_ranks + 1)).sum(dim=1)
        return gain / ideal_gain
