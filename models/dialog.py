"""Four dialogue models. They differ in their encoders, and share the decoder, training and evaluation."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules import DataError, DialogBatch
from datamodules.core.console import say
from datamodules.core.errors import require_at_least
from models._shared.attention import require_heads
from models._shared.base import ReferenceModel
from models._shared.context_encoders import (
    GraphEncoder,
    HierarchicalEncoder,
    RecurrentEncoder,
    SelfAttentiveEncoder,
)
from models._shared.decoder import Decoder, Memory
from models._shared.metrics import Perplexity
from models._shared.reply_metrics import BLEU, Distinct


class DialogModel(ReferenceModel):
    """Predicts a reply from its context.

    Args:
        sizes: `DialogDataModule.sizes`.
        width: The width of the embeddings and of every layer.
        layers: The number of layers in the encoder, and in the decoder.
        heads: The number of attention heads.
        dropout: On the embeddings and after each part of a layer.
        lr: Adam's learning rate.
        predictions: The file that predict writes, under the Trainer's default_root_dir.
    """

    layouts: ClassVar[tuple[str, ...]]
    encoder_class: ClassVar[type[nn.Module]]
    recurrent: ClassVar[bool] = True
    """Whether the decoder looks back with a GRU, or else with self-attention."""

    def __init__(
        self,
        sizes: dict[str, Any],
        width: int = 256,
        layers: int = 1,
        heads: int = 4,
        dropout: float = 0.1,
        lr: float = 1e-3,
        predictions: str = "prediction.csv",
    ) -> None:
        super().__init__()
        predictions = str(predictions)
        self.save_hyperparameters()
        require_at_least(1, width=width, layers=layers, heads=heads)
        require_heads(width, heads)
        if sizes["layout"] not in self.layouts:
            raise DataError(f"{type(self).__name__} needs the {self.layouts[0]} layout (--data.layout).")
        self.special, self.limit = sizes["special"], sizes["response_length"] - 2
        self.words = _embedding(sizes["context_vocabulary"], width)
        self.speakers, self.dropout = _embedding(sizes["speakers"], width), nn.Dropout(dropout)
        self.encoder = self.encoder_class(width, layers, heads, dropout)
        replies = (
            _embedding(sizes["response_vocabulary"], width) if sizes["separate_vocabularies"] else self.words
        )
        self.decoder = Decoder(replies, layers, heads, self.recurrent, dropout)
        self.perplexity: Any = nn.ModuleDict({"val": Perplexity(), "test": Perplexity()})
        self.bleu, self.distinct = BLEU(), nn.ModuleList([Distinct(pairs=False), Distinct(pairs=True)])

    def _embed(self, tokens: Tensor, speakers: Tensor) -> Tensor:
        return self.dropout((self.words(tokens) + self.speakers(speakers)) * self.words.embedding_dim**0.5)

    def encode(self, batch: DialogBatch) -> Memory:
        return self.encoder(batch, self._embed)

    def forward(self, batch: DialogBatch) -> Tensor:
        """The loss of each response token, the end token included, as one vector."""
        if not len(batch.response):
            return self.decoder.bias.new_zeros(0)
        return self.decoder(self.encode(batch), batch.response, batch.response_mask)

    def generate(self, batch: DialogBatch) -> Tensor:
        """Greedy replies, [B, tokens], without a start token and filled with the end token."""
        if not len(batch.response):
            return batch.response
        return self.decoder.generate(self.encode(batch), self.special, self.limit)

    def training_step(self, batch: DialogBatch) -> Tensor:
        loss = self(batch).mean()
        self.log("train/loss", loss, batch_size=len(batch.response), prog_bar=True)
        return loss

    def _log_perplexity(self, batch: DialogBatch, split: str) -> None:
        self.perplexity[split].update(self(batch))
        self.log(f"{split}/perplexity", self.perplexity[split], batch_size=len(batch.response), prog_bar=True)

    def validation_step(self, batch: DialogBatch) -> None:
        self._log_perplexity(batch, "val")

    def test_step(self, batch: DialogBatch) -> None:
        self._log_perplexity(batch, "test")
        replies = self.generate(batch)
        written = replies != self.special["end"]
        self.bleu.update(replies, written, batch.response[:, 1:-1], batch.response_mask[:, 2:])
        self.log("test/bleu", self.bleu, batch_size=len(replies))
        distinct: Any
        for order, distinct in enumerate(self.distinct, 1):
            distinct.update(replies, written)
            self.log(f"test/distinct-{order}", distinct, batch_size=len(replies))

    def predict_step(self, batch: DialogBatch) -> Tensor:
        replies = self.generate(batch)
        if data := self._data:
            self._predictions.add(
                batch.example_id,
                context=[data.decode(row, "context") for row in batch.context.cpu()],
                reference=[data.decode(row) for row in batch.response.cpu()],
                reply=[data.decode(row) for row in replies.cpu()],
            )
        return replies

    def on_predict_end(self) -> None:
        if not self._data:
            say("The replies are returned as ids. Pass the DataModule to have them written as text.")
        super().on_predict_end()


def _embedding(count: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.randn(count, width) * 0.5 / width**0.5, freeze=False)


class Seq2Seq(DialogModel):
    """A bidirectional GRU over the joined context, and a GRU decoder that attends to its tokens."""

    layouts, encoder_class = ("flat",), RecurrentEncoder


class Transformer(DialogModel):
    """Self-attention over the joined context, and in the decoder."""

    layouts, encoder_class, recurrent = ("flat",), SelfAttentiveEncoder, False


class HRED(DialogModel):
    """A GRU over each turn and another over the turns (Serban et al., 2016), with attention to the turns."""

    layouts, encoder_class = ("hierarchical", "graph"), HierarchicalEncoder


class GraphModel(DialogModel):
    """A GRU over each turn, then messages along the weighted edges between the turns."""

    layouts, encoder_class = ("graph",), GraphEncoder
