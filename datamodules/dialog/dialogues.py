"""What every reader gives."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from datamodules.core.storage.ragged import Ragged

LABELS = {"acts": range(1, 5), "emotions": range(7)}
NO_LABEL = -100
USER = "user"
ASSISTANT = "assistant"


@dataclass(frozen=True, eq=False, kw_only=True)
class Dialogues:
    """Turns in their order, and the examples among them. A record is a line or a row of the file."""

    texts: pa.Array
    speakers: pa.Array
    """Each turn's speaker, by name."""
    turns: Ragged
    """The numbers of each dialogue's turns."""
    openings: np.ndarray
    """For each dialogue with a reply, the first turn that answers another."""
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
        cls,
        texts: pa.Array,
        speakers: pa.Array,
        lengths: np.ndarray,
        is_spoken: np.ndarray | None = None,
        is_context: np.ndarray | None = None,
    ) -> "Dialogues":
        """Every spoken turn but a dialogue's first is a reply, unless it is marked as only context."""
        turns = Ragged.from_lengths(np.arange(len(texts)), lengths)
        record_of_turn = np.repeat(np.arange(len(lengths)), lengths)
        spoken = turns.values if is_spoken is None else np.flatnonzero(is_spoken)
        answers = spoken[~_starts_a_run(record_of_turn[spoken])]
        first_answers = answers[_starts_a_run(record_of_turn[answers])]
        openings = np.zeros(len(lengths), np.int64)
        openings[record_of_turn[first_answers]] = first_answers
        replies = answers if is_context is None else answers[~is_context[answers]]
        return cls(
            texts=texts,
            speakers=speakers,
            turns=turns,
            openings=openings,
            replies=replies,
            records=record_of_turn[replies],
            record_turns=lengths,
        )


def _starts_a_run(numbers: np.ndarray) -> np.ndarray:
    return np.diff(numbers, prepend=-1) != 0
