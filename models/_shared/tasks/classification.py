"""Classification and regression of a table's rows."""

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from datamodules import DataError, TableBatch
from models._shared.base import ReferenceModel
from models._shared.metrics import RegressionError


class ClassificationTask(ReferenceModel):
    """Trains with cross-entropy, or with the squared error of standardised targets if there are no classes.

    A model supplies `logits`.
    """

    feature_mean: Tensor
    feature_std: Tensor
    target: Tensor
    """[2], the mean and the standard deviation of a regression's training targets."""

    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.classes: list[str] = sizes["classes"]
        if not sizes["task"] or len(self.classes) == 1:
            raise DataError("A model needs a label column with two or more values in the training file.")
        features = sizes.get("features", {"mean": [], "std": []})
        labels = sizes.get("labels", {"mean": 0, "std": 1})
        self.feature_count = len(features["mean"])
        self.output_count = len(self.classes) if self.classes else 1
        self.register_buffer("feature_mean", torch.tensor(features["mean"]))
        self.register_buffer("feature_std", torch.tensor(features["std"]))
        self.register_buffer("target", torch.tensor([labels["mean"], labels["std"]], dtype=torch.float32))
        self.metrics: Any = nn.ModuleDict()
        for split in ("val", "test"):
            self.metrics[split] = self._new_metrics(target_std=labels["std"])

    def _new_metrics(self, target_std: float) -> nn.ModuleDict:
        if not self.classes:
            mae = RegressionError(power=1, scale=target_std)
            rmse = RegressionError(power=2, scale=target_std)
            return nn.ModuleDict({"mae": mae, "rmse": rmse})
        accuracy = MulticlassAccuracy(len(self.classes), average="micro", validate_args=False)
        macro_f1 = MulticlassF1Score(len(self.classes), average="macro", validate_args=False)
        return nn.ModuleDict({"accuracy": accuracy, "macro_f1": macro_f1})

    def logits(self, batch: TableBatch) -> Tensor:
        """[B, output_count] for B of 1 or more. In a regression, the standardised target."""
        raise NotImplementedError

    def standardize(self, features: Tensor) -> Tensor:
        """[B, feature_count], by the training rows' statistics."""
        return (features - self.feature_mean) / self.feature_std

    def forward(self, batch: TableBatch) -> Tensor:
        """Logits [B, classes], or targets [B] in the label's own unit."""
        if len(batch.inputs["attention_mask"]):
            outputs = self.logits(batch).float()
        else:
            outputs = self.target.new_zeros(0, self.output_count)
        if self.classes:
            return outputs
        target_mean, target_std = self.target
        return outputs[:, 0] * target_std + target_mean

    def training_step(self, batch: Any) -> Tensor:
        outputs = self(batch)
        if self.classes:
            loss = F.cross_entropy(outputs, batch.labels)
        else:
            _, target_std = self.target
            errors = (outputs - batch.labels) / target_std
            loss = errors.square().mean()
        self.log("train/loss", loss, batch_size=len(outputs), prog_bar=True)
        return loss

    def validation_step(self, batch: TableBatch) -> None:
        self._evaluate(batch, "val")

    def test_step(self, batch: TableBatch) -> None:
        self._evaluate(batch, "test")

    def _evaluate(self, batch: TableBatch, split: str) -> None:
        outputs = self(batch)
        predictions = outputs.argmax(dim=1) if self.classes else outputs
        for name, metric in self.metrics[split].items():
            if len(predictions):
                metric.update(predictions, batch.labels)
            self.log(f"{split}/{name}", metric, batch_size=len(predictions), prog_bar=True)

    def predict_step(self, batch: TableBatch) -> Tensor:
        """Logits [B, classes], or targets [B] in the label's own unit."""
        return self(batch)

    def prediction_columns(self, batch: TableBatch, output: Tensor) -> dict[str, Any]:
        """The likeliest class, its probability and that of every class; or the predicted target."""
        if not self.classes:
            return {"prediction": output}
        probabilities = output.softmax(dim=1).cpu()
        best_probability, best_class = probabilities.max(dim=1)
        columns = {
            "prediction": pa.array(self.classes).take(best_class.numpy()),
            "probability": best_probability,
        }
        for name, column in zip(self.classes, probabilities.numpy().T, strict=True):
            columns[f"probability_{name}"] = column
        return columns

    def learning_rate(self) -> float:
        return self.hparams["lr"]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.learning_rate(), fused=self.may_fuse_optimizer)
