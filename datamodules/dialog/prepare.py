"""Encodes a split's dialogues.

For each turn a store has `tokens`, closed by the end token, `speakers`, and perhaps `acts` and `emotions`.
Turn 0 is padding. For each example it has `replies`, the turn to predict, and `firsts`, the first turn of
that dialogue. With a user's graphs it also has `edges`, `weights`, and each example's row of them, `records`.

The store to predict on also says of each example whether the turn before its reply could be the response
instead, in `follows_reply`, and whether that is the assistant's, in `follows_assistant`.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from datamodules.core.prepare.steps import Step
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.vocabulary import Vocabulary
from datamodules.dialog.blocks import Block, count_dialogues
from datamodules.dialog.dialogues import ASSISTANT, LABELS, NO_LABEL
from datamodules.dialog.edges import read_edges
from datamodules.dialog.vocabularies import Vocabularies


def encode(
    blocks: Sequence[Block], edge_files: Sequence[RawFile], fitted: Store, writer: StoreWriter, step: Step
) -> None:
    vocabularies = Vocabularies(fitted)
    _write_tokens(blocks, vocabularies, writer, step)
    _write_speakers(blocks, vocabularies.speakers, writer, step)
    for kind in LABELS:
        if kind in fitted.meta["sizes"]:
            _write_labels(blocks, kind, writer, step)
    _write_examples(blocks, writer)
    if edge_files:
        _write_edges(blocks, edge_files, writer)
    if step.split == "predict":
        _write_last_turns(blocks, writer)


def _write_tokens(
    blocks: Sequence[Block], vocabularies: Vocabularies, writer: StoreWriter, step: Step
) -> None:
    special = vocabularies.special
    for number, block in enumerate(blocks):
        every_turn = step.tokenizer.encode(block.pieces, vocabularies.stored)
        if number == 0:
            padding = np.array([special["pad"]], every_turn.values.dtype)
            writer.append_ragged("tokens", Ragged(padding, np.arange(2)))
        turns = every_turn.take(np.flatnonzero(block.turns()))
        closed = np.insert(turns.values, turns.offsets[1:], special["end"])
        writer.append_ragged("tokens", Ragged.from_lengths(closed, turns.lengths + 1))

        if step.split != "predict":  # whose replies are empty until they are written
            step.count(f"{step.split} turns with no text, which are kept", np.sum(turns.lengths == 0))
        ids_by_name = {} if vocabularies.tables else {"tokens": turns.values}
        for side, table in vocabularies.tables.items():
            ids_by_name[f"{side} tokens"] = table[every_turn.take(np.flatnonzero(block.turns(side))).values]
        for name, ids in ids_by_name.items():
            step.count(f"{step.split} {name} outside the vocabulary", np.sum(ids == special["unknown"]))


def _write_speakers(blocks: Sequence[Block], speakers: Vocabulary, writer: StoreWriter, step: Step) -> None:
    writer.append("speakers", np.zeros(1, np.int32))
    for block in blocks:
        ids = speakers.encode(block.dialogues.speakers.filter(block.turns()))
        writer.append("speakers", ids.astype(np.int32))
        step.count(f"{step.split} turns by speakers unseen in training", np.sum(ids == speakers.unknown))


def _write_labels(blocks: Sequence[Block], kind: str, writer: StoreWriter, step: Step) -> None:
    writer.append(kind, np.array([NO_LABEL], np.int8))
    for block in blocks:
        is_kept = block.turns()
        if kind in block.dialogues.labels:
            writer.append(kind, block.dialogues.labels[kind][is_kept])
        else:
            writer.append(kind, np.full(is_kept.sum(), NO_LABEL, np.int8))
            what = f"{step.split} dialogues with no file of {kind}, which are masked"
            step.count(what, count_dialogues([block]))


def _write_examples(blocks: Sequence[Block], writer: StoreWriter) -> None:
    turns_before = 0
    for block in blocks:
        is_kept = block.turns()
        stored_numbers = turns_before + np.cumsum(is_kept)
        firsts = block.dialogues.turns.offsets[block.dialogue_of_reply[block.is_example]]
        writer.append("replies", stored_numbers[block.replies])
        writer.append("firsts", stored_numbers[firsts])
        turns_before += int(is_kept.sum())


def _write_edges(blocks: Sequence[Block], files: Sequence[RawFile], writer: StoreWriter) -> None:
    records_before = 0
    for block in blocks:
        writer.append("records", records_before + block.dialogues.records[block.is_example])
        records_before += len(block.dialogues.record_turns)
    ends, weights = read_edges(files, np.concatenate([block.dialogues.record_turns for block in blocks]))
    writer.append_ragged("edges", ends)
    writer.append("weights", weights)


def _write_last_turns(blocks: Sequence[Block], writer: StoreWriter) -> None:
    for block in blocks:
        last_speakers = block.dialogues.speakers.take(block.replies - 1)
        is_assistant = np.asarray(pc.equal(last_speakers, ASSISTANT))
        writer.append("follows_reply", block.follows_reply)
        writer.append("follows_assistant", block.follows_reply & is_assistant)
