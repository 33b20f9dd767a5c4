"""Metrics of generated replies, over token ids. A reply is a row of `ids` where its mask is true."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

_ORDERS = 4


def _same_ngrams(left: Tensor, left_mask: Tensor, right: Tensor, right_mask: Tensor) -> list[Tensor]:
    """For n from 1 to 4: [B, places, places], true where the n-grams that start there are equal."""
    both_real = left_mask[:, :, None] & right_mask[:, None]
    same_token = (left[:, :, None] == right[:, None]) & both_real
    same_by_order = [same_token]
    for offset in range(1, _ORDERS):
        same_start = same_by_order[-1][:, :-1, :-1]
        same_last_token = same_token[:, offset:, offset:]
        same_by_order.append(same_start & same_last_token)
    return same_by_order


class BLEU(Metric):
    """Corpus BLEU-4 against one reference, from 0 to 1, with no smoothing."""

    higher_is_better = True
    full_state_update = False
    counts: Tensor
    """[9]: the matched n-grams of each order, all n-grams of each order, and the references' tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(2 * _ORDERS + 1, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, ids: Tensor, mask: Tensor, reference: Tensor, reference_mask: Tensor) -> None:
        """Add replies [B, length] and their references [B, reference length]."""
        within_reply = _same_ngrams(ids, mask, ids, mask)
        with_reference = _same_ngrams(ids, mask, reference, reference_mask)
        matched = []
        for repeats, hits in zip(within_reply, with_reference, strict=True):
            # An n-gram matches while the reference has more of it than the reply has had before.
            times_in_reference = hits.sum(dim=2)
            times_before = repeats.tril(diagonal=-1).sum(dim=2)
            matched.append((times_in_reference > times_before).sum())
        written = [mask[:, offset:].sum() for offset in range(_ORDERS)]
        self.counts += torch.stack([*matched, *written, reference_mask.sum()])

    def compute(self) -> Tensor:
        counts = self.counts.float()
        matched = counts[:_ORDERS]
        written = counts[_ORDERS:-1].clamp(min=1)
        reply_length = written[0]
        reference_length = counts[-1]
        log_brevity_penalty = (1 - reference_length / reply_length).clamp(max=0)
        log_precision = (matched / written).log().mean()
        return (log_precision + log_brevity_penalty).exp()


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
        """Add replies [B, length]."""
        if self.pairs:
            bigrams = (ids[:, :-1] << 32) | ids[:, 1:]  # two ids as one number
            ngrams = bigrams[mask[:, 1:]]
        else:
            ngrams = ids[mask]
        self.seen.append(ngrams.unique())
        self.count += len(ngrams)

    def compute(self) -> Tensor:
        distinct = dim_zero_cat(self.seen).unique()
        return len(distinct) / self.count.clamp(min=1)
