"""An LSTM language model (Zaremba et al., 2014), with tied or untied embeddings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.core.errors import require_at_least
from models._shared.softmax import Head
from models._shared.tasks.language import LanguageTask


class LSTM(LanguageTask):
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
        super().__init__(sizes)
        predictions = str(predictions)  # a checkpoint that holds a Path cannot be loaded with weights_only
        self.save_hyperparameters()
        require_at_least(1, embedding=embedding, hidden=hidden, layers=layers)
        self.embedding = nn.Embedding(sizes["vocabulary"], embedding)
        dropout_between_layers = dropout if layers > 1 else 0
        self.lstm = nn.LSTM(
            embedding, hidden, num_layers=layers, batch_first=True, dropout=dropout_between_layers
        )
        self.dropout = nn.Dropout(dropout)
        self.head = Head(self.embedding, width=hidden, tied=tied, cutoffs=cutoffs)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -init, init)

    def encode(self, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Vectors [B, T, hidden] for `inputs` [B, T]. The state is [B, 2, layers, hidden]."""
        vectors = self.dropout(self.embedding(inputs))
        hidden_and_cell = None
        if state is not None:
            hidden, cell = state.movedim(0, 2).contiguous()
            hidden_and_cell = (hidden, cell)

        # The next batch reads the last `context_length` inputs again, so the state is taken before them.
        carry_at = inputs.shape[1] - self.context_length
        outputs, hidden_and_cell = self.lstm(vectors[:, :carry_at], hidden_and_cell)
        if self.context_length:
            last_outputs, _ = self.lstm(vectors[:, carry_at:], hidden_and_cell)
            outputs = torch.cat([outputs, last_outputs], dim=1)
        next_state = torch.stack(hidden_and_cell).movedim(2, 0)
        return self.dropout(outputs), next_state
