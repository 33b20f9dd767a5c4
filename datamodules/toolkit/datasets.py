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
    if not isinstance(lengths, LengthSampler):
        lengths = SortingSampler(lengths, batch_size=batch_size, max_tokens=max_tokens, seed=seed or 0)
    elif (batch_size, max_tokens, seed) != (None, None, None):
        raise DataError("With a sampler, set batch_size, max_tokens and seed on the sampler.")
    plan = lengths.plan
    if len(plan.lengths) != len(dataset):
        raise DataError(f"There are {len(plan.lengths)} lengths for {len(dataset)} examples.")
    fetch = _Fetch(dataset, collate or PadCollate())
    gather = _InWorkers(fetch, workers, plan.seed) if workers else fetch
    prefetch = 2 * workers or None
    loader: Loader = (
        TrainLoader(plan, gather, prefetch=prefetch)
        if training
        else Loader(plan.in_order(), gather, prefetch=prefetch)
    )
    loader.threads, loader.bursts = max(workers, 1), False
    return loader


class _Fetch:
    def __init__(self, dataset: Any, collate: Collate) -> None:
        self.dataset, self.collate = dataset, collate

    def __call__(self, ids: np.ndarray, epoch: int) -> Any:
        indices = ids.tolist() or [0]  # a rank with no example gets the shapes of one, with zero rows
        several = getattr(self.dataset, "__getitems__", None)
        batch = self.collate(several(indices) if several else [self.dataset[index] for index in indices])
        if not len(ids):
            batch = apply_to_collection(
                batch, torch.Tensor, lambda tensor: tensor[:0] if tensor.ndim else tensor
            )
        if isinstance(batch, dict):
            batch.setdefault("example_id", torch.from_numpy(ids))
        return batch


_workers_fetch: list[_Fetch] = []


def _start_worker(fetch: _Fetch) -> None:
    torch.set_num_threads(1)
    _workers_fetch.append(fetch)


def _fetch_in_worker(ids: np.ndarray, epoch: int, seed: int) -> Any:
    seed_globally(derive_key("worker", seed, epoch, *ids[:1]))
    return _workers_fetch[0](ids, epoch)


class _InWorkers:
    """The processes start at the first batch and end with the loader. Forks can hang DDP, so they spawn."""

    def __init__(self, fetch: _Fetch, workers: int, seed: int) -> None:
        self.fetch, self.workers, self.seed = fetch, workers, seed
        self._pool: ProcessPoolExecutor | None = None
        self._starting = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _InWorkers, (self.fetch, self.workers, self.seed)

    def __call__(self, ids: np.ndarray, epoch: int) -> Any:
        with self._starting:
            spawn = multiprocessing.get_context("spawn")
            self._pool = self._pool or ProcessPoolExecutor(self.workers, spawn, _start_worker, (self.fetch,))
        return self._pool.submit(_fetch_in_worker, ids, epoch, self.seed).result()
