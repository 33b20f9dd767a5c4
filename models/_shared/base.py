"""What every reference model does alike."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torchmetrics import Metric

from datamodules.core.runtime.predictions import Predictions


class ReferenceModel(LightningModule):
    """A subclass saves `lr` and `predictions` among its hyperparameters, and adds rows to `_predictions`."""

    def __init__(self) -> None:
        super().__init__()
        self._predictions = Predictions()

    @property
    def _data(self) -> Any:
        """None if the Trainer was given bare loaders."""
        return getattr(self.trainer, "datamodule", None)

    def setup(self, stage: str) -> None:
        """After `validate`, the metrics hold inference tensors, which `fit` could not update."""
        for metric in self.modules():
            if isinstance(metric, Metric):
                metric.reset()

    def on_predict_end(self) -> None:
        self._predictions.write_csv(self.trainer, self.hparams["predictions"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.hparams["lr"])
