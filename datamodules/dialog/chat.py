"""Chat records as dialogues: each message is a turn."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError
from datamodules.core.formats.blocks import Count
from datamodules.core.formats.chat import CONTEXT_ROLES, ChatColumns, Conversation, read_conversations
from datamodules.dialog.dialogues import Dialogues


def read_chat(source: Any, columns: ChatColumns, count: Count) -> Iterator[Dialogues]:
    for _, conversations in read_conversations(source, count, columns):
        try:
            dialogues = _as_dialogues(conversations, count)
        except UnicodeEncodeError as error:
            raise DataError(f"{source} holds text that is not Unicode: {error.reason}.") from None
        yield dialogues


def _as_dialogues(conversations: list[Conversation], count: Count) -> Dialogues:
    """Prompts, tool calls, tool results and turns of weight 0 are context, and never replies."""
    messages = [message for conversation in conversations for message in conversation.messages]
    lengths = np.array([len(conversation.messages) for conversation in conversations])
    texts = pc.utf8_trim_whitespace(pa.array([message.text for message in messages], pa.string()))
    speakers = pa.array([message.role for message in messages], pa.string())
    is_call = np.array([message.tool_calls is not None for message in messages], bool)
    is_trained = np.array([message.is_trained for message in messages], bool)
    count("tool calls, which are context and no replies", int(is_call.sum()))
    count("turns of weight 0, which are context and no replies", int((~is_trained).sum()))

    has_context_role = np.asarray(pc.is_in(speakers, pa.array(CONTEXT_ROLES)))
    is_silent_call = is_call & np.asarray(pc.equal(texts, ""))
    return Dialogues.one_per_record(
        texts,
        speakers,
        lengths,
        is_spoken=~has_context_role & ~is_silent_call,
        is_context=is_call | ~is_trained,
    )
