"""The decoder of every dialogue model: it writes a reply while attending to an encoder's vectors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models._shared.attention import sinusoids
from models._shared.softmax import token_losses


class Memory(NamedTuple):
    """An encoded context."""

    vectors: Tensor
    """[B, places, width]"""
    mask: Tensor
    """[B, places], false on padding."""
    summary: Tensor
    """[B, width]"""


class Attention(nn.Module):
    """Multi-head attention whose keys and values are computed apart, so that generating can keep them."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)

    def keys_and_values(self, vectors: Tensor) -> Tensor:
        """[B, places, width] to [B, 2 * heads, places, head width]."""
        return self.key_value(vectors).unflatten(2, (2 * self.heads, -1)).transpose(1, 2)

    def forward(
        self, vectors: Tensor, keys_and_values: Tensor, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        """[B, T, width] to the same shape. `mask` [B, places] is true on the keys to attend to."""
        query = self.query(vectors).unflatten(2, (self.heads, -1)).transpose(1, 2)
        keys, values = keys_and_values.chunk(2, dim=1)
        allowed = None if mask is None else mask[:, None, None]
        attended = F.scaled_dot_product_attention(query, keys, values, attn_mask=allowed, is_causal=causal)
        return self.output(attended.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    """Looks back over the reply with a GRU or self-attention, then at the context, then feeds forward."""

    def __init__(self, width: int, heads: int, recurrent: bool, dropout: float) -> None:
        super().__init__()
        self.past = nn.GRU(width, width, batch_first=True) if recurrent else Attention(width, heads)
        self.context = Attention(width, heads)
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, vectors: Tensor, memory: Memory, context_cache: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """New vectors [B, T, width], and the state after them.

        `vectors` are a reply from its start, or with a `state` its next token. `context_cache` holds this
        layer's keys and values of the memory.
        """
        past_norm, context_norm, feed_forward_norm = self.norms
        from_past, next_state = self._look_back(past_norm(vectors), memory, state)
        vectors = vectors + self.dropout(from_past)
        from_context = self.context(context_norm(vectors), context_cache, mask=memory.mask)
        vectors = vectors + self.dropout(from_context)
        fed_forward = self.feed_forward(feed_forward_norm(vectors))
        return vectors + self.dropout(fed_forward), next_state

    def _look_back(self, vectors: Tensor, memory: Memory, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """The state is the GRU's [1, B, width], or else the keys and values of the reply so far."""
        if isinstance(self.past, nn.GRU):
            if state is None:
                state = memory.summary[None].to(vectors.dtype).contiguous()
            return self.past(vectors, state)

        keys_and_values = self.past.keys_and_values(vectors)
        if state is not None:
            keys_and_values = torch.cat([state, keys_and_values], dim=2)
        return self.past(vectors, keys_and_values, causal=state is None), keys_and_values


class Decoder(nn.Module):
    """Its softmax shares the embeddings."""

    def __init__(
        self, embedding: nn.Embedding, layers: int, heads: int, recurrent: bool, dropout: float
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.recurrent = recurrent
        self.width = embedding.embedding_dim
        self.layers: Any = nn.ModuleList(Layer(self.width, heads, recurrent, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(self.width)
        self.dropout = nn.Dropout(dropout)
        self.bias = nn.Parameter(torch.zeros(embedding.num_embeddings))

    def forward(self, memory: Memory, response: Tensor, mask: Tensor) -> Tensor:
        """The loss of each real token of `response` [B, T] after its start token, as one vector."""
        states: list[Tensor | None] = [None] * len(self.layers)
        vectors = self._decode(response[:, :-1], memory, self._context_caches(memory), states, start=0)
        is_scored = mask[:, 1:]
        targets = response[:, 1:][is_scored]
        return token_losses(vectors[is_scored], self.embedding.weight, self.bias, targets)

    def generate(self, memory: Memory, special: Mapping[str, int], limit: int) -> Tensor:
        """Greedy replies, [B, up to `limit`], filled with the end token and with no other special one."""
        end = special["end"]
        banned = [token for token in special.values() if token not in (end, None)]
        context_caches = self._context_caches(memory)
        states: list[Tensor | None] = [None] * len(self.layers)

        tokens = torch.full((len(memory.mask),), special["start"], device=memory.mask.device)
        unfinished = torch.ones_like(tokens, dtype=torch.bool)
        written = []
        for place in range(limit):
            vectors = self._decode(tokens[:, None], memory, context_caches, states, start=place)
            logits = self._logits(vectors[unfinished, 0])
            logits[:, banned] = -torch.inf
            tokens = torch.full_like(tokens, end).masked_scatter(unfinished, logits.argmax(dim=1))
            written.append(tokens)
            unfinished = tokens != end
            if not unfinished.any():
                break
        return torch.stack(written, dim=1)

    def _context_caches(self, memory: Memory) -> list[Tensor]:
        """Each layer's keys and values of the memory."""
        return [layer.context.keys_and_values(memory.vectors) for layer in self.layers]

    def _decode(
        self,
        ids: Tensor,
        memory: Memory,
        context_caches: list[Tensor],
        states: list[Tensor | None],
        start: int,
    ) -> Tensor:
        """`ids` [B, T], from place `start` of the reply, to [B, T, width]. Moves `states` on past them."""
        vectors = self.embedding(ids) * self.width**0.5
        if not self.recurrent:
            places = start + torch.arange(ids.shape[1], device=ids.device)
            vectors = vectors + sinusoids(places, self.width)
        vectors = self.dropout(vectors)
        for number, layer in enumerate(self.layers):
            vectors, states[number] = layer(vectors, memory, context_caches[number], states[number])
        return self.norm(vectors)

    def _logits(self, vectors: Tensor) -> Tensor:
        """[..., width] to [..., vocabulary]."""
        return F.linear(vectors, self.embedding.weight, self.bias)
