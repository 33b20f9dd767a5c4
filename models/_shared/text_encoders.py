"""Encoders from tokens [rows, length] and their mask to vectors [rows, width]."""

from typing import Any

import torch
from torch import Tensor, nn

from models._shared.attention import AdditiveAttention, AttentiveEncoder, LengthGroups


class WordEncoder(nn.Module):
    """Embeddings and self-attention, trained from scratch."""

    def __init__(
        self, vocabulary: int, embedding: int, heads: int, head_width: int, query: int, dropout: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(vocabulary, embedding) * 0.1)
        self.encoder = AttentiveEncoder(
            width=embedding, heads=heads, head_width=head_width, query=query, dropout=dropout
        )

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """[rows, length] to [rows, heads * head_width]."""
        return self.encoder(self.embedding, tokens, mask)


class PretrainedEncoder(nn.Module):
    """A Hugging Face encoder, pooled by additive attention."""

    def __init__(self, model: Any, width: int, query: int) -> None:
        super().__init__()
        self.model = model
        self.additive = AdditiveAttention(model.config.hidden_size, query)
        self.project = nn.Linear(model.config.hidden_size, width)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """[rows, length] to [rows, width]."""
        if not len(tokens):
            return self.project.weight.new_zeros(0, self.project.out_features)
        groups = LengthGroups.of(mask)
        vectors = []
        for group_tokens, group_mask in zip(groups.cut(tokens), groups.masks, strict=True):
            output = self.model(input_ids=group_tokens, attention_mask=group_mask.long())
            pooled = self.additive(output.last_hidden_state, group_mask)
            vectors.append(self.project(pooled))
        return groups.restore(vectors)
