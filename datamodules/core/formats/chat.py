"""Chat records, in the forms that people keep them: OpenAI, ShareGPT, Alpaca, Dolly and completions."""

import json
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from datamodules.core.errors import DataError
from datamodules.core.formats.blocks import Count, Records
from datamodules.core.formats.layout import Header, NamedColumns, Row, places_of
from datamodules.core.formats.reader import format_of, read_records

CONTEXT_ROLES = frozenset({"system", "developer", "tool", "function", "ipython"})
"""Their messages instruct or inform the model. Nobody in the conversation says them."""
_SHAREGPT_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
    "function_call": "assistant",
    "observation": "tool",
}
_FORM_KEYS = ("messages", "conversations", "instruction", "prompt")
_FORMS = (
    'there is no list of "messages" or "conversations", no "instruction" and no "prompt". '
    "A chat record needs one of them."
)


class Message(NamedTuple):
    role: str
    """In lower case."""
    text: str
    tool_calls: Any = None
    """As the record has them. None if the message calls no tool."""
    is_trained: bool = True
    """False for a message of weight 0."""


class Conversation(NamedTuple):
    messages: list[Message]
    tools: Any = None


class _BadRecord(Exception):
    """Its text is the cause."""


@dataclass(frozen=True, kw_only=True)
class ChatColumns(NamedColumns):
    """For delimited files and sheets, whose header is the row that names a form's first column."""

    def merit(self, rows: Sequence[Row], separator: str) -> tuple[int, ...]:
        return NamedColumns.merit(self._requiring(_form_column(rows) or "messages"), rows, separator)

    def find_header(self, file: object, rows: Sequence[Row]) -> Header:
        name = _form_column(rows)
        if name is None:
            raise DataError(f"{file} has none of the columns of chat records: {', '.join(_FORM_KEYS)}.")
        header = NamedColumns.find_header(self._requiring(name), file, rows)
        return header._replace(places=self.places(header.names, file))

    def _requiring(self, name: str) -> NamedColumns:
        return replace(self, required=[name, *self.required])


def _form_column(rows: Sequence[Row]) -> str | None:
    return next((key for row in rows for key in _FORM_KEYS if places_of(key, row.cells)), None)


def read_conversations(
    source: Any, count: Count, columns: ChatColumns | None = None
) -> Iterator[tuple[Records, list[Conversation]]]:
    """Blocks of records, each with their conversations."""
    kind = format_of(source)
    for block in read_records(source, columns or ChatColumns(), count):
        conversations = []
        for row, record in enumerate(block.records):
            if kind in ("delimited", "text", "spreadsheet"):
                record = _from_cells(record)
            elif kind == "memory":
                record = _from_python(record)
            try:
                conversations.append(Conversation(_messages_of(record, count), record.get("tools")))
            except _BadRecord as cause:
                raise block.error(row, str(cause)) from None
        yield block, conversations


def _from_cells(row: Mapping[str, str]) -> dict[str, Any]:
    """An empty cell is a missing value, except that a prompt may be empty. A header may have capitals."""
    return {"prompt": ""} | {name.lower(): cell for name, cell in row.items() if cell.strip()}


