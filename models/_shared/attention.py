"""Parts of attention layers, and layers that turn a sequence into one vector with little padding."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules import DataError

_GROUP_COST = {"cpu": 128}
"""What one more group costs, in padded positions. Accelerators gain from few, large groups."""
_ACCELERATOR_GROUP_COST = 8192


def require_heads(width: int, heads: int) -> None:
    if width % heads or width % 2:
        raise DataError(f"width must be even and a multiple of heads, not {width} for {heads} heads.")


def sinusoids(places: Tensor, width: int) -> Tensor:
    """[*places, width]"""
    angles = places[..., None] / 10_000 ** (torch.arange(0, width, 2, device=places.device) / width)
    return torch.cat([angles.sin(), angles.cos()], -1)


class LengthGroups(NamedTuple):
    """The rows of a right-padded batch, longest first, cut into groups of similar length."""

    rows: list[Tensor]
    masks: list[Tensor]
    """[rows, width] for each group. An empty row has its first position on, so that softmax is defined."""
    filled: Tensor
    """[all rows], false on the empty ones."""

    @classmethod
    def of(cls, mask: Tensor) -> "LengthGroups":
        lengths = mask.sum(1)
        ordered, order = lengths.clamp(min=1).sort(descending=True, stable=True)
        cost = _GROUP_COST.get(mask.device.type, _ACCELERATOR_GROUP_COST)
        sizes, widths, padding = [0], [int(ordered[0]) if len(ordered) else 1], 0
        for length, count in zip(
            *(t.tolist() for t in ordered.unique_consecutive(return_counts=True)), strict=True
        ):
            padding += (widths[-1] - length) * count
            if padding > cost:
                sizes, widths, padding = [*sizes, 0], [*widths, length], 0
            sizes[-1] += count
        positions = torch.arange(widths[0], device=mask.device)
        masks = [positions[:w] < part[:, None] for part, w in zip(ordered.split(sizes), widths, strict=True)]
        return cls(list(order.split(sizes)), masks, lengths > 0)

    def cut(self, padded: Tensor) -> list[Tensor]:
        """Each group's rows, at its own width."""
        return [padded[rows, : mask.shape[1]] for rows, mask in zip(self.rows, self.masks, strict=True)]

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        """[positions of all groups, ...] as [rows, width, ...] for each group."""
        parts = flat.split([mask.numel() for mask in self.masks])
        return [part.unflatten(0, mask.shape) for part, mask in zip(parts, self.masks, strict=True)]

    def restore(self, vectors: list[Tensor]) -> Tensor:
        """One vector per row, in the batch's order. Empty rows get zeros."""
        return torch.cat(vectors).index_select(0, torch.cat(self.rows).argsort()) * self.filled[:, None]


class AdditiveAttention(nn.Module):
    """A weighted mean, by each vector's agreement with a learnt query."""

    def __init__(self, width: int, query: int) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(width, query), nn.Tanh(), nn.Linear(query, 1, bias=False))

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """[rows, length, width] to [rows, width]."""
        return self.pool(vectors, self.score(vectors), mask)

    @staticmethod
    def pool(vectors: Tensor, scores: Tensor, mask: Tensor) -> Tensor:
        return (scores.masked_fill(~mask[..., None], -torch.inf).softmax(1) * vectors).sum(1)


class AttentiveEncoder(nn.Module):
    """Multi-head self-attention, then additive attention."""

    def __init__(self, width: int, heads: int, head_width: int, query: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads, self.head_width = heads, head_width
        self.project = nn.Linear(width, 3 * heads * head_width)
        self.dropout = nn.Dropout(dropout)
        self.additive = AdditiveAttention(heads * head_width, query)

    def forward(self, table: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        """The sequences `table[ids]`, [rows, length, width], as [rows, heads * head_width].

        Whatever treats positions alike runs once, on all groups together. Each distinct id is projected
        once, so its occurrences in a batch share one dropout mask.
        """
        groups = LengthGroups.of(mask)
        distinct, places = torch.cat([part.flatten() for part in groups.cut(ids)]).unique(return_inverse=True)
        projected = F.embedding(places, self.project(self.dropout(F.embedding(distinct, table))))
        mixed = map(self._attend, groups.unflatten(projected), groups.masks)
        context = self.dropout(torch.cat(list(mixed)))
        scores = self.additive.score(context)
        pooled = map(self.additive.pool, groups.unflatten(context), groups.unflatten(scores), groups.masks)
        return groups.restore(list(pooled))

    def _attend(self, projected: Tensor, mask: Tensor) -> Tensor:
        """[rows, length, 3 * out] to [rows * length, out]."""
        parts = projected.unflatten(2, (3, self.heads, self.head_width)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        return mixed.transpose(1, 2).flatten(2).flatten(0, 1)
