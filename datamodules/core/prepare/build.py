"""One run of a corpus's steps."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from datamodules.core.prepare.steps import PreparingSteps, Step
from datamodules.core.storage.store import Store, StoreWriter


class Build:
    """It keeps the records that it has read. `held_out` has the splits that come from the training files."""

    def __init__(
        self, steps: PreparingSteps, new_step: Callable[..., Step], held_out: Callable[[], Sequence[str]]
    ) -> None:
        self.steps = steps
        self.new_step = new_step
        self.held_out = held_out
        self._steps: dict[str, Step] = {}
        self._records: dict[str, Any] = {}
        self._being_read: dict[str, Future[Any]] = {}
        self._shares: dict[str, Any] = {}

    @contextmanager
    def reading_ahead(self, splits: Iterable[str]) -> Iterator[None]:
        """Read `splits` on another thread, while this one is busy with the training files."""
        pool = ThreadPoolExecutor(1, thread_name_prefix="datamodules")
        try:
            self._being_read = {split: pool.submit(self._read_now, self.step(split)) for split in splits}
            yield
        finally:
            pool.shutdown(cancel_futures=True)

    def fit(self, writer: StoreWriter) -> None:
        self.steps.fit_state(self.share_of_training("train"), writer, self.step("train"))

    def encode(self, split: str, records: Any, fitted: Store, writer: StoreWriter) -> None:
        step = self.step(split)
        self.steps.encode_split(records, fitted, writer, step)
        for what, number in step.report.items():
            writer.count(what, number)

    def share_of_training(self, split: str) -> Any:
        if not self._shares:
            self._shares = self.steps.hold_out(self.read("train"), self.held_out(), self.step("train"))
        return self._shares[split]

    def read(self, split: str) -> Any:
        if split in self._being_read:
            return self._being_read[split].result()
        if split not in self._records:
            self._records[split] = self._read_now(self.step(split))
        return self._records[split]

    def _read_now(self, step: Step) -> Any:
        return self.steps.read_split(step.files(step.split), step)

    def step(self, split: str) -> Step:
        if split not in self._steps:
            self._steps[split] = self.new_step(split=split, records=self.read)
        return self._steps[split]


@contextmanager
def sparing_old_objects() -> Iterator[None]:
    """Reading records sets off full garbage collections, each of which would look through all of torch."""
    if gc.get_freeze_count():
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
