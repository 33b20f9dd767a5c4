"""What the contract suite needs to know of a corpus."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def plain_rows(batch: Any) -> list[tuple[Any, ...]]:
    """Each row's values, for batches whose tensors all have one row per example."""
    columns = [column.tolist() for column in batch if column is not None]
    return list(zip(*columns, strict=True))


@dataclass(frozen=True)
class Case:
    """One DataModule, with one choice of options."""

    module: Callable[..., Any]
    write: Callable[[Path, int], dict[str, Any]]
    """`write(folder, held_out)` writes small raw files, and returns the options that read them.

    They hold 40 training examples or more. Another `held_out` number changes only the evaluation splits.
    """
    options: Mapping[str, Any] = field(default_factory=dict)
    rows: Callable[[Any], list[Any]] = plain_rows
    """A batch's rows, each starting with its example's id, and without what padding adds."""
    fixed_size: bool = True
    """Whether 1 x 8 and 2 x 4 give the same global batches."""
    stream_items: Callable[[Any], Iterable[Any]] | None = None
    """What a batch scores, if rows continue from batch to batch and so depend on the batch size."""

    def build(self, folder: Path, held_out: int = 0, **options: Any) -> Any:
        return self.module(**{**self.write(folder, held_out), "batch_size": 8, **self.options, **options})
