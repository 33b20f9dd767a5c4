"""Your own LightningModules on MIND and on Criteo: `python examples/own_models.py [DEVICES]`."""

import sys
from typing import Any

import torch
from lightning import LightningModule, Trainer, seed_everything
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanMetric
from torchmetrics.classification import BinaryAUROC

from datamodules import CriteoDataModule, MindDataModule


class MeanOfWords(LightningModule):
    """An article is the mean of its title's words, and a user the mean of their articles."""

    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.words = nn.Embedding(sizes["vocabulary"], 32, padding_idx=0)
        self.first_is_clicked = MeanMetric()  # a torchmetrics object is exact on any number of devices

    def forward(self, batch: Any) -> Tensor:
        news = self.words(batch.news.title).sum(1) / batch.news.title_mask.sum(1, keepdim=True).clamp(min=1)
        users = news[batch.history].sum(1) / batch.history_mask.sum(1, keepdim=True).clamp(min=1)
        scores = (news[batch.candidates] * users[:, None]).sum(2)
        return scores.masked_fill(~batch.candidate_mask, -torch.inf)

    def training_step(self, batch: Any) -> Tensor:
        return F.cross_entropy(self(batch), batch.labels.argmax(1))

    def validation_step(self, batch: Any) -> None:
        self.first_is_clicked.update(batch.labels.gather(1, self(batch).argmax(1, keepdim=True)))
        self.log("val/precision@1", self.first_is_clicked, batch_size=len(batch.example_id))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.05)


class LogisticRegression(LightningModule):
    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        self.dense = nn.Linear(sizes["dense"], 1)
        self.tables = nn.ParameterList(torch.zeros(rows) for rows in sizes["cardinalities"])
        self.auc = BinaryAUROC()

    def forward(self, batch: Any) -> Tensor:
        weights = (table[ids] for table, ids in zip(self.tables, batch.categorical.T, strict=True))
        return sum(weights, self.dense(batch.dense)[:, 0])

    def training_step(self, batch: Any) -> Tensor:
        return F.binary_cross_entropy_with_logits(self(batch), batch.label)

    def validation_step(self, batch: Any) -> None:
        self.auc.update(self(batch).sigmoid(), batch.label.long())
        self.log("val/auc", self.auc, batch_size=len(batch.example_id))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.02)


if __name__ == "__main__":
    seed_everything(0)
    mind, criteo = MindDataModule(variant="synthetic"), CriteoDataModule(variant="synthetic", batch_size=256)
    for model, data in ((MeanOfWords(mind.sizes), mind), (LogisticRegression(criteo.sizes), criteo)):
        trainer = Trainer(max_epochs=3, devices=int(sys.argv[1]) if sys.argv[1:] else 1)
        trainer.fit(model, data)
        trainer.print({name: round(value.item(), 3) for name, value in trainer.callback_metrics.items()})
