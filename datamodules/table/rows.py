"""A split's rows as columns of text: reading them, and holding some out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.formats.blocks import Cells
from datamodules.core.formats.layout import NamedColumns
from datamodules.core.formats.reader import read_columns
from datamodules.core.prepare.holdouts import choose_held_out, combined, content_digests
from datamodules.core.prepare.steps import Step
from datamodules.core.text.tokenizers import Pieces, Tokenizer
from datamodules.core.threads import cores, map_ahead
from datamodules.table import labels, stray_rows
from datamodules.table.numbers import read_numbers


@dataclass(frozen=True, kw_only=True)
class Schema:
    """What the columns are for."""

    text: list[str]
    label: str | None
    numeric: list[str]
    task: str | None
    minus_one: str | None


@dataclass(frozen=True)
class TableRows:
    blocks: list[Cells]
    is_example: np.ndarray
    """For each row of the files, whether `blocks` has it."""
    schema: Schema
    tokenizer: Tokenizer

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def where(self, keep: np.ndarray) -> "TableRows":
        masks = np.split(keep, np.cumsum([len(cells) for cells in self.blocks])[:-1])
        blocks = [cells.where(mask) for cells, mask in zip(self.blocks, masks, strict=False) if mask.any()]
        is_example = self.is_example.copy()
        is_example[self.is_example] = keep
        return replace(self, blocks=blocks, is_example=is_example)

    def texts(self, cells: Cells) -> list[Any]:
        return [cells.columns[name] for name in self.schema.text]

    @cached_property
    def pieces(self) -> list[list[Pieces]]:
        """For each block, its text columns as the tokeniser splits them."""

        def split(cells: Cells) -> list[Pieces]:
            return self.tokenizer.split_columns(self.texts(cells))

        return list(map_ahead(split, self.blocks, cores(), cores()))

    @cached_property
    def features(self) -> np.ndarray:
        """[rows, numeric columns], with NaN where a value is missing."""
        blocks = [np.empty((0, len(self.schema.numeric)), np.float32)]
        for cells in self.blocks:
            columns = [read_numbers(cells, name, allow_missing=True) for name in self.schema.numeric]
            blocks.append(np.stack(columns, axis=1))
        return np.concatenate(blocks)


def read_rows(sources: Sequence[Any], columns: NamedColumns, schema: Schema, step: Step) -> TableRows:
    blocks: list[Cells] = []
    is_example = []
    for source in sources:
        own = list(read_columns(source, columns, step.count))
        if not own:
            raise DataError(f"{source} has no rows.")
        if schema.label and all(schema.label in cells.columns for cells in own):
            stray_rows.refuse_units_and_totals(own, schema.text[0], schema.label)
            if columns.all_names:
                stray_rows.refuse_headers(own, schema.label)
        if stray_rows.SPLIT_COLUMN not in columns.required:
            stray_rows.refuse_other_splits(own)
        blocks += own
        is_example.append(getattr(source, "kept", np.ones(sum(map(len, own)), bool)))
    rows = TableRows(blocks, np.concatenate(is_example), schema, step.tokenizer)
    if schema.label and has_labels(rows, step.split):
        return _labelled(rows, schema.label, step)
    return rows


def has_labels(rows: TableRows, split: str) -> bool:
    """A test split has labels in all rows, or in none."""
    label = rows.schema.label
    if label is None or split == "predict":
        return False
    if split != "test":
        return True
    filled = [label in c.columns and pc.any(pc.not_equal(c.columns[label], "")).as_py() for c in rows.blocks]
    if any(filled) and not all(filled):
        raise rows.blocks[filled.index(False)].error(
            0, f"there is no {label!r}, though other test rows have one."
        )
    return all(filled)


def _labelled(rows: TableRows, label: str, step: Step) -> TableRows:
    """Without the rows that have no label to learn or to score."""
    if step.split == "test":  # its blank rows were read in case that it is a file to predict on
        is_blank = [
            np.all([pc.equal(c, "") for c in cells.columns.values()], axis=0) for cells in rows.blocks
        ]
        rows = rows.where(~np.concatenate(is_blank))
    labels.refuse_several_labels(rows.blocks, label, rows.schema.task)
    if rows.schema.minus_one != "unlabelled" and label not in rows.blocks[0].class_names:
        return rows
    is_unlabelled = np.concatenate([labels.is_minus_one(cells, label) for cells in rows.blocks])
    if is_unlabelled.all():
        if step.split == "test":
            return rows
        raise rows.blocks[0].error(0, f"{label} is -1 in this and every other row, so no row has a label.")
    step.count(f"{step.split} rows with the label -1, left out", is_unlabelled.sum())
    return rows.where(~is_unlabelled)


def with_task(rows: TableRows) -> TableRows:
    """The training rows, with their schema's task settled."""
    label = rows.schema.label
    if label is None:
        return replace(rows, schema=replace(rows.schema, task=None))
    task = rows.schema.task or labels.infer_task(rows.blocks, label)
    if task == "classification" and label not in rows.blocks[0].class_names:
        labels.refuse_marks_of_no_label(rows.blocks, label)
    if task == "classification" and rows.schema.minus_one is None:
        labels.refuse_doubtful_minus_one(rows.blocks, label)
    return replace(rows, schema=replace(rows.schema, task=task))


def hold_out(rows: TableRows, share: float, seed: int, step: Step) -> dict[str, TableRows]:
    """By what the model is given, so that copies stay together even if their labels differ."""
    schema = rows.schema
    inputs = [
        np.concatenate([content_digests(cells.columns[name]) for cells in rows.blocks])
        for name in schema.text
    ]
    if schema.numeric:
        inputs += list(np.nan_to_num(rows.features, nan=np.inf).view(np.uint32).T)
    class_ids = None
    if schema.label and schema.task == "classification":
        classes = labels.Classes.fit(rows.blocks, schema.label)
        class_ids = np.concatenate([classes.encode(cells, schema.label) for cells in rows.blocks])
        if len(classes.names) == len(rows) > 1:
            raise DataError(
                f"{rows.blocks[0].source}: each of the {len(rows)} rows is a class of its own, "
                "so none can be held out. Give a validation file, or try task='regression'."
            )
    is_held_out = choose_held_out(combined(inputs), share, seed, class_ids)
    if not is_held_out.any():
        say("No row can be held out without its copies or its whole class, so there is no validation.")
    step.count("training rows held out for validation", is_held_out.sum())
    return {"train": rows.where(~is_held_out), "val": rows.where(is_held_out)}
