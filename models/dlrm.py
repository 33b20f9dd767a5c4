"""DLRM: the deep learning recommendation model (Naumov et al., 2019)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules import CriteoBatch, DataError
from datamodules.core.errors import require_at_least
from models._shared.base import ReferenceModel
from models._shared.metrics import ExactMean, HistogramAUC


def _layers(widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(*(layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())))


class DLRM(ReferenceModel):
    """Dot products between the categories' embeddings and the dense features' vector, then an MLP.

    A step reads, exchanges and updates only the embedding rows that its batch uses.

    Args:
        sizes: `CriteoDataModule.sizes`.
        embedding: The width of the embeddings, and of the dense features' vector.
        bottom: The hidden widths of the MLP on the dense features.
        top: The hidden widths of the MLP on the interactions.
        lr: Adagrad's learning rate.
        predictions: The file that predict writes, under the Trainer's default_root_dir.
    """

    # NCCL cannot average sparse gradients, so DDP leaves the table to `on_after_backward`.
    _ddp_params_and_buffers_to_ignore = ("table.weight",)
    starts: Tensor
    pairs: Tensor

    def __init__(
        self,
        sizes: dict[str, Any],
        embedding: int = 16,
        bottom: Sequence[int] = (512, 256, 64),
        top: Sequence[int] = (512, 256),
        lr: float = 0.01,
        predictions: str = "prediction.csv",
    ) -> None:
        super().__init__()
        bottom, top, predictions = list(bottom), list(top), str(predictions)
        self.save_hyperparameters()
        require_at_least(1, embedding=embedding, bottom=min(bottom, default=1), top=min(top, default=1))
        if sizes["hybrid_parallel"]:
            raise DataError(
                "This DLRM keeps every table on every rank. hybrid_parallel is for your own model."
            )
        tables = torch.tensor(sizes["cardinalities"], dtype=torch.int64)
        vectors = len(tables) + bool(sizes["dense"])
        if vectors < 2 and not sizes["dense"]:
            raise DataError("DLRM needs a dense column, or two category columns.")
        self.table = nn.Embedding.from_pretrained(
            torch.empty(int(tables.sum()), embedding).uniform_(-0.05, 0.05), freeze=False, sparse=True
        )
        self.register_buffer("starts", tables.cumsum(0) - tables)
        first, second = torch.tril_indices(vectors, vectors, -1)
        self.register_buffer("pairs", first * vectors + second, persistent=False)
        self.bottom = _layers([sizes["dense"], *bottom, embedding]) if sizes["dense"] else None
        widths = [len(first) + embedding * bool(sizes["dense"]), *top]
        self.top = _layers(widths).append(nn.Linear(widths[-1], 1))
        self.metrics: Any = nn.ModuleDict(
            {
                split: nn.ModuleDict({"auc": HistogramAUC(), "log_loss": ExactMean()})
                for split in ("val", "test")
            }
        )

    def forward(self, batch: CriteoBatch) -> Tensor:
        """Logits [B]."""
        dense = [self.bottom(batch.dense)] if self.bottom else []
        vectors = torch.cat(
            [*(vector[:, None] for vector in dense), self.table(batch.categorical + self.starts)], 1
        )
        products = (vectors @ vectors.mT).flatten(1).index_select(1, self.pairs)
        return self.top(torch.cat([*dense, products], 1))[:, 0]

    def training_step(self, batch: Any) -> Tensor:
        loss = F.binary_cross_entropy_with_logits(self(batch), batch.label)
        self.log("train/loss", loss, batch_size=len(batch.label), prog_bar=True)
        return loss

    def on_fit_start(self) -> None:
        if self.trainer.world_size > 1:
            dist.broadcast(self.table.weight.data, 0)

    def on_after_backward(self) -> None:
        if self.trainer.world_size > 1 and (gradient := self.table.weight.grad) is not None:
            self.table.weight.grad = _mean_over_ranks(gradient.coalesce())

    def validation_step(self, batch: CriteoBatch) -> None:
        self._evaluate(batch, "val")

    def test_step(self, batch: CriteoBatch) -> None:
        self._evaluate(batch, "test")

    def _evaluate(self, batch: Any, split: str) -> None:
        logits, (auc, log_loss) = self(batch).float(), self.metrics[split].values()
        auc.update(logits, batch.label)
        log_loss.update(F.binary_cross_entropy_with_logits(logits, batch.label, reduction="none"))
        self.log(f"{split}/auc", auc, batch_size=len(logits), prog_bar=True)
        self.log(f"{split}/log_loss", log_loss, batch_size=len(logits))

    def on_validation_epoch_end(self) -> None:
        self._log_error_bound("val")

    def on_test_epoch_end(self) -> None:
        self._log_error_bound("test")

    def _log_error_bound(self, split: str) -> None:
        self.log(f"{split}/auc_error_bound", self.metrics[split]["auc"].error_bound(), sync_dist=True)

    def predict_step(self, batch: CriteoBatch) -> Tensor:
        probabilities = self(batch).float().sigmoid()
        self._predictions.add(batch.example_id, probability=probabilities)
        return probabilities

    def configure_optimizers(self) -> torch.optim.Optimizer:
        checks = torch.sparse.check_sparse_tensor_invariants
        if not checks.is_enabled():
            checks.disable()  # Adagrad warns until this default is chosen aloud
        return torch.optim.Adagrad(self.parameters(), lr=self.hparams["lr"])


def _mean_over_ranks(gradient: Tensor) -> Tensor:
    """Average coalesced sparse gradients by exchanging their rows."""

    def from_all(own: Tensor) -> Tensor:
        parts = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, own)
        return torch.cat(parts)

    rows, values = gradient.indices()[0], gradient.values() / dist.get_world_size()
    padding = int(from_all(rows.new_tensor([len(rows)])).max()) - len(rows)  # zeros, added to row 0
    rows, values = from_all(F.pad(rows, (0, padding))), from_all(F.pad(values, (0, 0, 0, padding)))
    return torch.sparse_coo_tensor(rows[None], values, gradient.shape, check_invariants=False)
