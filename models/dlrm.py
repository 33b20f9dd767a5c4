"""DLRM: the deep learning recommendation model (Naumov et al., 2019)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from datamodules import CriteoBatch, DataError
from datamodules.core.errors import require_at_least
from models._shared.tasks.clicks import ClickTask


class DLRM(ClickTask):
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

    starts: Tensor
    """[category columns], the row of `table` at which each column's embeddings start."""
    pairs: Tensor
    """[pairs], the places below the diagonal in a flattened matrix of dot products."""

    def __init__(
        self,
        sizes: dict[str, Any],
        embedding: int = 16,
        bottom: Sequence[int] = (512, 256, 64),
        top: Sequence[int] = (512, 256),
        lr: float = 0.01,
        predictions: str = "prediction.csv",
    ) -> None:
        super().__init__(sizes)
        # A checkpoint must hold plain values, to be loaded with weights_only.
        bottom = list(bottom)
        top = list(top)
        predictions = str(predictions)
        self.save_hyperparameters()

        require_at_least(1, embedding=embedding, bottom=min(bottom, default=1), top=min(top, default=1))
        cardinalities = torch.tensor(sizes["cardinalities"], dtype=torch.int64)
        has_dense = sizes["dense"] > 0
        if not has_dense and len(cardinalities) < 2:
            raise DataError("DLRM needs a dense column, or two category columns.")

        weights = torch.empty(int(cardinalities.sum()), embedding).uniform_(-0.05, 0.05)
        self.table = nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
        self.register_buffer("starts", cardinalities.cumsum(dim=0) - cardinalities)

        vector_count = len(cardinalities) + 1 if has_dense else len(cardinalities)
        rows, columns = torch.tril_indices(vector_count, vector_count, offset=-1)
        self.register_buffer("pairs", rows * vector_count + columns, persistent=False)

        self.bottom = _mlp([sizes["dense"], *bottom, embedding]) if has_dense else None
        interaction_width = len(self.pairs) + embedding if has_dense else len(self.pairs)
        top_widths = [interaction_width, *top]
        self.top = _mlp(top_widths)
        self.top.append(nn.Linear(top_widths[-1], 1))

    def forward(self, batch: CriteoBatch) -> Tensor:
        """Logits [B]."""
        embeddings = self.table(batch.categorical + self.starts)
        if self.bottom is None:
            interactions = self._dot_products(embeddings)
        else:
            dense_vector = self.bottom(batch.dense)
            vectors = torch.cat([dense_vector[:, None], embeddings], dim=1)
            interactions = torch.cat([dense_vector, self._dot_products(vectors)], dim=1)
        return self.top(interactions)[:, 0]

    def _dot_products(self, vectors: Tensor) -> Tensor:
        """[B, vectors, embedding] to [B, pairs]."""
        products = vectors @ vectors.mT
        return products.flatten(1).index_select(1, self.pairs)


def _mlp(widths: Sequence[int]) -> nn.Sequential:
    """Linear layers from each width to the next, each followed by a ReLU."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        layers.append(nn.Linear(inputs, outputs))
        layers.append(nn.ReLU())
    return layers
