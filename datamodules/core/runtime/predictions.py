"""The callback that writes any model's predictions to one file, in the input's order."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.runtime.prediction_columns import as_columns
from datamodules.core.runtime.prediction_files import locate, save_as_new_file, with_ending
from datamodules.core.runtime.prediction_formats import choose_format
from datamodules.core.runtime.prediction_rows import beside_input_rows, concatenate, in_input_order


class PredictionWriter(Callback):
    """Writes what `predict_step` returns on all ranks to one file, with the rows in input order.

    A tensor [B] gives the column `prediction`, a tensor [B, K] gives `prediction_0` and so on, and a dict or
    NamedTuple gives a column for each entry. A list of strings counts as a tensor [B].

    A model can shape its file with two optional methods:

    - `prediction_columns(batch, output) -> dict` gives a batch's columns, or `{}` to write nothing.
    - `combine_predictions(table) -> table` changes the sorted Arrow table of all rows, on rank 0.

    Args:
        path: The file, under the Trainer's default_root_dir unless it is absolute or a URL. If it exists,
            the new file gets a number, as in `prediction-1.csv`. A `.zip` is one for MIND's leaderboard.
    """

    def __init__(self, path: str | Path = "prediction.csv") -> None:
        self.path = os.fspath(path)
        self._reset()

    def _reset(self) -> None:
        self._blocks_by_loader: defaultdict[int, list[pa.Table]] = defaultdict(list)
        self._rows_by_loader: Counter[int] = Counter()
        self._location = self.path
        self._input_rows: pa.Table | None = None

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._reset()
        _on_rank_zero(trainer, partial(self._prepare, trainer))

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        batch_ids = _ids_in_batch(batch)
        if batch_ids is not None and len(batch_ids) == 0:
            return
        if prediction_columns := getattr(pl_module, "prediction_columns", None):
            outputs = prediction_columns(batch, outputs)
            if isinstance(outputs, Mapping) and not outputs:
                return

        columns = as_columns(outputs)
        choose_format(self.path, columns)  # so that a wrong suffix fails at the first batch
        row_count = len(next(iter(columns.values())))
        if row_count == 0:
            return

        ids = columns.pop("example_id", batch_ids)
        if ids is None:
            ids = self._ids_by_position(trainer, dataloader_idx, batch_idx, row_count)
        block = pa.table({"example_id": _id_column(ids, row_count), **columns})
        self._blocks_by_loader[dataloader_idx].append(block)
        self._rows_by_loader[dataloader_idx] += row_count

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader_count = len(trainer.num_predict_batches)
        try:
            for loader in range(loader_count):
                tables = _gather(trainer, self._blocks_by_loader.pop(loader, []))
                ending = f"-loader{loader}" if loader_count > 1 else ""
                location = with_ending(self._location, ending)
                _on_rank_zero(trainer, partial(self._write, trainer, pl_module, tables, location))
        finally:
            self._reset()

    def _prepare(self, trainer: Trainer) -> None:
        self._location = locate(self.path, trainer.default_root_dir)
        if len(trainer.num_predict_batches) == 1:
            self._input_rows = ask_datamodule(trainer, "rows_to_predict")

    def _ids_by_position(self, trainer: Trainer, loader: int, batch_idx: int, row_count: int) -> np.ndarray:
        """For a batch with no `example_id`: its rows' places in their dataset, or else as they arrive."""
        indices = _dataset_indices(trainer, loader, batch_idx)
        if indices is not None:
            return indices
        if trainer.world_size > 1:
            raise DataError(
                "The rows of several ranks cannot be put in order. Give each batch an example_id, "
                "or return one among the prediction columns."
            )
        return self._rows_by_loader[loader] + np.arange(row_count)

    def _write(self, trainer: Trainer, model: LightningModule, tables: list[pa.Table], location: str) -> None:
        if tables:
            table = in_input_order(tables)
            if combine_predictions := getattr(model, "combine_predictions", None):
                table = combine_predictions(table)
            if "impression" in table.column_names:
                table = _with_raw_impression_ids(trainer, table)
        elif self._input_rows is not None:
            table = pa.table({"example_id": pa.array([], pa.int64())})
        else:
            say("There are no predictions to write.")
            return

        write = choose_format(self.path, table.column_names)
        if self._input_rows is not None:
            table = beside_input_rows(table, self._input_rows)
        written = save_as_new_file(location, partial(write, table))
        if written == location:
            say(f"Wrote the predictions to {written}")
        else:
            say(f"{location} exists and was kept. Wrote the predictions to {written}")


