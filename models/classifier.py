"""A text classifier or regressor: a small encoder from scratch, or any Hugging Face encoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules import TableBatch
from datamodules.core.errors import require_at_least
from models._shared.pretrained import build_encoder
from models._shared.tasks.classification import ClassificationTask


class ConvolutionalEncoder(nn.Module):
    """Embeddings, each mixed with its neighbours by residual convolutions."""

    def __init__(self, vocabulary: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(vocabulary, width) * 0.1)
        self.types = nn.Parameter(torch.randn(2, width) * 0.1)
        self.layers = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(layers))
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """[B, T] to [B, T, width]."""
        if token_type_ids is None:
            type_vectors = self.types[0]
        else:
            type_vectors = F.embedding(token_type_ids.clamp(max=1), self.types)
        vectors = self.dropout(F.embedding(input_ids, self.tokens) + type_vectors)
        for layer in self.layers:
            padded = F.pad(vectors * attention_mask[..., None], (0, 0, 1, 1))
            previous = padded[:, :-2]
            current = padded[:, 1:-1]
            following = padded[:, 2:]
            windows = torch.cat([previous, current, following], dim=2)
            vectors = vectors + layer(windows).relu()
        return vectors


class Classifier(ClassificationTask):
    """Pools an encoder's vectors by their mean and their maximum, adds the numeric features, and projects.

    Args:
        sizes: `TableDataModule.sizes`.
        encoder: A Hugging Face name or folder. The data needs the same tokenizer. Unset: a small new one.
        width: The small encoder's width.
        layers: The small encoder's number of convolutions.
        dropout: On the small encoder's embeddings, and on the pooled vector.
        lr: Adam's learning rate. Unset: 1e-3, or 3e-5 for a Hugging Face encoder.
        predictions: The file that predict writes, under the Trainer's default_root_dir.
        encoder_config: Filled in by the model, so that its checkpoints need no encoder files. Leave it unset.
    """

    encoder: Any

    def __init__(
        self,
        sizes: dict[str, Any],
        encoder: str | None = None,
        width: int = 128,
        layers: int = 1,
        dropout: float = 0.3,
        lr: float | None = None,
        predictions: str = "prediction.csv",
        encoder_config: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(sizes)
        # A checkpoint that holds a Path cannot be loaded with weights_only.
        encoder = None if encoder is None else str(encoder)
        predictions = str(predictions)
        self.save_hyperparameters()
        require_at_least(1, width=width)

        if encoder:
            model, self.hparams["encoder_config"] = build_encoder(encoder, sizes["tokenizer"], encoder_config)
            self.encoder = model
            encoder_width = model.config.hidden_size
        else:
            self.encoder = ConvolutionalEncoder(
                sizes["vocabulary"], width=width, layers=layers, dropout=dropout
            )
            encoder_width = width
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(2 * encoder_width + self.feature_count, self.output_count)

    def logits(self, batch: TableBatch) -> Tensor:
        """[B, classes], or [B, 1] in a regression."""
        encoded = self.encoder(**batch.inputs)
        vectors = encoded if isinstance(encoded, Tensor) else encoded.last_hidden_state
        pooled = self.dropout(_mean_and_maximum(vectors, batch.inputs["attention_mask"]))
        if batch.features is not None:
            pooled = torch.cat([pooled, self.standardize(batch.features)], dim=1)
        return self.output(pooled)

    def learning_rate(self) -> float:
        if self.hparams["lr"]:
            return self.hparams["lr"]
        return 3e-5 if self.hparams["encoder"] else 1e-3


def _mean_and_maximum(vectors: Tensor, mask: Tensor) -> Tensor:
    """[B, T, width] to [B, 2 * width], over the places where `mask` [B, T] is true. Empty rows get zeros."""
    is_real = mask[..., None]
    vectors = vectors.where(is_real, 0)
    maximum = vectors.masked_fill(~is_real, -torch.inf).amax(dim=1)
    maximum = maximum.where(is_real.any(dim=1), 0)
    mean = vectors.sum(dim=1) / is_real.sum(dim=1).clamp(min=1)
    return torch.cat([mean, maximum], dim=1)
