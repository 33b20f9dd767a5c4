"""Chat JSON lines: `{"messages": [{"role": ..., "content": ...}, ...]}`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import bad_line
from datamodules.core.formats.records import json_records
from datamodules.core.sources.files import RawFile
from datamodules.core.text.vocabulary import fold
from datamodules.dialog.dialogues import Count, Dialogues

_UNSPOKEN = pa.array(["system", "developer", "tool", "function"])


def read_chat(file: RawFile, count: Count) -> Iterator[Dialogues]:
    for records in json_records(file):
        texts, roles, lengths = [], [], []
        for number, record in records.items():
            messages = record.get("messages")
            if not isinstance(messages, list):
                raise bad_line(file, number, 'there is no list of "messages".')
            for place, message in enumerate(messages, 1):
                try:
                    role, content = message["role"].strip(" \t.:"), message.get("content")
                    texts.append(content.strip() if isinstance(content, str) else _text(message, count))
                except (KeyError, TypeError, AttributeError):
                    role = None
                if not role:
                    raise bad_line(file, number, f'message {place} needs a "role" and a "content", as text.')
                roles.append(role)
            lengths.append(len(messages))
        calls = np.array([text is None for text in texts], bool)
        speakers = fold(pa.array(roles, pa.string()))
        spoken = ~np.asarray(pc.is_in(speakers, _UNSPOKEN)) & ~calls
        count("tool calls with no text, which are empty turns and no replies", int(calls.sum()))
        turns = pa.array(texts, pa.string()).fill_null("")
        yield Dialogues.one_per_record(turns, speakers, np.array(lengths), spoken)


def _text(message: dict[str, Any], count: Count) -> str | None:
    """Of a message whose content is a list of parts. None for a tool call without content."""
    if message.get("content") is None and (message.get("tool_calls") or message.get("function_call")):
        return None
    if not isinstance(message["content"], list):
        raise TypeError
    parts = [part["text"].strip() for part in message["content"] if part["type"].endswith("text")]
    count("message parts that are not text, left out", len(message["content"]) - len(parts))
    return "\n".join(parts)
