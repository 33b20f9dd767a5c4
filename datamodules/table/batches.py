"""A table's batches, and how they are gathered from the store."""

from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from datamodules.core.storage.ragged import windows
from datamodules.core.storage.store import Store


class TableBatch(NamedTuple):
    example_id: Tensor
    """[B]"""
    inputs: dict[str, Tensor]
    """`input_ids`, `attention_mask` and perhaps `token_type_ids`, each [B, the batch's longest length]."""
    labels: Tensor | None
    """[B], int64 classes or float32 targets. None for a file without labels."""
    features: Tensor | None = None
    """[B, numeric columns], float32, as in the file."""

    def to(self, device: torch.device | str) -> "TableBatch":
        """Lightning calls this in place of its own search for tensors, which is slow beside a short step."""
        if torch.device(device) == self.example_id.device:
            return self
        return TableBatch(*move_data_to_device(tuple(self), torch.device(device)))


class TableGather:
    def __init__(self, store: Store, split: str) -> None:
        self.tokens, self.fill = store.ragged(f"{split}.tokens"), store.meta["pad"]
        self.lengths = np.maximum(self.tokens.lengths, 1)  # a batch of empty texts still has a column
        self.types, self.labels, self.features = (
            store.array(name) if (name := f"{split}.{kind}") in store else None
            for kind in ("types", "labels", "features")
        )

    def __call__(self, ids: np.ndarray, epoch: int) -> TableBatch:
        tokens, mask = self.tokens.pad(ids, max(self.lengths[ids].tolist(), default=1), fill=self.fill)
        inputs = {
            "input_ids": torch.from_numpy(tokens.astype(np.int64)),
            "attention_mask": torch.from_numpy(mask),
        }
        if self.types is not None:
            types = windows(self.types, self.tokens.offsets[ids], mask.shape[1]) * mask
            inputs["token_type_ids"] = torch.from_numpy(types.astype(np.int64))
        labels, features = (
            None if a is None else torch.from_numpy(a.take(ids, 0)) for a in (self.labels, self.features)
        )
        return TableBatch(torch.from_numpy(ids), inputs, labels, features)
