"""Turns dialogues into a store.

For each turn a split has `tokens`, closed by the end token, `speakers`, and perhaps `acts` and `emotions`.
Turn 0 is padding. For each example it has `replies`, the turn to predict, and `firsts`, the first turn of
that dialogue. With a user's graphs it also has `edges`, `weights`, and each example's row of them, `records`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError
from datamodules.core.sampling.randomness import derive_key, random_bits
from datamodules.core.sources.files import RawFile, natural_order
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import StoreWriter
from datamodules.core.text.tokenizers import WORD, Pieces
from datamodules.core.text.vocabulary import UNKNOWN
from datamodules.core.threads import cores, map_ahead
from datamodules.dialog.dialogues import LABELS, NO_LABEL, Dialogues
from datamodules.dialog.edges import read_edges
from datamodules.dialog.overlap import fingerprints
from datamodules.dialog.sources import Splits
from datamodules.dialog.tokens import Subwords, Words

_FIRST_SPEAKERS = ("user", "assistant")


@dataclass(frozen=True)
class StoreOptions:
    """The options that shape the store."""

    tokenizer: str
    separate_vocabularies: bool
    min_count: int
    max_vocabulary: int | None
    keep_overlap: bool
    val_share: float
    split_seed: int


@dataclass(frozen=True, eq=False)
class Block:
    """Tokenised dialogues, and which of them belong to a split."""

    dialogues: Dialogues
    pieces: Pieces
    fingerprints: np.ndarray
    kept: np.ndarray

    def where(self, keep: np.ndarray) -> "Block":
        return replace(self, kept=self.kept & keep)

    def turns(self, side: str = "tokens") -> np.ndarray:
        """A mask of the kept turns, or of those that are a `context` or a `response`."""
        turns = self.dialogues.turns
        mask = self.kept.repeat(turns.lengths)
        if side == "context":
            mask[turns.offsets[1:][self.kept] - 1] = False
        elif side == "response":
            mask &= np.bincount(self.dialogues.replies, minlength=len(mask)) > 0
        return mask


def prepare(
    writer: StoreWriter, files: Splits, edge_files: Mapping[str, RawFile], options: StoreOptions
) -> None:
    tokenizer = (
        Words(options.separate_vocabularies, options.min_count, options.max_vocabulary)
        if options.tokenizer == WORD
        else Subwords(options.tokenizer)
    )
    splits = {split: list(_read(writer, split, files, tokenizer)) for split in files}
    if "val" not in splits:
        splits["train"], splits["val"] = _hold_out(splits["train"], options)
        writer.count("training dialogues held out for validation", _size(splits["val"]))
    splits["train"] = _without_overlap(writer, splits, options.keep_overlap)

    sizes = tokenizer.fit(
        writer, lambda side: (b.pieces.take(np.flatnonzero(b.turns(side))) for b in splits["train"])
    )
    speakers = _speakers(splits["train"])
    writer.append_strings("vocabulary.speakers", [*speakers.to_pylist(), UNKNOWN])
    labels = [kind for kind in LABELS if any(kind in block.dialogues.labels for block in splits["train"])]
    writer.meta["sizes"] = {f"{side}_vocabulary": size for side, size in sizes.items()} | {
        "speakers": len(speakers) + 1,
        "special": tokenizer.special,
        **{kind: LABELS[kind].stop for kind in labels},
    }
    for split, blocks in splits.items():
        _write_tokens(writer, split, blocks, tokenizer)
        _write_turns(writer, split, blocks, speakers, labels)
        _write_examples(writer, split, blocks, edge_files.get(split if split in files else "train"))


def _read(writer: StoreWriter, split: str, files: Splits, tokenizer: Words | Subwords) -> Iterator[Block]:
    def tokenise(dialogues: Dialogues) -> Block:
        answered = np.bincount(dialogues.turns.rows_of(dialogues.replies), minlength=len(dialogues.turns)) > 0
        textless = replace(dialogues, texts=None)
        return Block(textless, tokenizer.split(dialogues.texts), fingerprints(dialogues), answered)

    def count(what: str, number: int) -> None:
        writer.count(f"{split} {what}", number)

    for source in files[split]:
        blocks = list(map_ahead(tokenise, source.read(count), cores(), cores()))
        if not _size(blocks):
            raise DataError(f"{source.file} has no dialogue with a reply.")
        count("dialogues with no reply, left out", sum(len(b.kept) for b in blocks) - _size(blocks))
        yield from blocks


def _size(blocks: Sequence[Block]) -> int:
    return sum(int(block.kept.sum()) for block in blocks)


def _fingerprints(blocks: Sequence[Block]) -> np.ndarray:
    return np.concatenate([block.fingerprints[block.kept] for block in blocks])


def _hold_out(blocks: Sequence[Block], options: StoreOptions) -> tuple[list[Block], list[Block]]:
    """A share of the distinct dialogues, with all their copies."""
    distinct = np.unique(_fingerprints(blocks))
    count = max(1, round(len(distinct) * options.val_share))
    if count >= len(distinct):
        raise DataError(f"{len(distinct)} distinct dialogues are too few to hold some out. Give a val file.")
    chosen = distinct[np.argsort(random_bits(derive_key("split", options.split_seed), distinct))[:count]]
    held = np.split(
        np.isin(np.concatenate([block.fingerprints for block in blocks]), chosen),
        list(accumulate(len(block.kept) for block in blocks))[:-1],
    )
    pairs = list(zip(blocks, held, strict=True))
    return [block.where(~mask) for block, mask in pairs], [block.where(mask) for block, mask in pairs]


def _without_overlap(writer: StoreWriter, splits: Mapping[str, list[Block]], keep: bool) -> list[Block]:
    training = _fingerprints(splits["train"])
    held_out = {split: _fingerprints(blocks) for split, blocks in splits.items() if split != "train"}
    writer.meta["overlap"] = {split: int(np.isin(own, training).sum()) for split, own in held_out.items()}
    others = pa.array(np.concatenate(list(held_out.values())))
    apart = [block.where(~np.asarray(pc.is_in(block.fingerprints, others))) for block in splits["train"]]
    fate = "kept" if keep else "left out"
    writer.count(f"training dialogues that duplicate a held-out one, {fate}", len(training) - _size(apart))
    if not keep and not _size(apart):
        raise DataError("Every training dialogue is also held out. Set keep_overlap to train on them anyway.")
    return splits["train"] if keep else apart


def _speakers(blocks: Sequence[Block]) -> pa.Array:
    names = {name for b in blocks for name in pc.unique(b.dialogues.speakers.filter(b.turns())).to_pylist()}
    others = sorted(names - {*_FIRST_SPEAKERS}, key=natural_order)
    return pa.array([name for name in _FIRST_SPEAKERS if name in names] + others)


def _write_tokens(
    writer: StoreWriter, split: str, blocks: Sequence[Block], tokenizer: Words | Subwords
) -> None:
    special = tokenizer.special
    for number, block in enumerate(blocks):
        every = tokenizer.encode(block.pieces)
        if not number:
            padding = np.array([special["pad"]], every.values.dtype)
            writer.append_ragged(f"{split}.tokens", Ragged(padding, np.arange(2)))
        turns = every.take(np.flatnonzero(block.turns()))
        closed = np.insert(turns.values, turns.offsets[1:], special["end"])
        writer.append_ragged(f"{split}.tokens", Ragged.from_lengths(closed, turns.lengths + 1))
        writer.count(f"{split} turns with no text, which are kept", np.count_nonzero(turns.lengths == 0))
        by_side = {
            f"{side} tokens": table[every.take(np.flatnonzero(block.turns(side))).values]
            for side, table in tokenizer.tables.items()
        }
        for name, ids in (by_side or {"tokens": turns.values}).items():
            writer.count(
                f"{split} {name} outside the vocabulary", np.count_nonzero(ids == special["unknown"])
            )


def _write_turns(
    writer: StoreWriter, split: str, blocks: Sequence[Block], speakers: pa.Array, labels: Sequence[str]
) -> None:
    writer.append(f"{split}.speakers", np.zeros(1, np.int32))
    for kind in labels:
        writer.append(f"{split}.{kind}", np.array([NO_LABEL], np.int8))
    for block in blocks:
        kept = block.turns()
        ids = pc.index_in(block.dialogues.speakers.filter(kept), speakers)
        writer.append(f"{split}.speakers", ids.fill_null(len(speakers)).to_numpy())
        writer.count(f"{split} turns by speakers unseen in training", ids.null_count)
        for kind in labels:
            if kind not in block.dialogues.labels:
                writer.count(f"{split} dialogues with no file of {kind}, which are masked", _size([block]))
            values = block.dialogues.labels.get(kind, np.full(len(kept), NO_LABEL, np.int8))
            writer.append(f"{split}.{kind}", values[kept])


def _write_examples(writer: StoreWriter, split: str, blocks: Sequence[Block], edges: RawFile | None) -> None:
    turns_before = records_before = 0
    for block in blocks:
        dialogues, kept = block.dialogues, block.turns()
        numbers, own = turns_before + np.cumsum(kept), kept[dialogues.replies]
        replies = dialogues.replies[own]
        writer.append(f"{split}.replies", numbers[replies])
        writer.append(f"{split}.firsts", numbers[dialogues.turns.offsets[dialogues.turns.rows_of(replies)]])
        if edges:
            writer.append(f"{split}.records", records_before + dialogues.records[own])
        turns_before += int(kept.sum())
        records_before += len(dialogues.record_turns)
    if edges:
        ends, weights = read_edges(edges, np.concatenate([block.dialogues.record_turns for block in blocks]))
        writer.append_ragged(f"{split}.edges", ends)
        writer.append(f"{split}.weights", weights)
