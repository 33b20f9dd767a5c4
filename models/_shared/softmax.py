"""The loss of a softmax over a whole vocabulary."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules import DataError
from datamodules.lm.batches import IGNORED

_LOGITS_AT_ONCE = 6_500_000
"""Beyond 32 MB the allocator asks the system for new pages each time, which costs as much as the product."""
_FEWEST_TRAINING_ROWS = 128
"""Each piece adds a whole gradient to the weights, so smaller ones do not pay."""
_ADAPTIVE_FROM = 100_000
_ADAPTIVE_CUTOFFS = (20_000, 40_000, 200_000)


def token_losses(vectors: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """[N], from `vectors` [N, width]. 0 where the target is -100."""
    rows_at_once = max(_LOGITS_AT_ONCE // len(weight), 1)
    too_few_to_train = vectors.requires_grad and rows_at_once < _FEWEST_TRAINING_ROWS
    if not vectors.is_cpu or too_few_to_train:
        rows_at_once = max(len(vectors), 1)

    losses = []
    for piece, piece_targets in zip(vectors.split(rows_at_once), targets.split(rows_at_once), strict=True):
        logits = F.linear(piece, weight, bias)
        losses.append(F.cross_entropy(logits, piece_targets, reduction="none"))
        del logits  # so that the next piece can take its memory
    return torch.cat(losses)


class Head(nn.Module):
    """A softmax over the vocabulary. With `cutoffs` it is adaptive, which wants frequent tokens first."""

    def __init__(
        self, embedding: nn.Embedding, width: int, tied: bool, cutoffs: Sequence[int] | None
    ) -> None:
        super().__init__()
        vocabulary = embedding.num_embeddings
        if cutoffs is None:
            cutoffs = _ADAPTIVE_CUTOFFS if vocabulary >= _ADAPTIVE_FROM else ()
        cutoffs = [cutoff for cutoff in cutoffs if cutoff < vocabulary]

        self.output: Any
        if cutoffs:
            self.output = nn.AdaptiveLogSoftmaxWithLoss(
                width, vocabulary, cutoffs, div_value=2.0, head_bias=True
            )
            return
        if tied and width != embedding.embedding_dim:
            raise DataError(f"Tied weights need equal widths, not {embedding.embedding_dim} and {width}.")
        self.output = nn.Linear(width, vocabulary)
        if tied:
            self.output.weight = embedding.weight

    def forward(self, states: Tensor, targets: Tensor) -> Tensor:
        """The loss of each of `targets` [B, T], from `states` [B, T, width]. 0 where it is ignored."""
        vectors = states.flatten(0, 1)
        if isinstance(self.output, nn.Linear):
            losses = token_losses(vectors, self.output.weight, self.output.bias, targets.flatten())
        else:
            losses = self._adaptive_losses(vectors, targets.flatten())
        return losses.view_as(targets)

    def _adaptive_losses(self, vectors: Tensor, targets: Tensor) -> Tensor:
        """[N], from `vectors` [N, width]."""
        with torch.autocast(vectors.device.type, enabled=False):
            vectors = vectors.to(self.output.head.weight.dtype)
            log_probabilities = self.output(vectors, targets.clamp(min=0)).output
        losses = -log_probabilities * (targets != IGNORED)

        # DDP waits for every gradient, also for those of the clusters that no target is in.
        for parameter in self.output.tail.parameters():
            losses = losses + 0 * parameter.flatten()[0]
        return losses
