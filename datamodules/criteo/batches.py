"""Criteo's batches, and how they are gathered from rows or from columns on the disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from datamodules.core.errors import DataError
from datamodules.criteo.schema import (
    CATEGORICAL,
    DENSE,
    DENSE_PLACES,
    ID_PLACES,
    Transform,
    fold_ids,
    transform_dense,
)


class CriteoBatch(NamedTuple):
    example_id: Tensor
    """[B]"""
    dense: Tensor
    """[B, dense columns], float32."""
    categorical: Tensor
    """[B, category columns], int32. 0 is rare, missing or unseen in training."""
    label: Tensor | None
    """[B], float32. None for the unlabelled file."""

    def keyed_jagged(self, keys: Sequence[str]) -> Any:
        """`categorical` as TorchRec's KeyedJaggedTensor. `keys` names its columns."""
        try:
            from torchrec import KeyedJaggedTensor
        except ImportError:
            raise DataError(
                "keyed_jagged needs TorchRec. Install this project with its torchrec extra."
            ) from None
        if len(keys) != self.categorical.shape[1]:
            raise DataError(f"There are {len(keys)} keys for {self.categorical.shape[1]} columns.")
        values = self.categorical.T.reshape(-1)  # TorchRec wants one column after another
        lengths = torch.ones_like(values)
        return KeyedJaggedTensor(list(keys), values, lengths=lengths, stride=len(self.categorical))


class Features(NamedTuple):
    """A choice of columns, by name."""

    dense: list[str] = DENSE
    categorical: list[str] = CATEGORICAL

    def share(self, sizes: Sequence[int], world_size: int) -> list["Features"]:
        """Each rank's columns. Tables go largest first to the lightest rank; the lightest gets the dense."""
        table_sizes = zip(self.categorical, sizes, strict=True)
        largest_first = sorted(table_sizes, key=lambda table: table[1], reverse=True)
        loads = [0] * world_size
        rank_of_table = {}
        for name, size in largest_first:
            lightest_rank = loads.index(min(loads))
            rank_of_table[name] = lightest_rank
            loads[lightest_rank] += size

        dense_rank = loads.index(min(loads))
        shares = []
        for rank in range(world_size):
            dense = self.dense if rank == dense_rank else []
            categorical = [name for name in self.categorical if rank_of_table[name] == rank]
            shares.append(Features(dense=dense, categorical=categorical))
        return shares


class Table(Protocol):
    def __len__(self) -> int: ...

    def read(
        self, rows: range | np.ndarray, dense: list[int] | None, ids: list[int] | None
    ) -> tuple[np.ndarray, ...]:
        """New arrays of labels [B], dense values [B, dense columns] and ids [B, category columns].

        `dense` and `ids` give the numbers of the columns to read. None reads all.
        """


@dataclass(frozen=True, eq=False)
class StoredTable:
    """A split of our own store."""

    labels: np.ndarray
    dense: np.ndarray
    ids: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def read(
        self, rows: range | np.ndarray, dense: list[int] | None, ids: list[int] | None
    ) -> tuple[np.ndarray, ...]:
        labels = _take_rows(self.labels, rows).astype(np.float32)
        dense_values = _copy_cells(self.dense, rows, dense)
        category_ids = _copy_cells(self.ids, rows, ids)
        return labels, dense_values, category_ids


@dataclass(frozen=True, eq=False)
class RowTable:
    """A single binary, int32 [rows, 40]. With `transform` it holds raw counts, and otherwise float32 bits."""

    rows: np.ndarray
    transform: Transform | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def read(
        self, rows: range | np.ndarray, dense: list[int] | None, ids: list[int] | None
    ) -> tuple[np.ndarray, ...]:
        block = _take_rows(self.rows, rows)
        all_rows = range(len(rows))
        stored_dense = _copy_cells(block[:, DENSE_PLACES], all_rows, dense)
        if self.transform:
            dense_values = transform_dense(stored_dense, self.transform)
        else:
            dense_values = stored_dense.view(np.float32)
        labels = block[:, 0].astype(np.float32)
        category_ids = _copy_cells(block[:, ID_PLACES], all_rows, ids)
        return labels, dense_values, category_ids


