"""Encoders of a dialogue's context. Each takes a batch and a function that embeds tokens and speakers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from datamodules import DialogBatch
from models._shared.attention import sinusoids
from models._shared.decoder import Memory

Embed = Callable[[Tensor, Tensor], Tensor]


class TextGRU(nn.Module):
    """Reads rows of tokens in both directions, and spends nothing on their padding."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width // 2, layers, bidirectional=True, dropout=dropout * (layers > 1))

    def forward(
        self, tokens: Tensor, speakers: Tensor, mask: Tensor, embed: Embed
    ) -> tuple[PackedSequence, Tensor]:
        """A vector for each token, and one for each row."""
        pairs = torch.stack([tokens, speakers.expand_as(tokens)], 2)
        packed = pack_padded_sequence(pairs, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        vectors, last = self.gru(packed._replace(data=embed(*packed.data.unbind(1))))
        return vectors, torch.cat([last[-2], last[-1]], 1)

    def turns(self, batch: Any, embed: Embed) -> Tensor:
        """[N, width], for the real turns of a batch."""
        real = batch.turn_mask
        return self(batch.context[real], batch.speakers[real][:, None], batch.context_mask[real], embed)[1]


def _padded(nodes: Tensor, mask: Tensor) -> Tensor:
    return nodes.new_zeros(*mask.shape, nodes.shape[1]).index_put((mask,), nodes)


def _ending_in_summary(vectors: Tensor, mask: Tensor) -> Memory:
    return Memory(vectors, mask, vectors[torch.arange(len(mask), device=mask.device), mask.sum(1) - 1])


def _from_the_end(mask: Tensor, width: int) -> Tensor:
    """Positions count back from the context's end, which is what a reply follows."""
    return sinusoids(mask.sum(1, keepdim=True) - mask.cumsum(1), width)


class RecurrentEncoder(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.text = TextGRU(width, layers, dropout)

    def forward(self, batch: DialogBatch, embed: Embed) -> Memory:
        vectors, summary = self.text(batch.context, batch.speakers, batch.context_mask, embed)
        padded, _ = pad_packed_sequence(vectors, batch_first=True, total_length=batch.context.shape[1])
        return Memory(padded, batch.context_mask, summary)


class SelfAttentiveEncoder(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, batch: DialogBatch, embed: Embed) -> Memory:
        vectors = embed(batch.context, batch.speakers)
        vectors = vectors + _from_the_end(batch.context_mask, vectors.shape[2])
        for layer in self.layers:
            vectors = layer(vectors, src_key_padding_mask=~batch.context_mask)
        return _ending_in_summary(self.norm(vectors), batch.context_mask)


class HierarchicalEncoder(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.text, self.dialogue = TextGRU(width, layers, dropout), nn.GRU(width, width, batch_first=True)

    def forward(self, batch: Any, embed: Embed) -> Memory:
        turns = _padded(self.text.turns(batch, embed), batch.turn_mask)
        return _ending_in_summary(turns + self.dialogue(turns)[0], batch.turn_mask)


class GraphEncoder(nn.Module):
    """In each round, a gate updates every turn with the weighted mean of the turns that point to it."""

    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.text, self.place = TextGRU(width, layers, dropout), nn.Linear(width, width)
        self.rounds = nn.ModuleList(nn.GRUCell(width, width) for _ in range(layers + 1))

    def forward(self, batch: Any, embed: Embed) -> Memory:
        nodes, (sources, targets) = self.text.turns(batch, embed), batch.edge_index
        nodes = nodes + self.place(
            _from_the_end(batch.turn_mask, nodes.shape[1])[batch.turn_mask].to(nodes.dtype)
        )
        totals = batch.edge_weight.new_zeros(len(nodes)).index_add(0, targets, batch.edge_weight.abs())
        shares = (batch.edge_weight / totals[targets].clamp(min=1e-12))[:, None]
        for update in self.rounds:
            messages = (nodes.index_select(0, sources) * shares).to(nodes.dtype)
            nodes = update(torch.zeros_like(nodes).index_add(0, targets, messages), nodes)
        return _ending_in_summary(_padded(nodes, batch.turn_mask), batch.turn_mask)
