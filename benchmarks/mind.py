"""MIND against its peers: `python -m benchmarks.mind [prepare load step evaluate large]`."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks import mind_peers as peers
from benchmarks.harness import (
    WORK,
    drain,
    fresh_cache,
    generated,
    note,
    prepare_alone,
    quiet_trainer,
    race,
    real_data,
    report,
    run,
    seconds,
)
from datamodules import MindBatch, MindDataModule
from datamodules.mind.synthetic import write_corpus
from models.nrms import NRMS

SMALL = {"train": 156_965, "dev": 73_152}
LARGE = {"train": 2_232_748, "dev": 376_471, "test": 2_370_727}


def small() -> Path:
    return generated("mind-small", partial(write_corpus, impressions=SMALL, articles=65_238))


def inputs() -> Iterator[tuple[str, Path]]:
    if real := real_data("mind"):
        yield "real subset", real
    yield "MIND-small's size", small()


def module(root: Path) -> MindDataModule:
    return MindDataModule(root=root, cache_dir=WORK / "cache")


def prepare() -> None:
    def ours(root: Path, caches: str) -> None:
        MindDataModule(root=root, cache_dir=tempfile.mkdtemp(dir=caches)).prepare_data()

    for name, root in inputs():
        splits = tuple(split for split in ("train", "dev", "test") if (root / split).exists())
        megabytes = sum(file.stat().st_size for file in root.glob("*/*.tsv")) / 1e6
        with fresh_cache() as caches:
            times = race(partial(ours, root, caches), partial(peers.prepare, root, splits), rounds=5)
        report(f"prepare, {name}", "pandas and a Python loop, in memory", megabytes, "MB", times, 3)


def large() -> None:
    root = generated("mind-large", partial(write_corpus, impressions=LARGE, articles=161_013))
    elapsed, peak = prepare_alone("MindDataModule", root=root)
    note("prepare, MIND-large's size with its test split", f"{elapsed:.0f} s, {peak:.2f} GB", "3 GB")


def load() -> None:
    for name, root in inputs():
        clicks = peers.Clicks(peers.prepare(root))
        loaders: list[Any] = [DataLoader(clicks, 64, shuffle=True, num_workers=workers) for workers in (0, 2)]
        ours, *others = race(
            *(partial(drain, x) for x in (module(root).train_dataloader(), *loaders)), rounds=5
        )
        peer = "a `Dataset` over token arrays, at the better of 0 and 2 workers"
        report(f"load, {name}", peer, len(clicks), "examples", (ours, min(others)), 5)


def padded(batch: Any) -> tuple[Tensor, ...]:
    slots = torch.cat([batch.history, batch.candidates], 1)
    return batch.news.title[slots], batch.news.category[slots], batch.history_mask, batch.candidate_mask


def step() -> None:
    def train(model: NRMS, optimizer: Any, score: Callable[[Any], Tensor], batches: list[Any]) -> None:
        for batch in batches:
            optimizer.zero_grad()
            (-score(batch).log_softmax(1)[:, 0].mean()).backward()
            optimizer.step()

    for name, root in inputs():
        data = module(root)
        model = NRMS(data.sizes).eval()
        batches: list[MindBatch] = list(islice(data.train_dataloader(), 3))
        with torch.no_grad():
            torch.testing.assert_close(model(batches[0]), peers.padded_scores(model, *padded(batches[0])))
        steps = partial(train, model.train(), model.configure_optimizers())
        peer = partial(lambda model, inputs: peers.padded_scores(model, *inputs), model)
        times = race(partial(steps, model, batches), partial(steps, peer, list(map(padded, batches))))
        report(f"NRMS step, {name}", "the same weights on padded titles", 192, "examples", times, 5)


def evaluate() -> None:
    data = module(small())
    model = NRMS(data.sizes).eval()
    trainer = quiet_trainer(accelerator="cpu")
    ours = seconds(lambda: trainer.validate(model, data, verbose=False))

    def per_impression(sample: list[Any]) -> None:
        for titles, categories, history, shown in sample:
            peers.padded_scores(model, titles, categories, history, shown)

    data.eval_batch_size = 1  # so that the peer pads no candidates
    sample = list(map(padded, islice(data.val_dataloader(), 500)))
    with torch.inference_mode():
        peer = seconds(partial(per_impression, sample))
    times = ours, peer * SMALL["dev"] / 500
    report("validate, MIND-small's size", "encoding each impression", SMALL["dev"], "impressions", times, 20)


if __name__ == "__main__":
    run({"prepare": prepare, "load": load, "step": step, "evaluate": evaluate}, {"large": large})
