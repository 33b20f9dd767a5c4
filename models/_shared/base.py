"""What every reference model does alike."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torchmetrics import Metric

from datamodules import PredictionWriter
from models._shared import vocabulary_check


class ReferenceModel(LightningModule):
    """The base of every task. A model saves `sizes`, `lr` and `predictions` among its hyperparameters.

    It writes its predictions to the file `predictions`, and refuses the weights of another vocabulary.
    """

    writes_predictions = True
    """Tells the CLI not to add a `PredictionWriter`."""

    def __init__(self) -> None:
        super().__init__()
        self._writer: PredictionWriter | None = None
        self.register_state_dict_post_hook(vocabulary_check.record_in_state_dict)
        self.register_load_state_dict_pre_hook(vocabulary_check.check_state_dict)

    @property
    def _datamodule(self) -> Any:
        """None if the Trainer was given bare loaders."""
        return getattr(self.trainer, "datamodule", None)

    @property
    def may_fuse_optimizer(self) -> bool:
        """Under mixed precision, Lightning does not clip the gradients of a fused optimiser."""
        trainer = self._trainer
        return trainer is None or not (trainer.gradient_clip_val and "mixed" in trainer.precision)

    def setup(self, stage: str) -> None:
        """After `validate`, the metrics hold inference tensors, which `fit` could not update."""
        for module in self.modules():
            if isinstance(module, Metric):
                module.reset()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.hparams["lr"])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A subclass that overrides this must call it."""
        vocabulary_check.check_checkpoint(self, checkpoint)

    # The model calls its writer itself. One from `configure_callbacks` would stay on the Trainer, and write
    # for the next model too.

    def on_predict_start(self) -> None:
        """A `PredictionWriter` among the Trainer's callbacks takes the place of the model's own."""
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        if any(isinstance(callback, PredictionWriter) for callback in callbacks):
            self._writer = None
        else:
            self._writer = PredictionWriter(self.hparams["predictions"])
            self._writer.on_predict_start(self.trainer, self)

    def on_predict_batch_end(self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if self._writer is not None:
            self._writer.on_predict_batch_end(self.trainer, self, outputs, batch, batch_idx, dataloader_idx)

    def on_predict_end(self) -> None:
        if self._writer is not None:
            self._writer.on_predict_end(self.trainer, self)
        self._writer = None
