"""Wrappers for any loader: keep its batches on disk, read ahead of it, or move its batches to a device."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device

from datamodules.core.errors import require_at_least
from datamodules.core.sampling.randomness import Permutation, derive_key
from datamodules.core.threads import map_ahead

_END = object()


class _Wrapper:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)


class Cached(_Wrapper):
    """Keeps the first full pass in a file, and replays it on later passes.

    The file, in `folder` or else the temporary one, has no name, so it is gone however the process ends. With
    `shuffle`, the replays are in a new order each. The batches' members stay as they were.
    """

    def __init__(
        self, loader: Any, folder: str | Path | None = None, shuffle: bool = False, seed: int = 0
    ) -> None:
        super().__init__(loader)
        self.folder = folder
        self.shuffle = shuffle
        self.seed = seed
        self._file: IO[bytes] | None = None
        self._offsets: list[int] = []
        self._replays = 0

    def __iter__(self) -> Iterator[Any]:
        if self._file:
            yield from self._replay(self._file)
        else:
            yield from self._record()

    def close(self) -> None:
        """Free the disk space. The next pass reads the loader again."""
        if self._file:
            self._file.close()
        self._file = None

    def _record(self) -> Iterator[Any]:
        file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        offsets = []
        try:
            steps = len(self)
        except TypeError:  # the loader has no length
            steps = None
        try:
            for batch in self.loader:
                offsets.append(file.tell())
                pickle.dump(batch, file)
                if len(offsets) == steps:  # a Trainer stops at the last batch, and never asks for the end
                    self._keep(file, offsets)
                yield batch
            self._keep(file, offsets)
        finally:
            if self._file is not file:  # the pass was cut short
                file.close()

    def _keep(self, file: IO[bytes], offsets: list[int]) -> None:
        """Replay `file` from now on. Batch i starts at byte `offsets[i]`."""
        self._file = file
        self._offsets = offsets

    def _replay(self, file: IO[bytes]) -> Iterator[Any]:
        steps = np.arange(len(self._offsets))
        if self.shuffle:
            self._replays += 1
            order = Permutation(derive_key("replay", self.seed, self._replays), len(steps))
            steps = order(steps)
        for step in steps:
            file.seek(self._offsets[step])
            yield pickle.load(file)  # this process wrote it


class Prefetched(_Wrapper):
    """Reads up to `batches` ahead on a thread. Errors reach the caller, and leaving early ends it."""

    def __init__(self, loader: Any, batches: int = 4) -> None:
        require_at_least(1, batches=batches)
        super().__init__(loader)
        self.batches = batches

    def __iter__(self) -> Iterator[Any]:
        source = iter(self.loader)
        first = next(source, _END)  # on the caller's thread, where our own loaders look for their Trainer
        if first is _END:
            return
        yield first

        def read_next(_: None) -> Any:
            return next(source, _END)

        with closing(map_ahead(read_next, repeat(None), threads=1, ahead=self.batches)) as batches:
            for batch in batches:
                if batch is _END:
                    return
                yield batch


class OnDevice(_Wrapper):
    """Moves every tensor of each batch to `device`, as Lightning would."""

    def __init__(self, loader: Any, device: str | torch.device) -> None:
        super().__init__(loader)
        self.device = torch.device(device)

    def __iter__(self) -> Iterator[Any]:
        for batch in self.loader:
            yield move_data_to_device(batch, self.device)
