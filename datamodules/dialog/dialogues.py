"""What every reader gives."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from datamodules.core.storage.ragged import Ragged

LABELS = {"acts": range(1, 5), "emotions": range(7)}
NO_LABEL = -100
Count = Callable[[str, int], None]
"""Adds to the report."""


@dataclass(frozen=True, eq=False)
class Dialogues:
    """Turns in their order, and the examples among them. A record is a line of the file."""

    texts: pa.Array
    speakers: pa.Array
    """Each turn's speaker, by name."""
    turns: Ragged
    """The numbers of each dialogue's turns."""
    replies: np.ndarray
    """The turn that each example predicts."""
    records: np.ndarray
    """The record that each example comes from."""
    record_turns: np.ndarray
    """How many turns each record has that an edge may name."""
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    """For each turn."""

    @classmethod
    def one_per_record(
        cls, texts: pa.Array, speakers: pa.Array, lengths: np.ndarray, spoken: np.ndarray | None = None
    ) -> "Dialogues":
        """Every spoken turn but a dialogue's first is a reply. The others are only context."""
        turns = Ragged.from_lengths(np.arange(len(texts)), lengths)
        places = turns.values if spoken is None else np.flatnonzero(spoken)
        records = np.repeat(np.arange(len(lengths)), lengths)[places]
        later = np.diff(records, prepend=-1) == 0
        return cls(texts, speakers, turns, places[later], records[later], lengths)