def ask_datamodule(trainer: Trainer, method: str, *arguments: Any) -> Any:
    """Call a method of the DataModule that is being predicted on. None if there is no such method.

    `trainer.datamodule` will not do: when `predict` gets bare loaders, it is still that of an earlier call.
    """
    source = trainer.predict_loop._data_source.instance
    if source is not getattr(trainer, "datamodule", None) or not hasattr(source, method):
        return None
    return getattr(source, method)(*arguments)


def _dataset_indices(trainer: Trainer, loader_number: int, batch_idx: int) -> np.ndarray | None:
    """What a stock DataLoader's sampler drew for a batch, which Lightning records while predicting."""
    loaders = trainer.predict_loop._combined_loader
    assert loaders is not None
    batch_sampler = getattr(loaders.flattened[loader_number], "batch_sampler", None)
    drawn = getattr(batch_sampler, "seen_batch_indices", None)
    return _as_ids(drawn[batch_idx]) if drawn else None


def _ids_in_batch(batch: Any) -> np.ndarray | None:
    if isinstance(batch, Mapping):
        return _as_ids(batch.get("example_id"))
    return _as_ids(getattr(batch, "example_id", None))


def _as_ids(values: Any) -> np.ndarray | None:
    """A copy of `values` if they are whole numbers [B], and None otherwise."""
    if isinstance(values, Tensor):
        values = values.cpu().numpy()
    ids = np.array(values)
    if ids.ndim == 1 and np.issubdtype(ids.dtype, np.integer):
        return ids
    return None


def _id_column(ids: np.ndarray | pa.Array, row_count: int) -> pa.Array:
    column = pa.array(ids)
    if not pa.types.is_integer(column.type) or column.null_count:
        raise DataError("The prediction column example_id orders the rows, so it must hold whole numbers.")
    if len(column) != row_count:
        raise DataError(
            f"A batch of {len(column)} examples gave {row_count} rows of predictions. "
            "Give one row for each example, or return each row's example_id among the columns."
        )
    return column.cast(pa.int64())


def _with_raw_impression_ids(trainer: Trainer, table: pa.Table) -> pa.Table:
    """A batch cannot hold impression ids that are not numbers, so the DataModule has them."""
    raw_ids = ask_datamodule(trainer, "impression_ids")
    if raw_ids is None:
        return table
    place = table.column_names.index("impression")
    return table.set_column(place, "impression", raw_ids.take(table["example_id"]))


def _gather(trainer: Trainer, blocks: list[pa.Table]) -> list[pa.Table]:
    """On rank 0, the table of each rank that has rows. Every rank must call this."""
    own_table = concatenate(blocks) if blocks else None
    tables = [own_table]
    if trainer.world_size > 1:
        tables = [None] * trainer.world_size
        dist.gather_object(own_table, tables if trainer.is_global_zero else None)
    return [table for table in tables if table is not None]


def _on_rank_zero(trainer: Trainer, action: Callable[[], None]) -> None:
    """Run `action` on rank 0. If it fails, every rank raises, so that none is left waiting."""
    if not trainer.is_global_zero:
        failure = trainer.strategy.broadcast(None)
        if failure is not None:
            raise DataError(failure)
        return
    try:
        action()
    except Exception as error:
        trainer.strategy.broadcast(str(error))
        raise
    trainer.strategy.broadcast(None)
