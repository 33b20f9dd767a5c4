"""The edges of a batch, as PyTorch Geometric batches them: one graph, whose nodes are all real turns."""

from collections.abc import Callable, Sequence

import numpy as np

from datamodules.core.storage.ragged import Ragged
from datamodules.dialog.examples import Examples

Rule = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From the places [T], each row's last place [B, 1, 1] and the speakers [B, T] to links [B or 1, T, T]."""

RULES: dict[str, Rule] = {
    "chain": lambda places, last, speakers: places[:, None] + 1 == places,
    "ends": lambda places, last, speakers: (places == 0) | (places == last),
    "speaker": lambda places, last, speakers: speakers[:, :, None] == speakers[:, None],
    "complete": lambda places, last, speakers: np.ones(1, bool),
}


def by_rules(
    rules: Sequence[str], turn_mask: np.ndarray, speakers: np.ndarray, ptr: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each link is an edge of weight 1 in both directions, and no turn is linked to itself."""
    places = np.arange(turn_mask.shape[1])
    last = np.diff(ptr)[:, None, None] - 1
    linked = np.zeros((*turn_mask.shape, len(places)), bool)
    for rule in rules:
        linked |= RULES[rule](places, last, speakers)
    linked = (linked | linked.mT) & (places[:, None] != places) & turn_mask[:, :, None] & turn_mask[:, None]
    rows, *ends = np.nonzero(linked)
    return np.stack(ends) + ptr[rows], np.ones(len(rows), np.float32)


class StoredEdges:
    """A user's edges, less those that leave an example's context."""

    def __init__(self, examples: Examples) -> None:
        self.edges = examples.store.ragged("edges")
        self.weights = examples.store.array("weights")
        self.records = examples.store.array("records")[examples.rows]
        self.skipped = examples.firsts - examples.origins

    def __call__(self, ids: np.ndarray, ptr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts, counts = self.edges.spans(self.records[ids])
        places = Ragged.ranges(starts, counts).values
        rows = np.arange(len(ids)).repeat(counts)
        ends = self.edges.values.take(places, 0).T + (ptr[:-1] - self.skipped[ids])[rows]
        inside = ((ends >= ptr[rows]) & (ends < ptr[1:][rows])).all(0)
        return ends.compress(inside, 1), self.weights[places[inside]]
