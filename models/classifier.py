"""A text classifier or regressor: a small encoder from scratch, or any Hugging Face encoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from datamodules import DataError, TableBatch
from datamodules.core.errors import require_at_least
from models._shared.base import ReferenceModel
from models._shared.metrics import ExactMean
from models._shared.text_encoders import load_encoder


class ConvolutionalEncoder(nn.Module):
    """Embeddings, each mixed with its neighbours by residual convolutions."""

    def __init__(self, vocabulary: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.tokens, self.types = (nn.Parameter(torch.randn(size, width) * 0.1) for size in (vocabulary, 2))
        self.layers = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(layers))
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        types = (
            self.types[0] if token_type_ids is None else F.embedding(token_type_ids.clamp(max=1), self.types)
        )
        vectors = self.dropout(F.embedding(input_ids, self.tokens) + types)
        for layer in self.layers:
            padded = F.pad(vectors * attention_mask[..., None], (0, 0, 1, 1))
            vectors = vectors + layer(torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], 2)).relu()
        return vectors


class Error(ExactMean):
    """The mean absolute error (power 1) or the root mean squared one (2), from errors in units of `scale`."""

    higher_is_better = False

    def __init__(self, power: int, scale: float) -> None:
        super().__init__()
        self.power, self.scale = power, scale

    def update(self, predictions: Tensor, targets: Tensor) -> None:  # type: ignore[override]
        super().update(((predictions - targets) / self.scale).abs() ** self.power)

    def compute(self) -> Tensor:
        return super().compute() ** (1 / self.power) * self.scale


class Classifier(ReferenceModel):
    """Pools an encoder's vectors by their mean and their maximum, adds the numeric features, and projects.

    Args:
        sizes: `TableDataModule.sizes`.
        encoder: A Hugging Face name or folder. The data needs the same tokenizer. Unset: a small new one.
        width: The small encoder's width.
        layers: The small encoder's number of convolutions.
        dropout: On the small encoder's embeddings, and on the pooled vector.
        lr: Adam's learning rate. Unset: 1e-3, or 3e-5 for a Hugging Face encoder.
        predictions: The file that predict writes, under the Trainer's default_root_dir.
    """

    encoder: Any
    feature_mean: Tensor
    feature_std: Tensor

    def __init__(
        self,
        sizes: dict[str, Any],
        encoder: str | None = None,
        width: int = 128,
        layers: int = 1,
        dropout: float = 0.3,
        lr: float | None = None,
        predictions: str = "prediction.csv",
    ) -> None:
        super().__init__()
        encoder, predictions = encoder and str(encoder), str(predictions)
        self.save_hyperparameters()
        require_at_least(1, width=width)
        self.classes: list[str] = sizes["classes"]
        if not sizes["task"] or len(self.classes) == 1:
            raise DataError("A model needs a label column with two or more values in the training file.")
        self.encoder = (
            load_encoder(encoder, sizes["tokenizer"])
            if encoder
            else ConvolutionalEncoder(sizes["vocabulary"], width, layers, dropout)
        )
        features, target = (
            sizes.get("features", {"mean": [], "std": []}),
            sizes.get("labels", {"mean": 0, "std": 1}),
        )
        for name, values in {"feature_mean": features["mean"], "feature_std": features["std"]}.items():
            self.register_buffer(name, torch.tensor(values))
        self.register_buffer("target", torch.tensor([target["mean"], target["std"]], dtype=torch.float32))
        config = getattr(self.encoder, "config", None)
        pooled = 2 * (config.hidden_size if config else width)
        self.dropout, self.output = (
            nn.Dropout(dropout),
            nn.Linear(pooled + len(features["mean"]), len(self.classes) or 1),
        )
        self.metrics: Any = nn.ModuleDict({split: self._metrics(target["std"]) for split in ("val", "test")})

    def _metrics(self, scale: float) -> nn.ModuleDict:
        if not self.classes:
            return nn.ModuleDict({"mae": Error(1, scale), "rmse": Error(2, scale)})
        accuracy = MulticlassAccuracy(len(self.classes), average="micro", validate_args=False)
        return nn.ModuleDict(
            {"accuracy": accuracy, "macro_f1": MulticlassF1Score(len(self.classes), validate_args=False)}
        )

    def forward(self, batch: TableBatch) -> Tensor:
        """Logits [B, classes], or targets [B] in the label's own unit."""
        mask = batch.inputs["attention_mask"][..., None]
        if not len(mask):
            outputs = self.output.weight.new_zeros(0, self.output.out_features)
        else:
            vectors = self.encoder(**batch.inputs)
            vectors = (vectors if isinstance(vectors, Tensor) else vectors.last_hidden_state).where(mask, 0)
            peak = vectors.masked_fill(~mask, -torch.inf).amax(1).where(mask.any(1), 0)
            parts = [self.dropout(torch.cat([vectors.sum(1) / mask.sum(1).clamp(min=1), peak], 1))]
            if batch.features is not None:
                parts.append((batch.features - self.feature_mean) / self.feature_std)
            outputs = self.output(torch.cat(parts, 1)).float()
        mean, std = self.get_buffer("target")
        return outputs if self.classes else outputs[:, 0] * std + mean

    def training_step(self, batch: Any) -> Tensor:
        outputs, std = self(batch), self.get_buffer("target")[1]
        loss = (
            F.cross_entropy(outputs, batch.labels)
            if self.classes
            else ((outputs - batch.labels) / std).square().mean()
        )
        self.log("train/loss", loss, batch_size=len(outputs), prog_bar=True)
        return loss

    def validation_step(self, batch: TableBatch) -> None:
        self._evaluate(batch, "val")

    def test_step(self, batch: TableBatch) -> None:
        self._evaluate(batch, "test")

    def _evaluate(self, batch: TableBatch, split: str) -> None:
        outputs = self(batch)
        for name, metric in self.metrics[split].items():
            if len(outputs):
                metric.update(outputs.argmax(1) if self.classes else outputs, batch.labels)
            self.log(f"{split}/{name}", metric, batch_size=len(outputs), prog_bar=True)

    def predict_step(self, batch: TableBatch) -> Tensor:
        outputs = self(batch)
        if self.classes:
            probability, best = outputs.softmax(1).max(1)
            names = [self.classes[number] for number in best.tolist()]
            self._predictions.add(batch.example_id, prediction=names, probability=probability)
        else:
            self._predictions.add(batch.example_id, prediction=outputs)
        return outputs

    def configure_optimizers(self) -> torch.optim.Optimizer:
        lr = self.hparams["lr"] or (3e-5 if self.hparams["encoder"] else 1e-3)
        return torch.optim.Adam(self.parameters(), lr=lr, fused=True)
