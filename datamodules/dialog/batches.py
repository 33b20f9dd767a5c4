"""Dialogue batches, and how each layout is gathered from the turns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.core.storage.ragged import length_mask, windows
from datamodules.dialog import graphs
from datamodules.dialog.dialogues import LABELS
from datamodules.dialog.examples import Examples
from datamodules.dialog.vocabularies import Vocabularies


class DialogBatch(NamedTuple):
    """B contexts of up to T turns, oldest first. L and R are the batch's longest lengths."""

    example_id: Tensor
    """[B]"""
    context: Tensor
    """[B, T, L], each turn between a start and an end token. Flat: [B, L], with one start token."""
    context_mask: Tensor
    speakers: Tensor
    """[B, T], or flat for each token, [B, L]. 0 on padding."""
    response: Tensor
    """[B, R], between a start and an end token."""
    response_mask: Tensor
    response_speaker: Tensor
    """[B]"""
    turn_mask: Tensor | None = None
    """[B, T], unless flat."""
    acts: Tensor | None = None
    """In the shape of `speakers`, 1 to 4. -100 on padding and where the labels do not fit."""
    emotions: Tensor | None = None
    """Likewise, 0 to 6."""
    response_act: Tensor | None = None
    response_emotion: Tensor | None = None
    edge_index: Tensor | None = None
    """[2, E], sources and targets among the N nodes `context[turn_mask]`."""
    edge_weight: Tensor | None = None
    """[E], float32."""
    batch: Tensor | None = None
    """[N], each node's row."""
    ptr: Tensor | None = None
    """[B + 1], each row's first node."""

    @property
    def causal_mask(self) -> Tensor:
        """[R, R], true where a place of the response may attend to another."""
        length = self.response.shape[1]
        return self.response_mask.new_ones(length, length).tril()


class DialogGather:
    """Turns lie end to end, so a turn, a response and a flat context are each one window of the tokens."""

    def __init__(
        self,
        examples: Examples,
        vocabularies: Vocabularies,
        layout: str,
        context_length: int,
        response_length: int,
        rules: Sequence[str],
    ) -> None:
        store = examples.store
        self.examples = examples
        self.layout = layout
        self.rules = rules
        self.context_length = context_length
        self.response_length = response_length
        self.tokens = examples.tokens.values
        self.bounds = examples.tokens.offsets
        self.special = vocabularies.special
        self.tables = vocabularies.tables
        self.of_turns = {name: store.array(name) for name in ("speakers", *LABELS) if name in store}
        self.edges = graphs.StoredEdges(examples) if "edges" in store else None

    def __call__(self, ids: np.ndarray, epoch: int) -> DialogBatch:
        firsts = self.examples.firsts[ids]
        replies = self.examples.replies[ids]
        fields = self._flat(firsts, replies) if self.layout == "flat" else self._hierarchical(firsts, replies)
        fields |= self._response(replies)
        if self.layout == "graph":
            fields |= self._graph(ids, replies - firsts, fields["turn_mask"], fields["speakers"])
        tensors = {name: torch.from_numpy(values) for name, values in fields.items()}
        return DialogBatch(example_id=torch.from_numpy(ids), **tensors)

    def _rows(self, side: str, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Windows of `lengths` tokens and their mask. Each one's first token gives way to the start token."""
        width = int(lengths.max(initial=2))
        rows = windows(self.tokens, starts, width)
        mask = length_mask(lengths, width)
        rows[:, 0] = self.special["start"]
        pad = self.special["pad"]
        rows = np.where(mask, rows, pad) if pad else np.multiply(rows, mask, out=rows)
        return (self.tables[side].take(rows) if self.tables else rows.astype(np.int64)), mask

    def _labels(self, turns: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values.take(turns).astype(np.int64) for name, values in self.of_turns.items()}

    def _response(self, replies: np.ndarray) -> dict[str, np.ndarray]:
        starts = self.bounds[replies] - 1
        lengths = np.minimum(self.bounds[replies + 1] - starts, self.response_length)
        rows, mask = self._rows("response", starts, lengths)
        rows[np.arange(len(rows)), lengths - 1] = self.special["end"]
        labels = {f"response_{name[:-1]}": values for name, values in self._labels(replies).items()}
        return {"response": rows, "response_mask": mask} | labels

    def _hierarchical(self, firsts: np.ndarray, replies: np.ndarray) -> dict[str, np.ndarray]:
        turns = firsts[:, None] + np.arange((replies - firsts).max(initial=1))
        real = turns < replies[:, None]
        turns *= real
        stops = self.bounds[1:].take(turns)
        lengths = np.minimum(stops - self.bounds.take(turns) + 1, self.context_length) * real
        rows, mask = self._rows("context", (stops - lengths).ravel(), lengths.ravel())
        shape = *turns.shape, rows.shape[1]
        fields = {"context": rows.reshape(shape), "context_mask": mask.reshape(shape), "turn_mask": real}
        return fields | self._labels(turns)

    def _flat(self, firsts: np.ndarray, replies: np.ndarray) -> dict[str, np.ndarray]:
        stops = self.bounds[replies]
        starts = np.maximum(self.bounds[firsts] - 1, stops - self.context_length)
        rows, mask = self._rows("context", starts, stops - starts)
        # Where each turn begins in its row. The start token goes with the first turn that is kept.
        turns = np.minimum(
            firsts[:, None] + np.arange((replies - firsts).max(initial=0) + 1), replies[:, None]
        )
        begins = self.bounds[turns] - starts[:, None]
        begins *= begins > 1
        spans = np.diff(begins, append=rows.shape[1]).ravel()
        turns[:, -1] = 0
        labels = {name: v.repeat(spans).reshape(rows.shape) for name, v in self._labels(turns).items()}
        return {"context": rows, "context_mask": mask} | labels

    def _graph(
        self, ids: np.ndarray, counts: np.ndarray, turn_mask: np.ndarray, speakers: np.ndarray
    ) -> dict[str, np.ndarray]:
        ptr = np.append(0, np.cumsum(counts))
        index, weight = (
            self.edges(ids, ptr) if self.edges else graphs.by_rules(self.rules, turn_mask, speakers, ptr)
        )
        return {
            "edge_index": index,
            "edge_weight": weight,
            "batch": np.arange(len(ids)).repeat(counts),
            "ptr": ptr,
        }
