"""Click prediction: the probability that each row's label is 1."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules import CriteoBatch, DataError
from models._shared.base import ReferenceModel
from models._shared.metrics import ExactMean, HistogramAUC


class ClickTask(ReferenceModel):
    """Trains with the log loss and Adagrad, and logs the AUC.

    A model supplies `forward`, from a batch to logits [B]. Of each `nn.Embedding(sparse=True)` in it, a step
    exchanges and updates only the rows that its batch uses.
    """

    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        if sizes["hybrid_parallel"]:
            raise DataError(
                f"This {type(self).__name__} keeps every table on every rank. "
                "hybrid_parallel is for your own model."
            )
        self.metrics: Any = nn.ModuleDict()
        for split in ("val", "test"):
            self.metrics[split] = nn.ModuleDict({"auc": HistogramAUC(), "log_loss": ExactMean()})

    def training_step(self, batch: Any) -> Tensor:
        loss = F.binary_cross_entropy_with_logits(self(batch), batch.label)
        self.log("train/loss", loss, batch_size=len(batch.label), prog_bar=True)
        return loss

    def validation_step(self, batch: CriteoBatch) -> None:
        self._evaluate(batch, "val")

    def test_step(self, batch: CriteoBatch) -> None:
        self._evaluate(batch, "test")

    def _evaluate(self, batch: Any, split: str) -> None:
        logits = self(batch).float()
        losses = F.binary_cross_entropy_with_logits(logits, batch.label, reduction="none")
        metrics = self.metrics[split]
        metrics["auc"].update(logits, batch.label)
        metrics["log_loss"].update(losses)
        self.log(f"{split}/auc", metrics["auc"], batch_size=len(logits), prog_bar=True)
        self.log(f"{split}/log_loss", metrics["log_loss"], batch_size=len(logits))

    def on_validation_epoch_end(self) -> None:
        self._log_error_bound("val")

    def on_test_epoch_end(self) -> None:
        self._log_error_bound("test")

    def _log_error_bound(self, split: str) -> None:
        bound = self.metrics[split]["auc"].error_bound()
        self.log(f"{split}/auc_error_bound", bound, sync_dist=True)

    def predict_step(self, batch: CriteoBatch) -> Tensor:
        """Probabilities [B]."""
        return self(batch).float().sigmoid()

    def prediction_columns(self, batch: CriteoBatch, output: Tensor) -> dict[str, Any]:
        return {"probability": output}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        sparse_checks = torch.sparse.check_sparse_tensor_invariants
        if not sparse_checks.is_enabled():
            sparse_checks.disable()  # Adagrad warns until this default is chosen explicitly
        return torch.optim.Adagrad(self.parameters(), lr=self.hparams["lr"])

    def _sparse_weights(self) -> dict[str, Tensor]:
        weights: dict[str, Tensor] = {}
        for name, module in self.named_modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.sparse:
                weights[f"{name}.weight"] = module.weight
        return weights

    @property
    def _ddp_params_and_buffers_to_ignore(self) -> list[str]:
        """NCCL cannot average sparse gradients, so DDP leaves these weights to the two hooks below."""
        return list(self._sparse_weights())

    def on_fit_start(self) -> None:
        if self.trainer.world_size > 1:
            for weight in self._sparse_weights().values():
                dist.broadcast(weight.data, src=0)

    def on_after_backward(self) -> None:
        if self.trainer.world_size > 1:
            for weight in self._sparse_weights().values():
                if weight.grad is not None:
                    weight.grad = _mean_over_ranks(weight.grad.coalesce())


def _mean_over_ranks(gradient: Tensor) -> Tensor:
    """Average coalesced sparse gradients [table rows, width] by exchanging the rows in use."""
    rows = gradient.indices()[0]
    values = gradient.values() / dist.get_world_size()

    # Every rank must send as many rows as the others. The padding adds zeros to row 0.
    row_counts = _from_all_ranks(rows.new_tensor([len(rows)]))
    padding = int(row_counts.max()) - len(rows)
    all_rows = _from_all_ranks(F.pad(rows, (0, padding)))
    all_values = _from_all_ranks(F.pad(values, (0, 0, 0, padding)))
    return torch.sparse_coo_tensor(all_rows[None], all_values, gradient.shape, check_invariants=False)


def _from_all_ranks(tensor: Tensor) -> Tensor:
    """[N, ...] on each rank, as [world size * N, ...]."""
    gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, tensor)
    return torch.cat(gathered)
