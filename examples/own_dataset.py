"""Your own Dataset, batched by length under DDP: `python examples/own_dataset.py`."""

from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import Dataset
from torchmetrics import SumMetric

from datamodules import BucketSampler, PadCollate, dataset_loader


class Sequences(Dataset[dict[str, Any]]):
    def __init__(self, count: int) -> None:
        self.lengths = [1 + number * 7 % 40 for number in range(count)]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"tokens": [1 + index % 9] * self.lengths[index], "label": index % 9 % 2}


class BagOfTokens(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.bag, self.seen = nn.EmbeddingBag(10, 2, padding_idx=0), SumMetric()

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        self.seen.update(len(batch["tokens"]))
        self.log("examples", self.seen, on_step=False, on_epoch=True, batch_size=len(batch["tokens"]))
        return nn.functional.cross_entropy(self.bag(batch["tokens"]), batch["label"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.05)


if __name__ == "__main__":
    dataset = Sequences(1001)
    sampler = BucketSampler(dataset.lengths, max_tokens=512, buckets=5)
    trainer = Trainer(max_epochs=2, accelerator="cpu", devices=2, log_every_n_steps=10)
    trainer.fit(BagOfTokens(), dataset_loader(dataset, sampler, collate=PadCollate()))
    trainer.print(f"The last epoch had {trainer.callback_metrics['examples']:.0f} examples.")
