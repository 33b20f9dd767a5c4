"""Collects what every rank predicted, for one file in the input's order."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import torch.distributed as dist
from lightning.pytorch import Trainer
from torch import Tensor

from datamodules.core.console import say
from datamodules.core.errors import DataError


class Predictions:
    """Add each batch's columns in `predict_step`, and call `collect` on every rank at the end."""

    def __init__(self) -> None:
        self._blocks: list[pa.Table] = []

    def add(self, example_id: Tensor, **columns: Tensor | np.ndarray | pa.Array | Sequence[Any]) -> None:
        columns = {"example_id": example_id, **columns}
        if len(example_id):
            plain = {k: v.cpu().numpy() if isinstance(v, Tensor) else v for k, v in columns.items()}
            self._blocks.append(pa.table(plain))

    def collect(self, trainer: Trainer) -> pa.Table | None:
        """On rank 0, all rows by `example_id`. None elsewhere, or if there are no rows."""
        shards: list[Any] = [[pa.concat_tables(self._blocks).combine_chunks()] if self._blocks else []]
        self._blocks = []
        if trainer.world_size > 1:
            own, shards = shards[0], [[] for _ in range(trainer.world_size)]
            dist.gather_object(own, shards if trainer.is_global_zero else None)
        tables = [table for shard in shards for table in shard]
        return pa.concat_tables(tables).sort_by("example_id") if tables else None

    def write_csv(self, trainer: Trainer, name: str) -> None:
        """Collect, and on rank 0 write a table. Text that a spreadsheet would run gets a leading quote."""
        if (table := self.collect(trainer)) is not None:
            with prediction_file(trainer, name) as path:
                pyarrow.csv.write_csv(
                    pa.table([_as_text(column) for column in table.columns], table.column_names), path
                )


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type != pa.string():
        return column
    number = pc.match_substring_regex(column, r"^[-+]\d+(\.\d+)?$")
    return pc.if_else(number, column, pc.replace_substring_regex(column, r"^([-+=@\t\r])", r"'\1"))


@contextmanager
def prediction_file(trainer: Trainer, name: str) -> Iterator[Path]:
    """A path to write to. It becomes `name`, under the Trainer's root folder, once it is complete."""
    path = Path(trainer.default_root_dir) / Path(name).expanduser()
    partial = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Could not write {path}: {error}.") from error
    say(f"Wrote the predictions to {path}")
