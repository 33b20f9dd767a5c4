"""The loss of a softmax over a whole vocabulary."""

import torch
from torch import Tensor
from torch.nn import functional as F

_LOGITS_AT_ONCE = 6_500_000
"""Beyond 32 MB the allocator asks the system for new pages each time, which costs as much as the product."""
_FEWEST_TRAINING_ROWS = 128
"""Each piece adds a whole gradient to the weights, so smaller ones do not pay."""


def token_losses(vectors: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """[N], from `vectors` [N, width]. 0 where the target is -100."""
    rows = max(_LOGITS_AT_ONCE // len(weight), 1)
    if not vectors.is_cpu or (vectors.requires_grad and rows < _FEWEST_TRAINING_ROWS):
        rows = max(len(vectors), 1)
    pieces = zip(vectors.split(rows), targets.split(rows), strict=True)
    return torch.cat([F.cross_entropy(F.linear(v, weight, bias), t, reduction="none") for v, t in pieces])
