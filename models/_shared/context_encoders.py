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
        dropout_between_layers = dropout if layers > 1 else 0.0
        self.gru = nn.GRU(
            width, width // 2, num_layers=layers, bidirectional=True, dropout=dropout_between_layers
        )

    def forward(
        self, tokens: Tensor, speakers: Tensor, mask: Tensor, embed: Embed
    ) -> tuple[PackedSequence, Tensor]:
        """A packed vector for each of `tokens` [rows, length], and a summary of each row, [rows, width]."""
        pairs = torch.stack([tokens, speakers.expand_as(tokens)], dim=2)
        lengths = mask.sum(dim=1).cpu()
        packed = pack_padded_sequence(pairs, lengths, batch_first=True, enforce_sorted=False)
        packed_tokens, packed_speakers = packed.data.unbind(dim=1)
        embedded = packed._replace(data=embed(packed_tokens, packed_speakers))
        vectors, final_states = self.gru(embedded)
        forward_state = final_states[-2]
        backward_state = final_states[-1]
        return vectors, torch.cat([forward_state, backward_state], dim=1)

    def turns(self, batch: Any, embed: Embed) -> Tensor:
        """[N, width], for the real turns of a batch."""
        is_real = batch.turn_mask
        tokens = batch.context[is_real]
        speakers = batch.speakers[is_real][:, None]
        _, summaries = self(tokens, speakers, batch.context_mask[is_real], embed)
        return summaries


def _pad_turns(turns: Tensor, mask: Tensor) -> Tensor:
    """[N, width] to [B, turns, width], with zeros where `mask` [B, turns] is false."""
    padded = turns.new_zeros(*mask.shape, turns.shape[1])
    return padded.index_put((mask,), turns)


def _memory_with_last_as_summary(vectors: Tensor, mask: Tensor) -> Memory:
    """Each row of `vectors` [B, places, width] is summed up by its last real one."""
    rows = torch.arange(len(mask), device=mask.device)
    last_places = mask.sum(dim=1) - 1
    return Memory(vectors=vectors, mask=mask, summary=vectors[rows, last_places])


def _positions_from_end(mask: Tensor, width: int) -> Tensor:
    """[B, places, width]. Positions count back from the context's end, which is what a reply follows."""
    distances_to_end = mask.sum(dim=1, keepdim=True) - mask.cumsum(dim=1)
    return sinusoids(distances_to_end, width)


class RecurrentEncoder(nn.Module):
    """A bidirectional GRU over the joined context. The memory has a vector for each token."""

    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.text = TextGRU(width, layers, dropout)

    def forward(self, batch: DialogBatch, embed: Embed) -> Memory:
        packed, summary = self.text(batch.context, batch.speakers, batch.context_mask, embed)
        vectors, _ = pad_packed_sequence(packed, batch_first=True, total_length=batch.context.shape[1])
        return Memory(vectors=vectors, mask=batch.context_mask, summary=summary)


class SelfAttentiveEncoder(nn.Module):
    """Transformer layers over the joined context. The memory has a vector for each token."""

    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for _ in range(layers):
            layer = nn.TransformerEncoderLayer(
                width, heads, dim_feedforward=2 * width, dropout=dropout, batch_first=True, norm_first=True
            )
            self.layers.append(layer)
        self.norm = nn.LayerNorm(width)

    def forward(self, batch: DialogBatch, embed: Embed) -> Memory:
        vectors = embed(batch.context, batch.speakers)
        vectors = vectors + _positions_from_end(batch.context_mask, width=vectors.shape[2])
        for layer in self.layers:
            vectors = layer(vectors, src_key_padding_mask=~batch.context_mask)
        return _memory_with_last_as_summary(self.norm(vectors), batch.context_mask)


class HierarchicalEncoder(nn.Module):
    """A GRU over each turn, and another over the turns. The memory has a vector for each turn."""

    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.text = TextGRU(width, layers, dropout)
        self.dialogue = nn.GRU(width, width, batch_first=True)

    def forward(self, batch: Any, embed: Embed) -> Memory:
        turns = _pad_turns(self.text.turns(batch, embed), batch.turn_mask)
        dialogue_states, _ = self.dialogue(turns)
        return _memory_with_last_as_summary(turns + dialogue_states, batch.turn_mask)


class GraphEncoder(nn.Module):
    """In each round, a gate updates every turn with the weighted mean of the turns that point to it."""

    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.text = TextGRU(width, layers, dropout)
        self.place = nn.Linear(width, width)
        self.rounds = nn.ModuleList(nn.GRUCell(width, width) for _ in range(layers + 1))

    def forward(self, batch: Any, embed: Embed) -> Memory:
        nodes = self.text.turns(batch, embed)  # [N, width]
        positions = _positions_from_end(batch.turn_mask, width=nodes.shape[1])[batch.turn_mask]
        nodes = nodes + self.place(positions.to(nodes.dtype))

        sources, targets = batch.edge_index
        weights = batch.edge_weight
        incoming_weight = weights.new_zeros(len(nodes)).index_add(0, targets, weights.abs())
        edge_shares = weights / incoming_weight[targets].clamp(min=1e-12)
        for update in self.rounds:
            messages = nodes.index_select(0, sources) * edge_shares[:, None]
            received = torch.zeros_like(nodes).index_add(0, targets, messages.to(nodes.dtype))
            nodes = update(received, nodes)
        return _memory_with_last_as_summary(_pad_turns(nodes, batch.turn_mask), batch.turn_mask)
