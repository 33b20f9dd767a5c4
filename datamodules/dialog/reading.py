"""Reads a split's sources, each in its own format, into tokenised blocks."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from datamodules.core.errors import DataError
from datamodules.core.formats.blocks import Count
from datamodules.core.formats.chat import ChatColumns
from datamodules.core.formats.reader import format_of
from datamodules.core.prepare.steps import Step
from datamodules.core.threads import cores, map_ahead
from datamodules.dialog import prompts
from datamodules.dialog.blocks import Block, SplitBlocks, count_dialogues
from datamodules.dialog.chat import read_chat
from datamodules.dialog.daily import read_daily
from datamodules.dialog.dialogues import Dialogues
from datamodules.dialog.parallel import read_contexts, read_parallel
from datamodules.dialog.variants import COMPANIONS


class _Group(NamedTuple):
    """A source of dialogues or of contexts, and the files that go with it, by their role."""

    source: Any
    companions: dict[str, Any]


def read_split(sources: Sequence[Any], columns: ChatColumns, step: Step) -> SplitBlocks:
    blocks = [block for group in _grouped(sources) for block in _read_blocks(group, columns, step)]
    return SplitBlocks(blocks, origin=step.split)


def _grouped(sources: Sequence[Any]) -> list[_Group]:
    """The finder lists each file's companions right after it."""
    groups: list[_Group] = []
    for source in sources:
        role = _role_beside(groups[-1].source, source) if groups else None
        if role:
            groups[-1].companions[role] = source
        else:
            groups.append(_Group(source, companions={}))
    return groups


def _role_beside(first: Any, other: Any) -> str | None:
    if format_of(first) == "text" and first.folder == other.folder:
        for role in COMPANIONS:
            if _companion_name(first, role) == other.plain_name:
                return role
    return None


def _companion_name(file: Any, role: str) -> str | None:
    start, other_start = COMPANIONS[role]
    match = re.match(start, file.plain_name)
    return other_start + file.plain_name[match.end() :] if match else None


def _read_blocks(group: _Group, columns: ChatColumns, step: Step) -> list[Block]:
    tokenizer = step.tokenizer
    to_predict = step.split == "predict"

    def tokenise(dialogues: Dialogues) -> Block:
        if to_predict and "target" not in group.companions:
            return Block.of(
                prompts.with_open_replies(dialogues), prompts.ends_with_reply(dialogues), tokenizer
            )
        return Block.of(dialogues, np.zeros(len(dialogues.replies), bool), tokenizer)

    def count(what: str, number: int) -> None:
        step.count(f"{step.split} {what}", number)

    blocks = list(map_ahead(tokenise, _read_dialogues(group, columns, count, to_predict), cores(), cores()))
    answered = count_dialogues(blocks)
    if not answered:
        raise DataError(f"{group.source} has no {'record' if to_predict else 'dialogue with a reply'}.")
    count("dialogues with no reply, left out", sum(len(block.is_kept) for block in blocks) - answered)
    return blocks


def _read_dialogues(
    group: _Group, columns: ChatColumns, count: Count, to_predict: bool
) -> Iterator[Dialogues]:
    source = group.source
    if format_of(source) != "text":
        yield from read_chat(source, columns, count)
        return
    target_name = _companion_name(source, "target")
    if "target" in group.companions:
        yield read_parallel(source, group.companions["target"])
    elif target_name and to_predict:
        yield read_contexts(source)
    elif target_name:
        raise DataError(f"{source} has no {target_name} beside it, with the replies.")
    elif re.match(r"tgt[-_.]", source.plain_name):
        raise DataError(f"{source} holds replies. Name the file of their contexts, src{source.name[3:]}.")
    else:
        yield read_daily(source, group.companions, count, to_predict)
