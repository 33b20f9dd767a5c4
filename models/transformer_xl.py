"""Transformer-XL (Dai et al., 2019): attention over a memory of earlier batches, by relative position."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules.core.errors import require_at_least
from models._shared.attention import require_heads, sinusoids
from models._shared.language import Head, LanguageModel


class RelativeAttention(nn.Module):
    """Scores a key by its content and by its distance, each against the query plus a learnt bias."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.distance, self.output = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))
        self.distance_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))

    def forward(self, seen: Tensor, positions: Tensor, distances: Tensor) -> Tensor:
        """The last T of `seen` [B, K, width] attend to it. `distances` is [T, K], negative for the future."""
        query = self._by_head(self.query(seen[:, -len(distances) :]))
        key, value = map(self._by_head, self.key_value(seen).chunk(2, -1))
        by_distance = (query + self.distance_bias) @ self._by_head(self.distance(positions)).mT
        bias = by_distance.gather(-1, distances.clamp(min=0).expand_as(by_distance)) / query.shape[-1] ** 0.5
        bias = bias.masked_fill(distances < 0, -torch.inf)
        mixed = F.scaled_dot_product_attention((query + self.content_bias).to(key.dtype), key, value, bias)
        return self.output(mixed.transpose(1, 2).flatten(2))

    def _by_head(self, vectors: Tensor) -> Tensor:
        return vectors.unflatten(-1, (self.heads, -1)).transpose(-2, -3)


class Layer(nn.Module):
    """Normalises before each part, which trains without a warm-up."""

    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), RelativeAttention(width, heads)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, seen: Tensor, positions: Tensor, distances: Tensor) -> Tensor:
        vectors = seen[:, -len(distances) :] + self.dropout(
            self.attention(self.norm(seen), positions, distances)
        )
        return vectors + self.dropout(self.feed_forward(vectors))


class TransformerXL(LanguageModel):
    """Carries each layer's last inputs from batch to batch.

    Args:
        sizes: `LanguageModelDataModule.sizes`.
        width: The width of the embeddings and of each layer.
        layers: The number of layers.
        heads: The number of attention heads.
        inner: The hidden width of each feed-forward part.
        memory_length: How many earlier positions each layer remembers. It may differ from training's.
        dropout: On the embeddings, after each part of a layer and on the output.
        tied: Share the embeddings with the softmax. An adaptive softmax is never tied.
        cutoffs: The clusters of an adaptive softmax. Unset: adaptive from 100,000 symbols on.
        lr: Adam's learning rate.
        predictions: The file that predict writes, under the Trainer's default_root_dir.
    """

    def __init__(
        self,
        sizes: dict[str, Any],
        width: int = 256,
        layers: int = 4,
        heads: int = 4,
        inner: int = 1024,
        memory_length: int = 128,
        dropout: float = 0.1,
        tied: bool = True,
        cutoffs: Sequence[int] | None = None,
        lr: float = 5e-4,
        predictions: str = "prediction.csv",
    ) -> None:
        predictions = str(predictions)
        super().__init__(sizes)
        self.save_hyperparameters()
        require_at_least(1, width=width, layers=layers, heads=heads, inner=inner)
        require_at_least(0, memory_length=memory_length)
        require_heads(width, heads)
        self.memory_length = memory_length
        self.embedding = nn.Embedding(sizes["vocabulary"], width)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.layers = nn.ModuleList(Layer(width, heads, inner, dropout) for _ in range(layers))
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.head = Head(self.embedding, width, tied, cutoffs)

    def encode(self, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """The state is [B, layers, up to memory_length, width]."""
        width = self.embedding.embedding_dim
        vectors = self.dropout(self.embedding(inputs) * width**0.5)
        if state is None:
            state = vectors.new_zeros(len(inputs), len(self.layers), 0, width)
        places = torch.arange(state.shape[2] + inputs.shape[1], device=inputs.device)
        positions = sinusoids(places, width).to(vectors.dtype)
        distances = places[state.shape[2] :, None] - places
        end, memories = len(places) - self.context_length, []
        for layer, memory in zip(self.layers, state.unbind(1), strict=True):
            seen = torch.cat([memory, vectors], 1)
            memories.append(seen[:, max(end - self.memory_length, 0) : end].detach())
            vectors = layer(seen, positions, distances)
        return self.dropout(self.norm(vectors)), torch.stack(memories, 1)