def _from_python(value: Any) -> Any:
    """As JSON would give it. pandas has arrays for lists, and NaN for what is missing."""
    if isinstance(value, str):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _from_python(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_from_python(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _messages_of(record: Mapping[str, Any], count: Count) -> list[Message]:
    if record.get("chosen") is not None and record.get("rejected") is not None:
        raise _BadRecord(
            'this is a preference record ("chosen" and "rejected"), which is not a conversation.'
        )
    if record.get("messages") is not None:
        messages = _listed(record["messages"], "messages", count)
    elif record.get("conversations") is not None:
        messages = _listed(record["conversations"], "conversations", count)
    elif record.get("instruction") is not None:
        messages = _instructed(record)
    elif record.get("prompt") is not None:
        messages = _completed(record, count)
    else:
        raise _BadRecord(_FORMS)
    system = _first_of(record, "system", "system_prompt")
    if system and isinstance(system, str) and not any(message.role == "system" for message in messages):
        return [Message("system", system), *messages]
    return messages


def _first_of(record: Mapping[str, Any], *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def _as_list(value: Any, key: str) -> list[Any]:
    """A cell of a CSV file holds a list as JSON."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise _BadRecord(f'"{key}" is text, and not a list in JSON: {error}.') from None
    if not isinstance(value, list):
        raise _BadRecord(f'there is no list of "{key}".')
    return value


def _instructed(record: Mapping[str, Any]) -> list[Message]:
    """Alpaca's and Dolly's form."""
    instruction = record["instruction"]
    context = record.get("input") or record.get("context")
    answer = _first_of(record, "output", "response")
    if not all(isinstance(text, str | None) for text in (instruction, context, answer)):
        raise _BadRecord("the instruction, its input and its answer must be text.")
    messages = []
    for pair in _as_list(record.get("history") or [], "history"):
        if not isinstance(pair, list) or len(pair) != 2 or not all(isinstance(text, str) for text in pair):
            raise _BadRecord('"history" must be a list of pairs of texts.')
        messages += [Message("user", pair[0]), Message("assistant", pair[1])]
    has_context = context is not None and context.strip()
    messages.append(Message("user", f"{instruction}\n\n{context}" if has_context else instruction))
    return messages if answer is None else [*messages, Message("assistant", answer)]


def _completed(record: Mapping[str, Any], count: Count) -> list[Message]:
    """A prompt and its completion, each as text or as messages."""
    sides = {"user": record["prompt"], "assistant": _first_of(record, "completion", "response")}
    messages = []
    for role, value in sides.items():
        if isinstance(value, str):
            messages.append(Message(role, value))
        elif isinstance(value, list):
            messages += _listed(value, "messages", count)
        elif value is not None:
            raise _BadRecord("the prompt and its completion must be text, or lists of messages.")
    return messages


def _listed(messages: Any, key: str, count: Count) -> list[Message]:
    found: list[Message] = []
    try:
        for message in _as_list(messages, key):
            found.append(_message(message, count))
    except (KeyError, TypeError, AttributeError):
        needs = '"from" and a "value"' if key == "conversations" else '"role" and a "content"'
        raise _BadRecord(f"message {len(found) + 1} needs a {needs}, as text.") from None
    return found


def _message(message: Mapping[str, Any], count: Count) -> Message:
    role = message.get("role")
    content = message.get("content")
    if len(message) == 2 and role and type(content) is str:  # as nearly all are
        return Message(_role(role), content)
    is_trained = message.get("weight") not in (0, "0")
    if role is None:
        return _sharegpt_message(message, is_trained, count)
    tool_calls = message.get("tool_calls") or message.get("function_call") or None
    if content is None or content == "":
        if "content" not in message and not tool_calls and not message.get("refusal"):
            raise KeyError("content")
        content = message.get("refusal") or ""
    text = content if isinstance(content, str) else _text_of_parts(content, count)
    return Message(_role(role), text, tool_calls, is_trained)


def _sharegpt_message(message: Mapping[str, Any], is_trained: bool, count: Count) -> Message:
    speaker = _role(message["from"])
    role = _SHAREGPT_ROLES.get(speaker, speaker)
    value = message["value"]
    text = value if isinstance(value, str) else _text_of_parts(value, count)
    if speaker == "function_call":
        return Message(role, "", tool_calls=text, is_trained=is_trained)
    return Message(role, text, is_trained=is_trained)


@lru_cache(maxsize=1024)
def _role(name: str) -> str:
    role = unicodedata.normalize("NFKC", name).strip(" \t.:").lower()
    if not role:
        raise KeyError(name)
    return role


def _text_of_parts(content: Any, count: Count) -> str:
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
