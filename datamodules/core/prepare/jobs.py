"""Runs a corpus's chunk jobs on this machine's cores, or on a Dask cluster that shares its file system."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from datamodules.core.console import progress
from datamodules.core.errors import DataError
from datamodules.core.threads import cores, in_order, map_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 30


class Workers:
    """Threads: the jobs spend their time in NumPy and Arrow, which release the GIL."""

    def map(self, label: str, job: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """The results in order, with only a few in the making. The first failure is raised."""
        with progress(label, len(items), unit="job") as bar:
            for result in self._map(job, items):
                bar.update()
                yield result

    def _map(self, job: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        return map_ahead(job, items, cores(), cores())


class _DaskWorkers(Workers):
    def __init__(self, client: Any) -> None:
        self.client = client

    def _map(self, job: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        futures = (self.client.submit(job, item, pure=False) for item in items)
        return in_order(futures, ahead=2 * max(sum(self.client.nthreads().values()), 1))


@contextmanager
def workers(scheduler: str | None, scratch: Path) -> Iterator[Workers]:
    """Local workers, or those of the Dask scheduler at an address such as `tcp://host:8786`."""
    if scheduler is None:
        yield Workers()
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise DataError("scheduler needs Dask. Install this project with its dask extra.") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"Could not reach the Dask scheduler at {scheduler}: {error}") from error
    with client:
        (mark := scratch / uuid4().hex).touch()
        if not all(client.run(Path.exists, mark).values()):
            raise DataError(f"Some Dask workers cannot see {scratch}. Put cache_dir on a shared file system.")
        try:
            yield _DaskWorkers(client)
        except KilledWorker as error:
            raise DataError(f"Dask workers died ({error}). Finished parts are kept: run again.") from error
