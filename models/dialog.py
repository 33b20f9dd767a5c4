"""Four dialogue models. They differ in their encoders, and share the decoder."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules import DataError, DialogBatch
from datamodules.core.errors import require_at_least
from models._shared.attention import require_heads
from models._shared.context_encoders import (
    GraphEncoder,
    HierarchicalEncoder,
    RecurrentEncoder,
    SelfAttentiveEncoder,
)
from models._shared.decoder import Decoder, Memory
from models._shared.tasks.dialog import DialogTask


class DialogModel(DialogTask):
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
        super().__init__(sizes)
        predictions = str(predictions)  # a checkpoint that holds a Path cannot be loaded with weights_only
        self.save_hyperparameters()
        require_at_least(1, width=width, layers=layers, heads=heads)
        require_heads(width, heads)
        if sizes["layout"] not in self.layouts:
            raise DataError(f"{type(self).__name__} needs the {self.layouts[0]} layout (--data.layout).")

        self.limit = sizes["response_length"] - 2  # a response's length counts its start and end tokens
        self.words = _embedding(sizes["context_vocabulary"], width)
        self.speakers = _embedding(sizes["speakers"], width)
        self.dropout = nn.Dropout(dropout)
        self.encoder = self.encoder_class(width=width, layers=layers, heads=heads, dropout=dropout)
        reply_words = self.words
        if sizes["separate_vocabularies"]:
            reply_words = _embedding(sizes["response_vocabulary"], width)
        self.decoder = Decoder(
            reply_words, layers=layers, heads=heads, recurrent=self.recurrent, dropout=dropout
        )

    def _embed(self, tokens: Tensor, speakers: Tensor) -> Tensor:
        """Two tensors of ids [...] to vectors [..., width]."""
        vectors = self.words(tokens) + self.speakers(speakers)
        return self.dropout(vectors * self.words.embedding_dim**0.5)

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
        return self.decoder.generate(self.encode(batch), special=self.special, limit=self.limit)


def _embedding(count: int, width: int) -> nn.Embedding:
    weights = torch.randn(count, width) * 0.5 / width**0.5
    return nn.Embedding.from_pretrained(weights, freeze=False)


class Seq2Seq(DialogModel):
    """A bidirectional GRU over the joined context, and a GRU decoder that attends to its tokens."""

    layouts = ("flat",)
    encoder_class = RecurrentEncoder


class Transformer(DialogModel):
    """Self-attention over the joined context, and in the decoder."""

    layouts = ("flat",)
    encoder_class = SelfAttentiveEncoder
    recurrent = False


class HRED(DialogModel):
    """A GRU over each turn and another over the turns (Serban et al., 2016), with attention to the turns."""

    layouts = ("hierarchical", "graph")
    encoder_class = HierarchicalEncoder


class GraphModel(DialogModel):
    """A GRU over each turn, then messages along the weighted edges between the turns."""

    layouts = ("graph",)
    encoder_class = GraphEncoder
