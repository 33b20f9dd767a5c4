"""Fits and encodes a table's rows.

A split's store has `tokens`, and may have `types`, `labels` and `features`. Beside training, `input_row` has
the number of each example's row in the files.
"""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from datamodules.core.errors import DataError
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.vocabulary import Vocabulary
from datamodules.table.labels import Classes, is_minus_one, refuse_numbers_or_names
from datamodules.table.numbers import read_numbers
from datamodules.table.rows import TableRows, has_labels


def fit(rows: TableRows, min_count: int, writer: StoreWriter) -> None:
    schema = rows.schema
    sizes: dict[str, Any] = {"task": schema.task, "classes": []}
    if schema.label and schema.task == "classification":
        classes = Classes.fit(rows.blocks, schema.label)
        sizes["classes"] = classes.names
        writer.meta["classes_are_a_datasets"] = schema.label in rows.blocks[0].class_names
        writer.append_strings("vocabulary.classes", classes.names)
        writer.count("labels read as another spelling of the same class", classes.respelt)
    elif schema.label:
        sizes["labels"] = _mean_and_deviation(_targets(rows, schema.label))
    if schema.numeric:
        is_empty = np.isnan(rows.features).all(axis=0)
        if is_empty.any():
            name = schema.numeric[is_empty.argmax()]
            raise DataError(f"{rows.blocks[0].source}: {name} is missing in every training row.")
        sizes["features"] = _mean_and_deviation(rows.features)

    counts = (pieces.counts() for columns in rows.pieces for pieces in columns)
    vocabulary = rows.tokenizer.fit(counts, min_count)
    vocabulary.save(writer)
    writer.meta["sizes"] = sizes | {"vocabulary": vocabulary.size}


def _targets(rows: TableRows, label: str) -> np.ndarray:
    return np.concatenate([np.empty(0, np.float32), *(read_numbers(cells, label) for cells in rows.blocks)])


def _mean_and_deviation(values: np.ndarray) -> dict[str, Any]:
    """What a model needs to standardise them."""
    values = values.astype(np.float64)
    deviation = np.nanstd(values, axis=0)
    return {"mean": np.nanmean(values, axis=0).tolist(), "std": np.where(deviation, deviation, 1).tolist()}


def encode(rows: TableRows, split: str, max_length: int, fitted: Store, writer: StoreWriter) -> None:
    labels = _labels(rows, split, fitted)
    if labels is not None:
        writer.append("labels", labels)
    writer.meta["unlabelled"] = labels is None and split == "test"
    if rows.schema.numeric:
        is_missing = np.isnan(rows.features)
        means = np.array(fitted.meta["sizes"]["features"]["mean"], np.float32)
        writer.append("features", np.where(is_missing, means, rows.features))
        writer.count(f"{split} numbers that are missing, given the training mean", is_missing.sum())
    _encode_texts(rows, split, max_length, Vocabulary.load(fitted), writer)
    if split != "train":
        writer.append("input_row", np.flatnonzero(rows.is_example))
        writer.meta["input_rows"] = len(rows.is_example)


def _labels(rows: TableRows, split: str, fitted: Store) -> np.ndarray | None:
    sizes = fitted.meta["sizes"]
    label = rows.schema.label
    if label is None or sizes["task"] is None or not has_labels(rows, split):
        return None
    classes = Classes(sizes["classes"])
    if split == "test" and not classes.has_minus_one:
        are_hidden = all(is_minus_one(cells, label).all() for cells in rows.blocks)
        if are_hidden:
            return None
    if sizes["task"] == "regression":
        return _targets(rows, label)
    if fitted.meta.get("classes_are_a_datasets"):
        refuse_numbers_or_names(rows.blocks, label, classes.names)
    return np.concatenate([np.empty(0, np.int64), *(classes.encode(cells, label) for cells in rows.blocks)])


def _encode_texts(
    rows: TableRows, split: str, limit: int, vocabulary: Vocabulary, writer: StoreWriter
) -> None:
    for cells, pieces in zip(rows.blocks, rows.pieces, strict=True):
        texts = rows.texts(cells)
        for tokens, types, rows_cut in rows.tokenizer.truncated(texts, pieces, vocabulary, limit):
            writer.append_ragged("tokens", tokens)
            if types is not None:
                writer.append("types", types)
            writer.count(f"{split} rows cut to max_length", rows_cut)
            unknown = np.count_nonzero(tokens.values == vocabulary.unknown)
            writer.count(f"{split} tokens outside the vocabulary", unknown)
        writer.count(
            f"{split} rows with an empty text, which are kept", np.count_nonzero(pc.equal(texts[0], ""))
        )
    if not rows.blocks:
        writer.append_ragged("tokens", Ragged(np.empty(0, np.uint8), np.zeros(1, np.int64)))
