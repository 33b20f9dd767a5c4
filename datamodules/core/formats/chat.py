"""Chat records, in the forms that people keep them: OpenAI, ShareGPT, Alpaca, Dolly and completions."""

import json
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from datamodules.core.formats.blocks import Count, Records
from datamodules.core.formats.layout import NamedColumns
from datamodules.core.formats.reader import EVERY_COLUMN, read_records

CONTEXT_ROLES = frozenset({"system", "developer", "tool", "function", "ipython"})
"""Their messages instruct or inform the model. Nobody in the conversation says them."""
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
_FORMS = (
    'there is no list of "messages" or "conversations", no "instruction" and no "prompt". '
    "A chat record needs one of them."
)


class Message(NamedTuple):
    role: str
    """In lower case."""
    text: str
    tool_calls: Any = None
    is_trained: bool = True
    """False for a message of weight 0."""


class Conversation(NamedTuple):
    messages: list[Message]
    tools: Any = None


class _BadRecord(Exception):
    """Its text is the cause."""


def read_conversations(
    source: Any, count: Count, columns: NamedColumns = EVERY_COLUMN
) -> Iterator[tuple[Records, list[Conversation]]]:
    """Blocks of records, each with their conversations."""
    for block in read_records(source, columns, count):
        conversations = []
        for row, record in enumerate(block.records):
            try:
                conversations.append(Conversation(_messages_of(record, count), record.get("tools")))
            except _BadRecord as cause:
                raise block.error(row, str(cause)) from None
        yield block, conversations


def _messages_of(record: Mapping[str, Any], count: Count) -> list[Message]:
    if record.get("chosen") is not None and record.get("rejected") is not None:
        raise _BadRecord(
            'this is a preference record ("chosen" and "rejected"), which is not a conversation.'
        )
    if record.get("messages") is not None:
        messages = _listed(record["messages"], count)
    elif record.get("conversations") is not None:
        messages = _listed(record["conversations"], count)
    elif record.get("instruction") is not None:
        messages = _instructed(record)
    elif record.get("prompt") is not None:
        answer = _first_of(record, "completion", "response")
        messages = _said(record["prompt"], "user", count) + _said(answer, "assistant", count)
    else:
        raise _BadRecord(_FORMS)
    system = record.get("system")
    if system and isinstance(system, str) and not any(message.role == "system" for message in messages):
        return [Message("system", system), *messages]
    return messages


def _first_of(record: Mapping[str, Any], *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def _instructed(record: Mapping[str, Any]) -> list[Message]:
    """Alpaca's and Dolly's form."""
    instruction = record["instruction"]
    context = _first_of(record, "input", "context") or ""
    answer = _first_of(record, "output", "response")
    if not isinstance(instruction, str) or not isinstance(context, str) or not isinstance(answer, str | None):
        raise _BadRecord("the instruction, its input and its answer must be text.")
    messages = []
    for pair in record.get("history") or ():
        if not isinstance(pair, list) or len(pair) != 2 or not all(isinstance(text, str) for text in pair):
            raise _BadRecord('"history" must be a list of pairs of texts.')
        messages += [Message("user", pair[0]), Message("assistant", pair[1])]
    messages.append(Message("user", f"{instruction}\n\n{context}" if context.strip() else instruction))
    return messages if answer is None else [*messages, Message("assistant", answer)]


def _said(value: Any, role: str, count: Count) -> list[Message]:
    """A prompt or a completion, as text or as messages."""
    if value is None:
        return []
    return [Message(role, value)] if isinstance(value, str) else _listed(value, count)


def _listed(messages: Any, count: Count) -> list[Message]:
    if isinstance(messages, str):  # as in a cell of a CSV file
        try:
            messages = json.loads(messages)
        except (ValueError, RecursionError):
            raise _BadRecord(_FORMS) from None
    if not isinstance(messages, list):
        raise _BadRecord(_FORMS)
    found = []
    for number, message in enumerate(messages, 1):
        try:
            found.append(_message(message, count))
        except (KeyError, TypeError, AttributeError):
            raise _BadRecord(f'message {number} needs a "role" and a "content", as text.') from None
    return found


def _message(message: Mapping[str, Any], count: Count) -> Message:
    is_trained = message.get("weight") != 0
    if message.get("role") is None:
        speaker = _role(message["from"])
        role = _SHAREGPT_ROLES.get(speaker, speaker)
        text = _text(message["value"], count)
        if speaker == "function_call":
            return Message(role, "", tool_calls=text, is_trained=is_trained)
        return Message(role, text, is_trained=is_trained)
    content = message.get("content")
    tool_calls = message.get("tool_calls") or message.get("function_call")
    if content is None and (tool_calls or message.get("refusal")):
        content = message.get("refusal") or ""
    return Message(_role(message["role"]), _text(content, count), tool_calls, is_trained)


@lru_cache(maxsize=1024)
def _role(name: str) -> str:
    role = unicodedata.normalize("NFKC", name).strip(" \t.:").lower()
    if not role:
        raise KeyError(name)
    return role


def _text(content: Any, count: Count) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise TypeError(content)
    texts = []
    for part in content:
        if isinstance(part, str):
            texts.append(part.strip())
        elif (part.get("type") or "text").endswith("text"):
            texts.append(_first_of(part, "text", "value").strip())
    count("message parts that are not text, left out", len(content) - len(texts))
    return "\n".join(texts)
