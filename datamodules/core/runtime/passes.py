"""Where each pass over a training loader starts, in an epoch that cycles, chains or combines loaders."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Pass(NamedTuple):
    number: int
    """How many passes its loader has finished in this epoch."""
    start: int
    """The step to begin at. It is the loader's length if a resumed run is past all of this pass."""


class EpochPasses:
    """The passes of one epoch, of which `steps_done` steps were done before this run.

    Each step is taken to use one batch of each loader that is being read.
    """

    def __init__(self, epoch: int, steps_done: int) -> None:
        self.epoch = epoch
        self.steps_done = steps_done
        self._passes_finished: Counter[int] = Counter()
        self._steps_finished: Counter[int] = Counter()
        self._being_read: set[int] = set()

    @contextmanager
    def begin(self, loader: object, steps: int, is_wrapped: bool, is_cycled: bool) -> Iterator[Pass]:
        """`is_cycled` says that Lightning restarts the loader, which it does only once for each step."""
        key = id(loader)
        earlier_steps = self._steps_finished[key]
        if is_wrapped:  # the loaders that have ended came before it in a chain
            earlier_steps = sum(
                n for other, n in self._steps_finished.items() if other not in self._being_read
            )
        start = max(self.steps_done - earlier_steps, 0)
        if is_cycled:
            whole_passes, start = divmod(start, steps)
            self._finish(key, whole_passes, steps)
        self._being_read.add(key)
        try:
            yield Pass(self._passes_finished[key], min(start, steps))
            self._finish(key, 1, steps)
        finally:
            self._being_read.discard(key)

    def _finish(self, key: int, passes: int, steps: int) -> None:
        self._passes_finished[key] += passes
        self._steps_finished[key] += passes * steps
