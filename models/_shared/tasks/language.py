"""What the language models share: the loss, the metrics, and state carried from batch to batch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from datamodules import DataError, LanguageModelBatch
from datamodules.lm.batches import IGNORED
from models._shared.base import ReferenceModel
from models._shared.metrics import ExactMean, Perplexity
from models._shared.softmax import token_losses

_ADAPTIVE_FROM, _ADAPTIVE_CUTOFFS = 100_000, (20_000, 40_000, 200_000)


class Bits(ExactMean):
    higher_is_better = False

    def compute(self) -> Tensor:
        return super().compute() / math.log(2)


class Head(nn.Module):
    """A softmax over the vocabulary. With `cutoffs` it is adaptive, which wants frequent tokens first."""

    def __init__(
        self, embedding: nn.Embedding, width: int, tied: bool, cutoffs: Sequence[int] | None
    ) -> None:
        super().__init__()
        size = embedding.num_embeddings
        if cutoffs is None:
            cutoffs = _ADAPTIVE_CUTOFFS if size >= _ADAPTIVE_FROM else ()
        cutoffs = [cutoff for cutoff in cutoffs if cutoff < size]
        self.output: Any
        if cutoffs:
            self.output = nn.AdaptiveLogSoftmaxWithLoss(width, size, cutoffs, div_value=2.0, head_bias=True)
            return
        if tied and width != embedding.embedding_dim:
            raise DataError(f"Tied weights need equal widths, not {embedding.embedding_dim} and {width}.")
        self.output = nn.Linear(width, size)
        if tied:
            self.output.weight = embedding.weight

    def forward(self, states: Tensor, targets: Tensor) -> Tensor:
        """The loss of each target, in its shape, and 0 where it is ignored."""
        flat, wanted = states.flatten(0, 1), targets.flatten()
        if isinstance(self.output, nn.Linear):
            return token_losses(flat, self.output.weight, self.output.bias, wanted).view_as(targets)
        with torch.autocast(states.device.type, enabled=False):
            losses = -self.output(flat.to(self.output.head.weight.dtype), wanted.clamp(min=0)).output
        unused = (
            sum(parameter.flatten()[0] for parameter in self.output.tail.parameters()) * 0
        )  # DDP waits for all
        return (losses * (wanted != IGNORED) + unused).view_as(targets)


class LanguageModel(ReferenceModel):
    """A subclass has a `head`, and an `encode` that takes and returns a state with the batch's rows first."""

    head: Head

    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.context_length = sizes["context_length"]
        kinds = {"perplexity": Perplexity} | ({"bpc": Bits} if sizes["unit"] in ("character", "byte") else {})
        self.prefixes = ["test", "val", *(f"val/{name}" for name in sizes["extra_val"])]
        self.metrics: Any = nn.ModuleList(
            nn.ModuleDict({name: kind() for name, kind in kinds.items()}) for _ in self.prefixes
        )
        self._training_state: Tensor | None = None
        self._state_at_step: Tensor | None = None
        self._evaluation_state: Tensor | None = None

    def encode(self, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Vectors [B, T, width], and the state after all but the last `context_length` inputs.

        Those come again as the next batch's context.
        """
        raise NotImplementedError

    def forward(self, batch: LanguageModelBatch, state: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The loss of each target [B, sequence_length], and the state for the next batch."""
        targets = batch.targets[:, self.context_length :]
        if not len(targets):
            return targets.float(), None
        fresh = state is None or bool(batch.reset.any())
        vectors, state = self.encode(batch.inputs, None if fresh or state is None else state.to(self.device))
        return self.head(vectors[:, self.context_length :], targets), state.detach()

    def training_step(self, batch: LanguageModelBatch) -> Tensor:
        losses, self._training_state = self(batch, self._training_state)
        scored = (batch.targets != IGNORED).sum().clamp(min=1)
        self.log("train/loss", losses.sum() / scored, batch_size=len(losses), prog_bar=True)
        return losses.mean()  # over padding too, so that a token weighs the same in every batch

    def _evaluate(self, batch: LanguageModelBatch) -> tuple[Tensor, Tensor]:
        losses, self._evaluation_state = self(batch, self._evaluation_state)
        return losses, batch.targets[:, self.context_length :] != IGNORED

    def _log_metrics(self, batch: LanguageModelBatch, which: int) -> None:
        losses, scored = self._evaluate(batch)
        for name, metric in self.metrics[which].items():
            metric.update(losses, scored)
            label = f"{self.prefixes[which]}/{name}"
            self.log(label, metric, batch_size=len(losses), prog_bar=which < 2, add_dataloader_idx=False)

    def validation_step(self, batch: LanguageModelBatch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._log_metrics(batch, 1 + dataloader_idx)

    def test_step(self, batch: LanguageModelBatch) -> None:
        self._log_metrics(batch, 0)

    def predict_step(self, batch: LanguageModelBatch) -> Tensor:
        losses, scored = self._evaluate(batch)
        self._predictions.add(batch.example_id, tokens=scored.sum(1), loss=losses.float().sum(1))
        return losses

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._state_at_step = self._training_state  # a resume goes back to the last optimiser step

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Keep every rank's rows, in order, so that any number of ranks can share them out again."""
        states: list[Any] = [None if self._state_at_step is None else self._state_at_step.cpu()]
        if self.trainer.world_size > 1:
            own, states = states[0], [None] * self.trainer.world_size
            dist.all_gather_object(states, own)
        checkpoint["carried_state"] = None if states[0] is None else torch.cat(states)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint.get("carried_state")
        if state is not None and self._trainer:
            state = state.tensor_split(self.trainer.world_size)[self.trainer.global_rank]
        self._training_state = self._state_at_step = state
