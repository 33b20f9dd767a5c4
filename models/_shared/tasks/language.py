"""Language modelling: predict each next token, with a state carried from batch to batch."""

from typing import Any

import pyarrow as pa
import torch
import torch.distributed as dist
from torch import Tensor, nn

from datamodules import LanguageModelBatch
from datamodules.core.runtime.predictions import ask_datamodule
from datamodules.lm.batches import IGNORED
from models._shared.base import ReferenceModel
from models._shared.metrics import Bits, Perplexity
from models._shared.softmax import Head


class LanguageTask(ReferenceModel):
    """Trains with cross-entropy, logs token-weighted perplexity, and keeps carried state in checkpoints.

    A model supplies `encode` and a `head`.
    """

    head: Head

    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.context_length = sizes["context_length"]
        self.prefixes = ["test", "val"] + [f"val/{name}" for name in sizes["extra_val"]]
        self.metrics: Any = nn.ModuleList()
        for _ in self.prefixes:
            metrics = nn.ModuleDict({"perplexity": Perplexity()})
            if sizes["unit"] in ("character", "byte"):
                metrics["bpc"] = Bits()
            self.metrics.append(metrics)
        self._training_state: Tensor | None = None
        self._state_at_step: Tensor | None = None
        self._evaluation_state: Tensor | None = None

    def encode(self, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Vectors [B, T, width] for `inputs` [B, T], and the state [B, ...], or None if the model has none.

        The state is that before the last `context_length` inputs, which come again in the next batch.
        """
        raise NotImplementedError

    def forward(self, batch: LanguageModelBatch, state: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The loss of each target [B, sequence_length], and the state for the next batch."""
        targets = self._after_context(batch.targets)
        if not len(targets):
            return targets.float(), None
        if state is not None:
            state = None if batch.reset.any() else state.to(self.device)
        vectors, next_state = self.encode(batch.inputs, state)
        losses = self.head(self._after_context(vectors), targets)
        if next_state is not None:
            next_state = next_state.detach()
        return losses, next_state

    def _after_context(self, rows: Tensor) -> Tensor:
        """[B, T, ...] to [B, sequence_length, ...]."""
        return rows[:, self.context_length :]

    def _is_scored(self, batch: LanguageModelBatch) -> Tensor:
        """[B, sequence_length]"""
        return self._after_context(batch.targets) != IGNORED

    def training_step(self, batch: LanguageModelBatch) -> Tensor:
        losses, self._training_state = self(batch, self._training_state)
        token_count = (batch.targets != IGNORED).sum().clamp(min=1)
        self.log("train/loss", losses.sum() / token_count, batch_size=len(losses), prog_bar=True)
        return losses.mean()  # over padding too, so that a token weighs the same in every batch

    def validation_step(self, batch: LanguageModelBatch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, prefix_number=1 + dataloader_idx)

    def test_step(self, batch: LanguageModelBatch) -> None:
        self._evaluate(batch, prefix_number=0)

    def _evaluate(self, batch: LanguageModelBatch, prefix_number: int) -> None:
        losses, self._evaluation_state = self(batch, self._evaluation_state)
        is_scored = self._is_scored(batch)
        prefix = self.prefixes[prefix_number]
        for name, metric in self.metrics[prefix_number].items():
            metric.update(losses, is_scored)
            self.log(
                f"{prefix}/{name}",
                metric,
                batch_size=len(losses),
                prog_bar=prefix in ("val", "test"),
                add_dataloader_idx=False,
            )

    def predict_step(self, batch: LanguageModelBatch) -> Tensor:
        """The loss of each target, [B, sequence_length]."""
        losses, self._evaluation_state = self(batch, self._evaluation_state)
        return losses

    def prediction_columns(self, batch: LanguageModelBatch, output: Tensor) -> dict[str, Any]:
        """The token count and summed loss of each window, or of each document's piece of each window."""
        is_scored = self._is_scored(batch)
        documents = ask_datamodule(self.trainer, "predicted_documents", batch)
        if documents is None:
            return {"tokens": is_scored.sum(dim=1), "loss": output.float().sum(dim=1)}

        documents = self._after_context(documents).cpu()
        windows = batch.example_id.cpu()[:, None].expand_as(documents)
        is_real = documents >= 0
        positions = {
            "example_id": windows[is_real].numpy(),
            "document": documents[is_real].numpy(),
            "tokens": is_scored.cpu()[is_real].long().numpy(),
            "loss": output.cpu()[is_real].double().numpy(),
        }
        pieces = _sum_by(pa.table(positions), keys=["example_id", "document"])
        return dict(zip(pieces.column_names, pieces.columns, strict=True))

    def combine_predictions(self, table: pa.Table) -> pa.Table:
        """Add up each document's pieces, from all batches and ranks. Rows of whole windows stay."""
        if "document" not in table.column_names:
            return table
        documents = _sum_by(table, keys=["document"]).sort_by("document")
        return pa.table(
            {
                "example_id": documents["document"].cast(pa.int64()),
                "tokens": documents["tokens"],
                "loss": documents["loss"].cast(pa.float32()),
            }
        )

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._state_at_step = self._training_state  # a resume goes back to the last optimiser step

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Keep every rank's rows, in order, so that any number of ranks can share them out again."""
        own_state = None if self._state_at_step is None else self._state_at_step.cpu()
        states: list[Any] = [own_state]
        if self.trainer.world_size > 1:
            states = [None] * self.trainer.world_size
            dist.all_gather_object(states, own_state)
        checkpoint["carried_state"] = None if states[0] is None else torch.cat(states)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        state = checkpoint.get("carried_state")
        if state is not None and self._trainer:
            states_by_rank = state.tensor_split(self.trainer.world_size)
            state = states_by_rank[self.trainer.global_rank]
        self._training_state = state
        self._state_at_step = state


def _sum_by(table: pa.Table, keys: list[str]) -> pa.Table:
    """The sums of `tokens` and `loss` for each key. One thread adds in the same order every time."""
    groups = table.group_by(keys, use_threads=False)
    sums = groups.aggregate([("tokens", "sum"), ("loss", "sum")])
    return sums.rename_columns({"tokens_sum": "tokens", "loss_sum": "loss"})
