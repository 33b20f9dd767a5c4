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
    """Position vectors: `places` [...] to [..., width]."""
    exponents = torch.arange(0, width, 2, device=places.device) / width
    angles = places[..., None] / 10_000**exponents
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class LengthGroups(NamedTuple):
    """The rows of a right-padded batch, longest first, cut into groups of similar length."""

    rows: list[Tensor]
    """[rows] for each group: their places in the batch."""
    masks: list[Tensor]
    """[rows, width] for each group. An empty row has its first position on, so that softmax is defined."""
    filled: Tensor
    """[all rows], false on the empty ones."""

    @classmethod
    def of(cls, mask: Tensor) -> "LengthGroups":
        """The groups of a batch whose real positions are `mask` [all rows, length]."""
        lengths = mask.sum(dim=1)
        sorted_lengths, order = lengths.clamp(min=1).sort(descending=True, stable=True)
        group_cost = _GROUP_COST.get(mask.device.type, _ACCELERATOR_GROUP_COST)
        sizes, widths = _group_shapes(sorted_lengths, group_cost)

        positions = torch.arange(widths[0], device=mask.device)
        masks = []
        for group_lengths, width in zip(sorted_lengths.split(sizes), widths, strict=True):
            masks.append(positions[:width] < group_lengths[:, None])
        return cls(rows=list(order.split(sizes)), masks=masks, filled=lengths > 0)

    def cut(self, padded: Tensor) -> list[Tensor]:
        """[all rows, length] as [rows, width] for each group."""
        return [padded[rows, : mask.shape[1]] for rows, mask in zip(self.rows, self.masks, strict=True)]

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        """[positions of all groups, ...] as [rows, width, ...] for each group."""
        groups = flat.split([mask.numel() for mask in self.masks])
        return [group.unflatten(0, mask.shape) for group, mask in zip(groups, self.masks, strict=True)]

    def restore(self, vectors: list[Tensor]) -> Tensor:
        """Each group's [rows, features] as [all rows, features] in batch order. Empty rows get zeros."""
        batch_order = torch.cat(self.rows).argsort()
        restored = torch.cat(vectors).index_select(0, batch_order)
        return restored * self.filled[:, None]


def _group_shapes(sorted_lengths: Tensor, group_cost: int) -> tuple[list[int], list[int]]:
    """The number of rows and the width of each group. One starts when padding would cost more than it."""
    lengths, counts = sorted_lengths.unique_consecutive(return_counts=True)
    sizes = [0]
    widths = [int(lengths[0]) if len(lengths) else 1]
    padding = 0
    for length, count in zip(lengths.tolist(), counts.tolist(), strict=True):
        padding += (widths[-1] - length) * count
        if padding > group_cost:
            sizes.append(0)
            widths.append(length)
            padding = 0
        sizes[-1] += count
    return sizes, widths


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
        """The mean of `vectors` [rows, length, width], by the softmax of `scores` [rows, length, 1]."""
        weights = scores.masked_fill(~mask[..., None], -torch.inf).softmax(dim=1)
        return (weights * vectors).sum(dim=1)


class AttentiveEncoder(nn.Module):
    """Multi-head self-attention, then additive attention."""

    def __init__(self, width: int, heads: int, head_width: int, query: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = head_width
        self.project = nn.Linear(width, 3 * heads * head_width)
        self.dropout = nn.Dropout(dropout)
        self.additive = AdditiveAttention(heads * head_width, query)

    def forward(self, table: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        """The sequences `table[ids]`, [rows, length, width], as [rows, heads * head_width].

        Whatever treats positions alike runs once, on all groups together. Each distinct id is projected
        once, so its occurrences in a batch share one dropout mask.
        """
        groups = LengthGroups.of(mask)
        flat_ids = torch.cat([group_ids.flatten() for group_ids in groups.cut(ids)])
        distinct_ids, places = flat_ids.unique(return_inverse=True)
        distinct_vectors = self.dropout(F.embedding(distinct_ids, table))
        projected = F.embedding(places, self.project(distinct_vectors))

        attended = []
        for group, group_mask in zip(groups.unflatten(projected), groups.masks, strict=True):
            attended.append(self._attend(group, group_mask))
        context = self.dropout(torch.cat(attended))
        scores = self.additive.score(context)

        context_by_group = groups.unflatten(context)
        scores_by_group = groups.unflatten(scores)
        pooled = []
        for group, group_scores, group_mask in zip(
            context_by_group, scores_by_group, groups.masks, strict=True
        ):
            pooled.append(self.additive.pool(group, group_scores, group_mask))
        return groups.restore(pooled)

    def _attend(self, projected: Tensor, mask: Tensor) -> Tensor:
        """[rows, length, 3 * heads * head_width] to [rows * length, heads * head_width]."""
        by_head = projected.unflatten(2, (3, self.heads, self.head_width))
        query, key, value = by_head.unbind(dim=2)
        attended = F.scaled_dot_product_attention(
            query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), attn_mask=mask[:, None, None]
        )
        return attended.transpose(1, 2).flatten(2).flatten(0, 1)
