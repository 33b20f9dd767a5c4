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
    """[B, numeric columns], float32, as in the file. A missing value is the training mean."""

    def to(self, device: torch.device | str) -> "TableBatch":
        """Lightning calls this in place of its own search for tensors, which is slow beside a short step."""
        if torch.device(device) == self.example_id.device:
            return self
        return TableBatch(*move_data_to_device(tuple(self), torch.device(device)))


class TableGather:
    def __init__(self, store: Store, pad: int) -> None:
        self.tokens = store.ragged("tokens")
        self.pad = pad
        self.lengths = np.maximum(self.tokens.lengths, 1)  # a batch of empty texts still has a column
        self.types = store.array("types") if "types" in store else None
        self.labels = store.array("labels") if "labels" in store else None
        self.features = store.array("features") if "features" in store else None

    def __call__(self, ids: np.ndarray, epoch: int) -> TableBatch:
        width = max(self.lengths[ids].tolist(), default=1)
        tokens, mask = self.tokens.pad(ids, width, fill=self.pad)
        inputs = {
            "input_ids": torch.from_numpy(tokens.astype(np.int64)),
            "attention_mask": torch.from_numpy(mask),
        }
        if self.types is not None:
            types = windows(self.types, self.tokens.offsets[ids], width) * mask
            inputs["token_type_ids"] = torch.from_numpy(types.astype(np.int64))
        labels = None if self.labels is None else torch.from_numpy(self.labels.take(ids, axis=0))
        features = None if self.features is None else torch.from_numpy(self.features.take(ids, axis=0))
        return TableBatch(torch.from_numpy(ids), inputs, labels, features)