def _take_rows(array: np.ndarray, rows: range | np.ndarray) -> np.ndarray:
    """A view for a range of rows, and a copy for an array of them."""
    if isinstance(rows, range):
        return array[rows.start : rows.stop]
    return array.take(rows, axis=0, mode="clip")


def _copy_cells(array: np.ndarray, rows: range | np.ndarray, columns: list[int] | None) -> np.ndarray:
    """A new [rows, columns] array. None stands for all columns."""
    if columns is None:
        taken = _take_rows(array, rows)
        is_view = isinstance(rows, range)
        return taken.copy() if is_view else taken
    if not columns:
        return np.empty((len(rows), 0), array.dtype)
    return _take_rows(array, rows).take(columns, axis=1)


@dataclass(frozen=True, eq=False)
class ColumnTable:
    """NVIDIA's split layout. Columns that are not asked for are not read."""

    labels: np.ndarray
    dense: np.ndarray
    ids: Sequence[np.ndarray]

    def __len__(self) -> int:
        return len(self.labels)

    def read(
        self, rows: range | np.ndarray, dense: list[int] | None, ids: list[int] | None
    ) -> tuple[np.ndarray, ...]:
        labels = _take_rows(self.labels, rows).astype(np.float32)
        stored_dense = _copy_cells(self.dense, rows, dense)
        dense_values = torch.from_numpy(stored_dense).float().numpy()  # NumPy is slow at float16

        # Filling [columns, B] and transposing once keeps each column's writes contiguous.
        columns = self.ids if ids is None else [self.ids[number] for number in ids]
        ids_by_column = np.empty((len(columns), len(labels)), np.int32)
        for number, column in enumerate(columns):
            ids_by_column[number] = _take_rows(column, rows)
        category_ids = np.ascontiguousarray(ids_by_column.T)
        return labels, dense_values, category_ids


def _column_numbers(chosen: list[str], all_names: list[str]) -> list[int] | None:
    """Where each of `chosen` is in `all_names`, or None if they are all chosen in their order."""
    if chosen == all_names:
        return None
    return [all_names.index(name) for name in chosen]


def _is_consecutive(ids: np.ndarray) -> bool:
    """Whether `ids`, which are all different, count up by one."""
    if not len(ids):
        return False
    if ids.item(-1) - ids.item(0) != len(ids) - 1:  # rules out most shuffled batches without a pass
        return False
    return not np.count_nonzero(ids[1:] < ids[:-1])


class CriteoGather:
    """Example i is row `first + i` of `table`. `fold` is a max_cardinality that is still to be applied."""

    def __init__(
        self, table: Table, features: Features, first: int = 0, labelled: bool = True, fold: int | None = None
    ) -> None:
        self.table = table
        self.first = first
        self.labelled = labelled
        self.fold = fold
        self.dense = _column_numbers(features.dense, DENSE)
        self.ids = _column_numbers(features.categorical, CATEGORICAL)

    def __call__(self, ids: np.ndarray, epoch: int) -> CriteoBatch:
        labels, dense_values, category_ids = self.table.read(self._rows(ids), self.dense, self.ids)
        if self.fold:
            category_ids = fold_ids(category_ids, self.fold)
        return CriteoBatch(
            example_id=torch.from_numpy(ids),
            dense=torch.from_numpy(dense_values),
            categorical=torch.from_numpy(category_ids),
            label=torch.from_numpy(labels) if self.labelled else None,
        )

    def _rows(self, ids: np.ndarray) -> range | np.ndarray:
        """The table's rows for `ids`: a range where possible, because a slice is quicker than a gather."""
        if _is_consecutive(ids):
            start = self.first + ids.item(0)
            return range(start, start + len(ids))
        if self.first:
            return ids + self.first
        return ids


class SplitRows(NamedTuple):
    """A split, as some rows of a table."""

    table: Table
    rows: range
    labelled: bool = True
    fold: int | None = None
    """A store's ids are folded already, and those of binaries are not."""

    def first(self, count: int) -> "SplitRows":
        return self._replace(rows=self.rows[:count])

    def gather(self, features: Features) -> CriteoGather:
        return CriteoGather(self.table, features, self.rows.start, self.labelled, self.fold)
