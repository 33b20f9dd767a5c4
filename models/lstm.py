"""An LSTM language model (Zaremba et al., 2014), with tied or untied embeddings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.core.errors import require_at_least
from models._shared.language import Head, LanguageModel


class LSTM(LanguageModel):
    """Carries its hidden and cell states from batch to batch.

    Args:
        sizes: `LanguageModelDataModule.sizes`.
        embedding: The width of the embeddings.
        hidden: The width of each layer.
        layers: The number of layers.
        dropout: On the embeddings, between the layers and on the output.
        tied: Share the embeddings with the softmax. An adaptive softmax is never tied.
        cutoffs: The clusters of an adaptive softmax. Unset: adaptive from 100,000 symbols on.
        init: Weights start uniformly between -init and init.
        lr: Adam's learning rate.
        predictions: The file that predict writes, under the Trainer's default_root_dir.
    """

    def __init__(
        self,
        sizes: dict[str, Any],
        embedding: int = 200,
        hidden: int = 200,
        layers: int = 2,
        dropout: float = 0.2,
        tied: bool = True,
        cutoffs: Sequence[int] | None = None,
        init: float = 0.1,
        lr: float = 2e-3,
        predictions: str = "prediction.csv",
    ) -> None:
        predictions = str(predictions)
        super().__init__(sizes)
        self.save_hyperparameters()
        require_at_least(1, embedding=embedding, hidden=hidden, layers=layers)
        self.embedding = nn.Embedding(sizes["vocabulary"], embedding)
        self.lstm = nn.LSTM(embedding, hidden, layers, batch_first=True, dropout=dropout if layers > 1 else 0)
        self.dropout = nn.Dropout(dropout)
        self.head = Head(self.embedding, hidden, tied, cutoffs)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -init, init)

    def encode(self, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """The state is [B, 2, layers, hidden]."""
        vectors, kept = self.dropout(self.embedding(inputs)), inputs.shape[1] - self.context_length
        pair = None if state is None else tuple(state.movedim(0, 2).contiguous())
        outputs, pair = self.lstm(vectors[:, :kept], pair)
        if self.context_length:
            outputs = torch.cat([outputs, self.lstm(vectors[:, kept:], pair)[0]], 1)
        return self.dropout(outputs), torch.stack(pair).movedim(2, 0)
