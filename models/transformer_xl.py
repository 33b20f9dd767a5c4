"""Transformer-XL (Dai et al., 2019): attention over a memory of earlier batches, by relative position."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules.core.errors import require_at_least
from models._shared.attention import require_heads, sinusoids
from models._shared.softmax import Head
from models._shared.tasks.language import LanguageTask


class RelativeAttention(nn.Module):
    """Scores a key by its content and by its distance, each against the query plus a learnt bias."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias=False)
        self.distance = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))
        self.distance_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))

    def forward(self, seen: Tensor, positions: Tensor, distances: Tensor) -> Tensor:
        """The last T of `seen` [B, K, width] attend to all of it, which gives [B, T, width].

        `positions` [K, width] encodes each distance. `distances` is [T, K], and negative for the future.
        """
        length = len(distances)
        query = self._by_head(self.query(seen[:, -length:]))
        key, value = self.key_value(seen).chunk(2, dim=-1)
        key = self._by_head(key)
        value = self._by_head(value)

        distance_query = query + self.distance_bias
        distance_keys = self._by_head(self.distance(positions))
        scores_by_distance = distance_query @ distance_keys.mT
        distance_of_key = distances.clamp(min=0).expand_as(scores_by_distance)
        head_width = query.shape[-1]
        distance_scores = scores_by_distance.gather(-1, distance_of_key) / head_width**0.5
        distance_scores = distance_scores.masked_fill(distances < 0, -torch.inf)

        content_query = (query + self.content_bias).to(key.dtype)
        attended = F.scaled_dot_product_attention(content_query, key, value, attn_mask=distance_scores)
        return self.output(attended.transpose(1, 2).flatten(2))

    def _by_head(self, vectors: Tensor) -> Tensor:
        """[..., length, width] to [..., heads, length, head width]."""
        return vectors.unflatten(-1, (self.heads, -1)).transpose(-2, -3)


class Layer(nn.Module):
    """Normalises before each part, which trains without a warm-up."""

    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = RelativeAttention(width, heads)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, seen: Tensor, positions: Tensor, distances: Tensor) -> Tensor:
        """[B, K, width] to [B, T, width], with the arguments of `RelativeAttention`."""
        length = len(distances)
        vectors = seen[:, -length:]
        attended = self.attention(self.norm(seen), positions, distances)
        vectors = vectors + self.dropout(attended)
        return vectors + self.dropout(self.feed_forward(vectors))


class TransformerXL(LanguageTask):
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
        super().__init__(sizes)
        predictions = str(predictions)  # a checkpoint that holds a Path cannot be loaded with weights_only
        self.save_hyperparameters()
        require_at_least(1, width=width, layers=layers, heads=heads, inner=inner)
        require_at_least(0, memory_length=memory_length)
        require_heads(width, heads)
        self.memory_length = memory_length
        self.embedding = nn.Embedding(sizes["vocabulary"], width)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.layers = nn.ModuleList(Layer(width, heads, inner, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.head = Head(self.embedding, width=width, tied=tied, cutoffs=cutoffs)

    def encode(self, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Vectors [B, T, width] for `inputs` [B, T]. The state is [B, layers, up to memory_length, width]."""
        width = self.embedding.embedding_dim
        vectors = self.dropout(self.embedding(inputs) * width**0.5)
        if state is None:
            state = vectors.new_zeros(len(inputs), len(self.layers), 0, width)
        remembered = state.shape[2]
        places = torch.arange(remembered + inputs.shape[1], device=inputs.device)
        positions = sinusoids(places, width).to(vectors.dtype)
        distances = places[remembered:, None] - places

        # The next batch reads the last `context_length` inputs again, so the memory ends before them.
        memory_end = len(places) - self.context_length
        memory_start = max(memory_end - self.memory_length, 0)
        next_memories = []
        for layer, memory in zip(self.layers, state.unbind(dim=1), strict=True):
            seen = torch.cat([memory, vectors], dim=1)
            next_memories.append(seen[:, memory_start:memory_end].detach())
            vectors = layer(seen, positions, distances)
        return self.dropout(self.norm(vectors)), torch.stack(next_memories, dim=1)
