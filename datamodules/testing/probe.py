"""A model that records its batches, and ways to compare them."""

import hashlib
from collections.abc import Iterable
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torchmetrics import MeanMetric


def digest(value: Any) -> str:
    """Changes with any value, shape or dtype anywhere in a batch."""
    if isinstance(value, torch.Tensor):
        value = value.dtype, value.shape, value.numpy().tobytes()
    elif isinstance(value, dict):
        value = {key: digest(item) for key, item in value.items()}
    elif isinstance(value, tuple | list):
        value = [digest(item) for item in value]
    return hashlib.sha1(repr(value).encode()).hexdigest()[:12]


def digests(batches: Iterable[Any]) -> list[str]:
    return [digest(batch) for batch in batches]


def ids_of(batches: Iterable[Any]) -> list[int]:
    return [number for batch in batches for number in batch.example_id.tolist()]


class Probe(LightningModule):
    """Knows nothing of the project. It records its batches, and its weights depend on their order."""

    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(-1, 1, 8))
        self.dropout = torch.nn.Dropout(dropout)
        self.mean_id = MeanMetric().set_dtype(torch.float64)
        self.trained: list[list[int]] = []
        self.digests: list[str] = []
        self.evaluated: list[list[int]] = []

    def training_step(self, batch: Any) -> torch.Tensor:
        self.trained.append(batch.example_id.tolist())
        self.digests.append(digest(batch))
        features = (batch.example_id[:, None] * torch.arange(1, 9)).sin()
        return (self.dropout(features) @ self.weight - batch.example_id.cos()).square().mean()

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self.evaluated.append(batch.example_id.tolist())
        self.mean_id.update(batch.example_id.double())
        self.log("mean_id", self.mean_id, batch_size=len(batch.example_id))

    test_step = validation_step

    def predict_step(self, batch: Any) -> torch.Tensor:
        return batch.example_id

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=0.05)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)
        return [optimizer], [schedule]


def quiet_trainer(**options: Any) -> Trainer:
    quiet: dict[str, Any] = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults: dict[str, Any] = {
        "accelerator": "cpu",
        "enable_checkpointing": False,
        "num_sanity_val_steps": 0,
    }
    return Trainer(**(quiet | defaults | options))
