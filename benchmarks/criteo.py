"""Criteo against its peers: `python -m benchmarks.criteo [prepare torchrec load step memory kaggle]`.

The peers need TorchRec; docs/benchmarks.md says how to install it without a GPU.
"""

import contextlib
import io
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import (
    WORK,
    drain,
    fresh_cache,
    generated,
    note,
    prepare_alone,
    race,
    report,
    run,
)
from datamodules import CriteoDataModule
from datamodules.criteo.schema import DENSE_PLACES
from datamodules.criteo.synthetic import write_log
from models.dlrm import DLRM

ROWS, KAGGLE_ROWS = 2_000_000, 45_840_617
# The numbers of distinct values in the Kaggle columns.
KAGGLE = [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194]
KAGGLE += [27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572]


def log(rows: int = ROWS, most_values: int = max(KAGGLE)) -> Path:
    sizes = [min(size, most_values) for size in KAGGLE]
    return generated(
        f"criteo-{rows}-{most_values}", lambda folder: write_log(folder / "train.txt", rows, sizes)
    )


def with_pandas(root: Path) -> None:
    """Its defaults are its fastest here: naming the dtypes, or the pyarrow engine, is slower."""
    frame = pd.read_csv(root / "train.txt", sep="\t", header=None)
    np.log1p(frame.iloc[:, DENSE_PLACES].fillna(0).clip(lower=0).to_numpy())
    np.stack([pd.factorize(frame[column])[0].astype(np.int32) for column in range(14, 40)], axis=1)


def with_torchrec(root: Path, caches: str) -> None:
    from torchrec.datasets.criteo import BinaryCriteoUtils

    files = [f"{caches}/day_0_{name}.npy" for name in ("dense", "sparse", "labels")]
    with contextlib.redirect_stdout(io.StringIO()):
        BinaryCriteoUtils.tsv_to_npys(str(root / "train.txt"), *files)
        BinaryCriteoUtils.sparse_to_contiguous(files[1:2], caches)


def ours(root: Path, caches: str) -> None:
    CriteoDataModule(root=root, cache_dir=tempfile.mkdtemp(dir=caches)).prepare_data()


def prepare() -> None:
    with fresh_cache() as caches:
        times = race(partial(ours, log(), caches), partial(with_pandas, log()), rounds=5)
    report("prepare, against pandas", "`read_csv` and `factorize`, writing nothing", ROWS, "rows", times)


def torchrec() -> None:
    with fresh_cache() as caches:
        times = race(partial(ours, log(), caches), partial(with_torchrec, log(), caches), rounds=1)
    report("prepare, against TorchRec", "`tsv_to_npys` and `sparse_to_contiguous`", ROWS, "rows", times, 20)


def load() -> None:
    from torchrec.datasets.criteo import InMemoryBinaryCriteoIterDataPipe

    module = partial(CriteoDataModule, root=log(ROWS * 7 // 6 + 1), cache_dir=WORK / "cache")
    store = module().store("train")
    rows = store.array("labels")
    with fresh_cache() as folder:
        columns = {"dense": store.array("dense"), "sparse": store.array("ids")}
        columns["labels"] = rows[:, None].astype(np.int32)
        for name, array in columns.items():
            np.save(f"{folder}/{name}.npy", array)
        paths = [[f"{folder}/{name}.npy"] for name in columns]
        for size in (2048, 16_384):
            for shuffle in (False, True):
                peer = InMemoryBinaryCriteoIterDataPipe("train", *paths, size, 0, 1, shuffle_batches=shuffle)
                loader = module(batch_size=size, shuffle=shuffle).train_dataloader()
                times = race(partial(drain, loader), partial(drain, peer), rounds=9)
                job = f"load {'shuffled' if shuffle else 'in order'}, batch {size:,}"
                report(job, "TorchRec's in-memory binary pipe", len(rows), "rows", times)


def step() -> None:
    def train(model: DLRM, optimizer: Any) -> None:
        for batch in batches:
            optimizer.zero_grad()
            model(batch).mean().backward()
            optimizer.step()

    data = CriteoDataModule(root=log(), cache_dir=WORK / "cache", max_cardinality=10_000)
    batches = list(islice(data.train_dataloader(), 20))
    models = [DLRM(data.sizes | {"cardinalities": [size] * 26}) for size in (10_000, 1_000_000)]
    small, large = race(*(partial(train, model, model.configure_optimizers()) for model in models))
    note(
        "DLRM step at batch 2,048, tables of 0.26 and 26 million rows",
        f"{small * 50:.0f} and {large * 50:.0f} ms",
    )


def memory() -> None:
    small, large = (prepare_alone("CriteoDataModule", root=log(rows, 10_000))[1] for rows in (10**6, 10**7))
    figures = f"{small:.2f} and {large:.2f} GB, {large / small:.2f}x"
    note("peak memory at 1 and 10 million rows, fixed vocabulary", figures, "under 1.5x and 2 GB")


def kaggle() -> None:
    elapsed, peak = prepare_alone("CriteoDataModule", root=log(KAGGLE_ROWS))
    note("prepare, Kaggle's size", f"{elapsed:.0f} s, {peak:.2f} GB")


if __name__ == "__main__":
    run(
        {"prepare": prepare, "load": load, "step": step},
        {"torchrec": torchrec, "memory": memory, "kaggle": kaggle},
    )
