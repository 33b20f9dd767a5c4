"""Language-model corpora against their peers: `python -m benchmarks.lm [words gpt2 load memory]`.

The peers need `datasets` and `litdata`.
"""

import os
import tempfile
from collections import Counter
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import (
    WORK,
    drain,
    fresh_cache,
    generated,
    note,
    prepare_alone,
    race,
    real_data,
    report,
    run,
)
from datamodules import LanguageModelDataModule
from datamodules.lm.synthetic import write_text

GPT2 = "openai-community/gpt2"
ROWS, LENGTH = 32, 1024


def corpus(megabytes: int = 100) -> Path:
    """Real WikiText-2, repeated, if it is at hand. Otherwise generated words."""
    real = real_data("wikitext-2")

    def write(folder: Path) -> None:
        write_text(folder / "valid.txt", 100_000, words=30_000)
        text = (real / "wiki.train.tokens" if real else folder / "valid.txt").read_bytes()
        with (folder / "train.txt").open("wb") as file:
            while file.tell() < megabytes * 1e6:
                file.write(text)
        (folder / "valid.txt").write_text("the end\n")

    return generated(f"text-{megabytes}-{'real' if real else 'fake'}", write)


def ours(caches: str, tokenizer: str) -> None:
    LanguageModelDataModule(
        root=corpus(), tokenizer=tokenizer, cache_dir=tempfile.mkdtemp(dir=caches)
    ).prepare_data()


def with_counter() -> torch.Tensor:
    """Count in one pass, then make a tensor of each line in another."""
    counts: Counter[str] = Counter()
    with (corpus() / "train.txt").open() as file:
        for line in file:
            counts.update([*line.split(), "<eos>"])
        ids = {word: number for number, (word, _) in enumerate(counts.most_common())}
        file.seek(0)
        return torch.cat(
            [torch.LongTensor([ids[word] for word in [*line.split(), "<eos>"]]) for line in file]
        )


def with_datasets(caches: str) -> None:
    import datasets
    from transformers import AutoTokenizer

    def group(rows: dict[str, Any]) -> dict[str, Any]:
        ids = list(chain.from_iterable(rows["input_ids"]))
        return {
            "input_ids": [ids[start : start + LENGTH] for start in range(0, len(ids) - LENGTH + 1, LENGTH)]
        }

    datasets.disable_progress_bars()
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    lines = datasets.Dataset.from_text(str(corpus() / "train.txt"), cache_dir=caches, keep_linebreaks=True)
    tokenise = partial(tokenizer, return_attention_mask=False, verbose=False)
    lines.map(tokenise, batched=True, input_columns="text", remove_columns="text").map(group, batched=True)


def _report_preparation(job: str, peer: str, times: list[float], target: float) -> None:
    megabytes = (corpus() / "train.txt").stat().st_size / 1e6
    report(job, peer, megabytes, "MB", times, target)


def words() -> None:
    corpus()
    with fresh_cache() as caches:
        times = race(partial(ours, caches, "word"), with_counter)
    _report_preparation("prepare words", "a `Counter`, and one tensor per line", times, 6)


def gpt2() -> None:
    corpus()
    with fresh_cache() as caches:
        times = race(partial(ours, caches, GPT2), partial(with_datasets, caches), rounds=1)
    _report_preparation("prepare GPT-2 tokens", "`datasets`' `map` and grouping", times, 5)


def load() -> None:
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
    from litdata.streaming import Cache

    options: Any = {"layout": "shuffled", "batch_size": ROWS, "sequence_length": LENGTH, "tokenizer": GPT2}
    data = LanguageModelDataModule(root=corpus(), cache_dir=WORK / "cache", **options)
    tokens = data.tokens()
    with fresh_cache() as folder:
        cache = Cache(folder, chunk_size=(LENGTH + 1) * 8012, item_loader=TokensLoader())
        for number, start in enumerate(range(0, len(tokens), 1 << 18)):
            cache[number] = tokens[start : start + (1 << 18)].copy()
        cache.done()
        cache.merge()
        peers = [
            StreamingDataLoader(
                StreamingDataset(folder, item_loader=TokensLoader(LENGTH + 1), shuffle=True),
                batch_size=ROWS,
                num_workers=workers,
            )
            for workers in range(min(os.cpu_count() or 1, 4) + 1)
        ]
        ours, *others = race(
            *(partial(drain, loader) for loader in (data.train_dataloader(), *peers)), rounds=5
        )
    job, peer = f"load {ROWS} x {LENGTH:,}, shuffled", "litdata's `TokensLoader`, at its best worker count"
    report(job, peer, len(tokens) / 1e6, "M tokens", (ours, min(others)), 5)


def memory() -> None:
    for tokenizer in ("word", GPT2):
        options = {"tokenizer": tokenizer, "sequence_length": LENGTH}
        small, large = (
            prepare_alone("LanguageModelDataModule", root=corpus(size), **options)[1] for size in (100, 1000)
        )
        note(f"peak memory at 100 MB and 1 GB, {tokenizer}", f"{small:.2f} and {large:.2f} GB", "flat")


if __name__ == "__main__":
    run({"words": words, "gpt2": gpt2, "load": load}, {"memory": memory})
