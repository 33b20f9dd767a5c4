"""Records in place of files: a DataFrame, an Arrow table, a `Dataset` or a list of dicts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from datamodules.core.errors import DataError

PLACEHOLDER = "<data in memory>"
"""What a checkpoint records of such an option."""
_ROWS_AT_ONCE = 1 << 15


def is_in_memory(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and isinstance(value[0], Mapping)
    return _is_dataset(value) or hasattr(value, "__arrow_c_stream__")


def _is_dataset(value: Any) -> bool:
    return hasattr(value, "features") and hasattr(value, "with_format")


class InMemory:
    """Rows are numbered from 1, as lines are."""

    folder = ""

    def __init__(self, data: Any, name: str) -> None:
        self.data = data
        self.name = name
        self.plain_name = name

    def __str__(self) -> str:
        return self.name

    @property
    def dicts(self) -> Sequence[Mapping[str, Any]] | None:
        """The records, if they were given as a list."""
        return self.data if isinstance(self.data, list | tuple) else None

    @property
    def class_names(self) -> dict[str, list[str]]:
        """By column, what a `Dataset` calls the numbers in it."""
        features = self.data.features if _is_dataset(self.data) else {}
        return {column: list(kind.names) for column, kind in features.items() if hasattr(kind, "names")}

    def tables(self) -> Iterator[pa.Table]:
        """The rows of anything but a list, a block at a time."""
        if _is_dataset(self.data):
            yield from self.data.with_format("arrow").iter(_ROWS_AT_ONCE)
            return
        table = self._as_table()
        for start in range(0, len(table), _ROWS_AT_ONCE):
            yield table.slice(start, _ROWS_AT_ONCE)

    def _as_table(self) -> pa.Table:
        if not hasattr(self.data, "iloc"):
            return pa.table(self.data)
        frame = self.data if hasattr(self.data, "columns") else self.data.to_frame(self.data.name or "text")
        if frame.index.name and frame.index.name not in frame.columns:
            frame = frame.reset_index()
        columns = []
        for _, column in frame.items():
            try:
                columns.append(pa.array(column, from_pandas=True))
            except (pa.ArrowException, OverflowError):  # pandas allows mixed types in a column
                columns.append(pa.array(column.astype("string"), from_pandas=True))
        return pa.table(columns, names=[str(name) for name in frame.columns])

    def stamp(self) -> None:
        """There is no cheap sign of an edit."""

    def digest(self, cache: Path) -> str:
        content = xxhash.xxh3_128(json.dumps(self.class_names).encode())
        if self.dicts is not None:
            for record in self.dicts:
                content.update(record_bytes(record))
        else:
            for table in self.tables():
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, table.schema) as stream:
                    stream.write_table(table)
                content.update(sink.getvalue())
        return content.hexdigest()


def record_bytes(record: Any) -> bytes:
    """Differs for any two records that would be read differently."""
    return json.dumps(record, default=_spelt_out, skipkeys=True).encode()


def _spelt_out(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def as_records(records: Any, text_key: str | None = None) -> InMemory:
    """What `encode` was given. With a `text_key`, a bare string is a record with that key."""
    if isinstance(records, list | tuple) and text_key:
        records = [{text_key: record} if isinstance(record, str) else record for record in records]
    if not is_in_memory(records):
        raise DataError("encode takes a list of one or more dicts, a DataFrame or an Arrow table.")
    return InMemory(records, "the records")
