"""Records to predict on: each is one example, whether or not it has its reply yet."""

import numpy as np
import pyarrow as pa

from datamodules.core.storage.ragged import Ragged
from datamodules.dialog.dialogues import ASSISTANT, NO_LABEL, USER, Dialogues

_PARTNERS = {"user0": "user1", "user1": "user0"}


def with_open_replies(dialogues: Dialogues) -> Dialogues:
    """Each dialogue, which is one record, followed by an empty turn as its only reply.

    A record with no turn gets an empty one as its context.
    """
    lengths = dialogues.turns.lengths
    turn_count = len(dialogues.texts)
    records = np.arange(len(lengths))
    new_lengths = np.maximum(lengths, 1) + 1
    places = Ragged.ranges(dialogues.turns.offsets[:-1], new_lengths)
    is_added = places.values >= dialogues.turns.offsets[1:].repeat(new_lengths)
    # After the turns that were read comes one added turn for each record.
    order = np.where(is_added, turn_count + records.repeat(new_lengths), places.values)
    texts = pa.concat_arrays([dialogues.texts, pa.repeat("", len(records))])
    speakers = pa.concat_arrays([dialogues.speakers, _next_speakers(dialogues)])
    no_labels = np.full(len(records), NO_LABEL, np.int8)
    replies = places.offsets[1:] - 1
    return Dialogues(
        texts=texts.take(order),
        speakers=speakers.take(order),
        turns=places.with_values(np.arange(len(order))),
        openings=replies,
        replies=replies,
        records=records,
        record_turns=lengths,
        labels={kind: np.append(values, no_labels)[order] for kind, values in dialogues.labels.items()},
    )


def ends_with_reply(dialogues: Dialogues) -> np.ndarray:
    """For each dialogue, whether its last turn could be a response."""
    last_turns = dialogues.turns.offsets[1:] - 1
    return np.isin(last_turns, dialogues.replies) & (dialogues.turns.lengths > 0)


def _next_speakers(dialogues: Dialogues) -> pa.Array:
    names = dialogues.speakers.to_pylist()
    offsets = dialogues.turns.offsets.tolist()
    speakers = []
    for record, is_answered in enumerate(ends_with_reply(dialogues)):
        speakers.append(_next_speaker(names[offsets[record] : offsets[record + 1]], is_answered))
    return pa.array(speakers, pa.string())


def _next_speaker(names: list[str], is_answered: bool) -> str:
    """In a chat the assistant, unless it has just replied. Elsewhere, whoever the last speaker answered."""
    if not names:
        return ASSISTANT
    last = names[-1]
    if USER in names or ASSISTANT in names:
        return USER if last == ASSISTANT and is_answered else ASSISTANT
    others = [name for name in names if name != last]
    return others[-1] if others else _PARTNERS.get(last, ASSISTANT)
