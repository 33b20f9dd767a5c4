"""Makes a loader with the project's guarantees from any map-style dataset."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from threading import Lock
from typing import Any

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection

from datamodules.core.errors import DataError, require_at_least
from datamodules.core.runtime.loader import Loader, TrainLoader
from datamodules.core.runtime.seeding import seed_globally
from datamodules.core.sampling.randomness import derive_key
from datamodules.toolkit.padding import PadCollate
from datamodules.toolkit.samplers import LengthSampler, SortingSampler

Collate = Callable[[list[Any]], Any]


def dataset_loader(
    dataset: Any,
    lengths: Sequence[int] | np.ndarray | LengthSampler,
    *,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    training: bool = True,
    collate: Collate | None = None,
    workers: int = 0,
) -> Loader:
    """Batches of similar length, sharded over the ranks and resumable in a plain Trainer.

    Args:
        dataset: Anything with `__len__` and `__getitem__`.
        lengths: One for each example. Or a sampler, which then brings the limits and the seed.
        batch_size: The most examples in a batch, on each rank.
        max_tokens: The most padded tokens in a batch, on each rank.
        seed: Decides the order. Unset: 0.
        training: False gives the same batches on every pass, for evaluation.
        collate: Makes a batch from a list of examples. Unset: `PadCollate()`. A dict gains `example_id`.
        workers: Processes that run `__getitem__` and `collate`, which must then be picklable.
    """
    require_at_least(0, workers=workers)
    if isinstance(lengths, LengthSampler):
        if (batch_size, max_tokens, seed) != (None, None, None):
            raise DataError("With a sampler, set batch_size, max_tokens and seed on the sampler.")
        sampler = lengths
    else:
        sampler = SortingSampler(lengths, batch_size=batch_size, max_tokens=max_tokens, seed=seed or 0)
    plan = sampler.plan
    if len(plan.lengths) != len(dataset):
        raise DataError(f"There are {len(plan.lengths)} lengths for {len(dataset)} examples.")

    fetch = _Fetch(dataset, collate or PadCollate())
    gather = _InWorkers(fetch, workers, plan.seed) if workers else fetch
    prefetch = 2 * workers if workers else None
    loader: Loader
    if training:
        loader = TrainLoader(plan, gather, prefetch=prefetch)
    else:
        loader = Loader(plan.in_order(), gather, prefetch=prefetch)
    loader.threads = max(workers, 1)  # each thread waits for one worker's batch
    loader.bursts = False
    return loader


class _Fetch:
    """Makes the batch for a step's example ids."""

    def __init__(self, dataset: Any, collate: Collate) -> None:
        self.dataset = dataset
        self.collate = collate

    def __call__(self, ids: np.ndarray, epoch: int) -> Any:
        if len(ids):
            batch = self.collate(self._examples(ids.tolist()))
        else:  # a rank with no example gets the shapes of one, with zero rows
            batch = self.collate(self._examples([0]))
            batch = apply_to_collection(batch, torch.Tensor, _without_rows)
        if isinstance(batch, dict):
            batch.setdefault("example_id", torch.from_numpy(ids))
        return batch

    def _examples(self, indices: list[int]) -> list[Any]:
        get_items = getattr(self.dataset, "__getitems__", None)
        if get_items:
            return get_items(indices)
        return [self.dataset[index] for index in indices]


def _without_rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[:0] if tensor.ndim else tensor


_worker_fetch: _Fetch
"""Set once in each worker process, so that the dataset is not pickled again for each batch."""


def _start_worker(fetch: _Fetch) -> None:
    global _worker_fetch
    _worker_fetch = fetch
    torch.set_num_threads(1)


def _fetch_in_worker(ids: np.ndarray, epoch: int, seed: int) -> Any:
    # The batch's first id, if it has one, decides the seed. So it does not matter which worker runs it.
    seed_globally(derive_key("worker", seed, epoch, *ids[:1]))
    return _worker_fetch(ids, epoch)


class _InWorkers:
    """The processes start at the first batch and end with the loader. Forks can hang DDP, so they spawn."""

    def __init__(self, fetch: _Fetch, workers: int, seed: int) -> None:
        self.fetch = fetch
        self.workers = workers
        self.seed = seed
        self._pool: ProcessPoolExecutor | None = None
        self._starting = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Neither the pool nor the lock can be pickled, so a copy makes new ones."""
        return _InWorkers, (self.fetch, self.workers, self.seed)

    def __call__(self, ids: np.ndarray, epoch: int) -> Any:
        with self._starting:
            if self._pool is None:
                self._pool = ProcessPoolExecutor(
                    max_workers=self.workers,
                    mp_context=multiprocessing.get_context("spawn"),
                    initializer=_start_worker,
                    initargs=(self.fetch,),
                )
        future = self._pool.submit(_fetch_in_worker, ids, epoch, self.seed)
        return future.result()
