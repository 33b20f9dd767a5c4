"""The decoder of every dialogue model: it writes a reply while attending to an encoder's vectors."""

from collections.abc import Mapping
from typing import NamedTuple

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
    summary: Tensor
    """[B, width]"""


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)

    def remember(self, vectors: Tensor) -> Tensor:
        """Keys and values, [B, 2 * heads, places, head width]."""
        return self.key_value(vectors).unflatten(2, (2 * self.heads, -1)).transpose(1, 2)

    def forward(
        self, vectors: Tensor, known: Tensor, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        query = self.query(vectors).unflatten(2, (self.heads, -1)).transpose(1, 2)
        keys, values = known.chunk(2, 1)
        allowed = None if mask is None else mask[:, None, None]
        mixed = F.scaled_dot_product_attention(query, keys, values, allowed, is_causal=causal)
        return self.output(mixed.transpose(1, 2).flatten(2))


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
        self, vectors: Tensor, memory: Memory, known: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`vectors` are a reply from its start, or with a `state` its next token."""
        normal = self.norms[0](vectors)
        if isinstance(self.past, nn.GRU):
            past, after = self.past(
                normal, memory.summary[None].to(normal.dtype).contiguous() if state is None else state
            )
        else:
            after = self.past.remember(normal)
            after = after if state is None else torch.cat([state, after], 2)
            past = self.past(normal, after, causal=state is None)
        vectors = vectors + self.dropout(past)
        vectors = vectors + self.dropout(self.context(self.norms[1](vectors), known, memory.mask))
        return vectors + self.dropout(self.feed_forward(self.norms[2](vectors))), after


class Decoder(nn.Module):
    """Its softmax shares the embeddings."""

    def __init__(
        self, embedding: nn.Embedding, layers: int, heads: int, recurrent: bool, dropout: float
    ) -> None:
        super().__init__()
        self.embedding, self.recurrent, self.width = embedding, recurrent, embedding.embedding_dim
        self.layers = nn.ModuleList(Layer(self.width, heads, recurrent, dropout) for _ in range(layers))
        self.norm, self.dropout = nn.LayerNorm(self.width), nn.Dropout(dropout)
        self.bias = nn.Parameter(torch.zeros(embedding.num_embeddings))

    def _remember(self, memory: Memory) -> list[Tensor]:
        return [layer.context.remember(memory.vectors) for layer in self.layers]  # type: ignore[union-attr,operator]

    def _decode(
        self, ids: Tensor, place: int, memory: Memory, known: list[Tensor], states: list[Tensor | None]
    ) -> Tensor:
        """Moves `states` on past `ids`, which start at `place`."""
        vectors = self.embedding(ids) * self.width**0.5
        if not self.recurrent:
            vectors = vectors + sinusoids(place + torch.arange(ids.shape[1], device=ids.device), self.width)
        vectors = self.dropout(vectors)
        for number, layer in enumerate(self.layers):
            vectors, states[number] = layer(vectors, memory, known[number], states[number])
        return self.norm(vectors)

    def _logits(self, vectors: Tensor) -> Tensor:
        return F.linear(vectors, self.embedding.weight, self.bias)

    def forward(self, memory: Memory, response: Tensor, mask: Tensor) -> Tensor:
        """The loss of each real token after the start token, as one vector. Padding skips the softmax."""
        vectors = self._decode(response[:, :-1], 0, memory, self._remember(memory), [None] * len(self.layers))
        scored = mask[:, 1:]
        return token_losses(vectors[scored], self.embedding.weight, self.bias, response[:, 1:][scored])

    def generate(self, memory: Memory, special: Mapping[str, int], limit: int) -> Tensor:
        """Greedy replies, [B, up to `limit`], filled with the end token and with no other special one."""
        end, known = special["end"], self._remember(memory)
        banned = [token for token in {*special.values()} - {end} if token is not None]
        states: list[Tensor | None] = [None] * len(self.layers)
        written = [torch.full((len(memory.mask),), special["start"], device=memory.mask.device)]
        going = torch.ones_like(written[0], dtype=torch.bool)
        while len(written) <= limit and going.any():
            vectors = self._decode(written[-1][:, None], len(written) - 1, memory, known, states)
            logits = self._logits(vectors[going, 0])
            logits[:, banned] = -torch.inf
            written.append(torch.full_like(written[0], end).masked_scatter(going, logits.argmax(1)))
            going = written[-1] != end
        return torch.stack(written[1:], 1)
