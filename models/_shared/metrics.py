"""Metrics whose state is whole numbers, so they come out the same in any order and on any number of ranks."""

import math

import torch
from torch import Tensor
from torchmetrics import Metric

_UNIT = 2**24
_BINS = 2**18
_LARGEST_LOGIT = 16.0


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
        """Add `values`, of any shape, where `mask` is true."""
        values = values.float()
        if mask is None:
            self.count += values.numel()
        else:
            self.count += mask.sum()
            values = values.where(mask, 0)
        self.broken += (~values.isfinite()).sum()
        finite_values = values.nan_to_num(nan=0, posinf=0, neginf=0)
        self.total += (finite_values * _UNIT).round().long().sum()

    def compute(self) -> Tensor:
        if self.broken or not self.count:
            return torch.tensor(torch.nan, device=self.device)
        mean = self.total.item() / _UNIT / self.count.item()
        return torch.tensor(mean, device=self.device)


class Perplexity(ExactMean):
    """From the loss of each token, in nats."""

    higher_is_better = False

    def compute(self) -> Tensor:
        return super().compute().exp()


class Bits(ExactMean):
    """Bits per token, from the loss of each token in nats."""

    higher_is_better = False

    def compute(self) -> Tensor:
        return super().compute() / math.log(2)


class RegressionError(ExactMean):
    """The mean absolute error (power 1) or the root mean squared one (2), summed in units of `scale`."""

    higher_is_better = False

    def __init__(self, power: int, scale: float) -> None:
        super().__init__()
        self.power = power
        self.scale = scale

    def update(self, predictions: Tensor, targets: Tensor) -> None:  # type: ignore[override]
        errors = (predictions - targets) / self.scale
        super().update(errors.abs() ** self.power)

    def compute(self) -> Tensor:
        return super().compute() ** (1 / self.power) * self.scale


class HistogramAUC(Metric):
    """The area under the ROC curve from logits, in 4 MB for any number of rows.

    Logits between -16 and 16 are counted in bins 1/8192 wide, and a pair within one bin counts as a tie.
    `error_bound` is the most that this can have moved the result.
    """

    higher_is_better = True
    full_state_update = False
    counts: Tensor
    """[2 * bins]: the histogram of the negatives, then that of the positives."""
    broken: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(2 * _BINS, dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("broken", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Add logits [B] and their labels [B] of 0 and 1."""
        bins_per_unit = _BINS / 2 / _LARGEST_LOGIT
        shifted = logits.float().nan_to_num(nan=0) + _LARGEST_LOGIT
        bins = (shifted * bins_per_unit).clamp(0, _BINS - 1).long()
        places = bins + labels.long() * _BINS
        self.counts.index_add_(0, places, torch.ones_like(places))
        self.broken += logits.isnan().sum()

    def _pair_shares(self) -> tuple[Tensor, Tensor]:
        """The share of pairs whose bins are in the right order, and half the share within one bin."""
        if self.broken:
            return torch.tensor(torch.nan), torch.tensor(torch.nan)
        counts = self.counts.cpu().double().view(2, _BINS)
        negatives, positives = counts / counts.sum(dim=1, keepdim=True)
        negatives_below = negatives.cumsum(dim=0) - negatives
        in_order = positives @ negatives_below
        half_of_tied = positives @ negatives / 2
        return in_order, half_of_tied

    def compute(self) -> Tensor:
        in_order, half_of_tied = self._pair_shares()
        return (in_order + half_of_tied).float().to(self.device)

    def error_bound(self) -> Tensor:
        """Call this on every rank."""
        with self.sync_context():
            _, half_of_tied = self._pair_shares()
        return half_of_tied.float().to(self.device)
