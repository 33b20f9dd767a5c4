"""Dialogue: write the reply to a context."""

from typing import Any

from torch import Tensor, nn

from datamodules import DialogBatch
from datamodules.core.console import say
from models._shared.base import ReferenceModel
from models._shared.metrics import Perplexity
from models._shared.reply_metrics import BLEU, Distinct


class DialogTask(ReferenceModel):
    """Trains with cross-entropy and logs perplexity. `test` also scores the replies that the model writes.

    A model supplies `forward` and `generate`, which must both take a batch of zero rows.
    """

    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.special = sizes["special"]
        self.perplexity: Any = nn.ModuleDict({"val": Perplexity(), "test": Perplexity()})
        self.bleu = BLEU()
        self.distinct: Any = nn.ModuleList([Distinct(pairs=False), Distinct(pairs=True)])

    def forward(self, batch: DialogBatch) -> Tensor:
        """The loss of each response token, the end token included, as one vector."""
        raise NotImplementedError

    def generate(self, batch: DialogBatch) -> Tensor:
        """Replies [B, tokens], without a start token and filled with the end token."""
        raise NotImplementedError

    def training_step(self, batch: DialogBatch) -> Tensor:
        loss = self(batch).mean()
        self.log("train/loss", loss, batch_size=len(batch.response), prog_bar=True)
        return loss

    def validation_step(self, batch: DialogBatch) -> None:
        self._log_perplexity(batch, "val")

    def test_step(self, batch: DialogBatch) -> None:
        self._log_perplexity(batch, "test")
        replies = self.generate(batch)
        reply_mask = replies != self.special["end"]
        # Without the start and end tokens, which makes every row two tokens shorter.
        references = batch.response[:, 1:-1]
        reference_mask = batch.response_mask[:, 2:]
        self.bleu.update(replies, reply_mask, references, reference_mask)
        self.log("test/bleu", self.bleu, batch_size=len(replies))
        for order, distinct in enumerate(self.distinct, start=1):
            distinct.update(replies, reply_mask)
            self.log(f"test/distinct-{order}", distinct, batch_size=len(replies))

    def _log_perplexity(self, batch: DialogBatch, split: str) -> None:
        perplexity = self.perplexity[split]
        perplexity.update(self(batch))
        self.log(f"{split}/perplexity", perplexity, batch_size=len(batch.response), prog_bar=True)

    def predict_step(self, batch: DialogBatch) -> Tensor:
        """Replies [B, tokens], as `generate` gives them."""
        return self.generate(batch)

    def prediction_columns(self, batch: DialogBatch, output: Tensor) -> dict[str, Any]:
        """Each context, reference and reply as text, which takes the DataModule's `decode`."""
        if not hasattr(self._datamodule, "decode"):
            return {}
        decode = self._datamodule.decode
        return {
            "context": [decode(row, "context") for row in batch.context.cpu()],
            "reference": [decode(row) for row in batch.response.cpu()],
            "reply": [decode(row) for row in output.cpu()],
        }

    def on_predict_end(self) -> None:
        if not hasattr(self._datamodule, "decode"):
            say("The replies are returned as ids. Pass the DataModule to have them written as text.")
        super().on_predict_end()
