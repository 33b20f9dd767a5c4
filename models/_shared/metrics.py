"""Metrics whose state is whole numbers, so they come out the same in any order and on any number of ranks."""

import torch
from torch import Tensor
from torchmetrics import Metric

_UNIT = 2**24
_BINS, _LARGEST_LOGIT = 2**18, 16.0


class ExactMean(Metric):
    """The mean of values, each rounded to 2**-24. NaN if one was not finite. The sum must stay under 5e11."""

    full_state_update = False
    total: Tensor
    count: Tensor
    broken: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("total", "count", "broken"):
            self.add_state(name, torch.tensor(0), dist_reduce_fx="sum")

    def update(self, values: Tensor, mask: Tensor | None = None) -> None:
        self.count += values.numel() if mask is None else mask.sum()
        values = values.float() if mask is None else values.float().where(mask, 0)
        self.broken += (~values.isfinite()).sum()
        self.total += (values.nan_to_num(0, 0, 0) * _UNIT).round().long().sum()

    def compute(self) -> Tensor:
        mean = self.total.item() / _UNIT / max(self.count.item(), 1)
        return torch.tensor(mean if self.count and not self.broken else torch.nan, device=self.device)


class Perplexity(ExactMean):
    """From the loss of each token, in nats."""

    higher_is_better = False

    def compute(self) -> Tensor:
        return super().compute().exp()


class HistogramAUC(Metric):
    """The area under the ROC curve from logits, in 4 MB for any number of rows.

    Logits between -16 and 16 are counted in bins 1/8192 wide, and a pair within one bin counts as a tie.
    `error_bound` is the most that this can have moved the result.
    """

    higher_is_better = True
    full_state_update = False
    counts: Tensor
    broken: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(2 * _BINS, dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("broken", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        scaled = (logits.float().nan_to_num(0) + _LARGEST_LOGIT) * (_BINS / 2 / _LARGEST_LOGIT)
        places = scaled.clamp(0, _BINS - 1).long() + labels.long() * _BINS
        self.counts.index_add_(0, places, torch.ones_like(places))
        self.broken += logits.isnan().sum()

    def _shares(self) -> tuple[Tensor, Tensor]:
        """The share of pairs whose bins are in the right order, and half the share within one bin."""
        counts = self.counts.cpu().double().view(2, _BINS)
        negatives, positives = counts / counts.sum(1, keepdim=True) * (torch.nan if self.broken else 1)
        return positives @ (negatives.cumsum(0) - negatives), positives @ negatives / 2

    def compute(self) -> Tensor:
        right, tied = self._shares()
        return (right + tied).float().to(self.device)

    def error_bound(self) -> Tensor:
        """Call this on every rank."""
        with self.sync_context():
            return self._shares()[1].float().to(self.device)
