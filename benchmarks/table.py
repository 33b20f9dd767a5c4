"""Tables and the toolkit against their peers: `python -m benchmarks.table [padding load plan step accuracy]`.

All but `plan` need the real SST-2 and BANKING77.
"""

import statistics
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.harness import WORK, Unavailable, drain, note, quiet_trainer, race, real_data, report, run
from datamodules import PadCollate, SortingSampler, TableDataModule
from datamodules.core.sampling.plan import Shard
from datamodules.core.text.huggingface import load_pretrained
from models.classifier import Classifier

BERT = "distilbert/distilbert-base-uncased"


def module(variant: Any, **options: Any) -> TableDataModule:
    if not (root := real_data(variant)):
        raise Unavailable(f"DATAMODULES_REAL_DATA has no {variant}")
    return TableDataModule(variant=variant, root=root, cache_dir=WORK / "cache", **options)


def padding() -> None:
    for variant in ("sst2", "banking77"):
        shares = []
        for grouping in ("sorting", "none"):
            loader = module(variant, tokenizer=BERT, grouping=grouping).train_dataloader()
            shares.append(
                1 - torch.cat([b.inputs["attention_mask"].flatten() for b in loader]).float().mean().item()
            )
        note(
            f"padding at batch 32, {variant}",
            f"{shares[0]:.2%}, against {shares[1]:.0%} at random",
            "1%",
        )


def load() -> None:
    from transformers import DataCollatorWithPadding

    data = module("sst2", tokenizer=BERT)
    tokens = data.store("train").ragged("tokens")
    labels = data.store("train").array("labels").tolist()
    rows: Any = [{"input_ids": tokens[row].tolist(), "label": label} for row, label in enumerate(labels)]
    collator = DataCollatorWithPadding(load_pretrained("AutoTokenizer", BERT))
    peer = DataLoader(rows, 32, shuffle=True, collate_fn=collator)
    times = race(partial(drain, data.train_dataloader()), partial(drain, peer))
    report("load, SST-2", "`DataLoader` and `DataCollatorWithPadding`", len(rows), "rows", times, 15)
    batches = [rows[start : start + 32] for start in range(0, len(rows), 32)]
    times = race(
        *(lambda collate=c: drain(map(collate, batches)) for c in (PadCollate(masks=["input_ids"]), collator))
    )
    report("`PadCollate`, SST-2", "`DataCollatorWithPadding`", len(rows), "rows", times)


def plan() -> None:
    lengths = np.random.default_rng(0).lognormal(4, 1, 10_000_000).astype(np.int64)
    ours, indices, values = race(
        lambda: drain(SortingSampler(lengths, max_tokens=8192).plan.batches(0, Shard())),
        partial(np.argsort, lengths),
        partial(np.sort, lengths),
    )
    note(
        "plan an epoch of 10 million lengths",
        f"{ours:.2f} s; np.argsort {indices:.2f} s, np.sort {values:.2f} s",
    )


def step() -> None:
    def train(batches: list[Any]) -> None:
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), batch.labels).backward()
            optimizer.step()

    def typical(grouping: str) -> list[Any]:
        """Eight batches at even steps through an epoch's batches by width, so that the sample is fair."""
        epoch = module("sst2", tokenizer=BERT, grouping=grouping).train_dataloader()
        ordered = sorted(epoch, key=lambda batch: batch.inputs["input_ids"].shape[1])
        return list(islice(ordered, len(ordered) // 16, None, len(ordered) // 8))

    model = Classifier(module("sst2", tokenizer=BERT).sizes, encoder=BERT)
    optimizer, samples = model.configure_optimizers(), [typical("sorting"), typical("none")]
    train(samples[0][:1])
    times = race(*(partial(train, batches) for batches in samples), rounds=1)
    report("DistilBERT step, SST-2", "random batches", 256, "examples", times)


def accuracy() -> None:
    for grouping in ("sorting", "none"):
        found = []
        for seed in range(3):
            torch.manual_seed(seed)
            data = module("banking77", grouping=grouping, seed=seed)
            trainer = quiet_trainer(max_epochs=8, limit_val_batches=0)
            trainer.fit(model := Classifier(data.sizes), data)
            found.append(trainer.test(model, data, verbose=False)[0]["test/accuracy"])
        figures = f"{statistics.mean(found):.1%} ({', '.join(f'{value:.1%}' for value in found)})"
        note(f"BANKING77 test accuracy, grouping {grouping}", figures, "80%")


if __name__ == "__main__":
    run({"padding": padding, "load": load, "plan": plan, "step": step}, {"accuracy": accuracy})
