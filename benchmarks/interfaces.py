"""What users wait for: `python -m benchmarks.interfaces [start wait stages layouts tokenizers tenfold]`.

Corpora are generated at about the size of their usual edition, or real if they are at hand.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from pydoc import locate
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.profilers import SimpleProfiler

import datamodules
from benchmarks import criteo, dialog, lm, mind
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
    run,
    seconds,
)
from datamodules.cli import presets
from datamodules.dialog.synthetic import write_corpus as write_dialogues
from datamodules.table.synthetic import write_table

BERT = "distilbert/distilbert-base-uncased"
MAIN_PRESETS = ("mind", "criteo", "wikitext2", "sst2", "dailydialog")
WAITING_TIMERS = ("dataloader_next", ".batch_to_device")  # the second includes `transfer_batch_to_device`


def table(rows: int = 70_000) -> Path:
    return generated(f"table-{rows}", lambda folder: write_table(folder / "a.csv", rows, 15_000)) / "a.csv"


def data_options(name: str) -> dict[str, Any]:
    """The options that point a preset at our inputs."""
    preset = presets.load(name)["data"]
    options = preset.get("init_args", {}) | {"cache_dir": str(WORK / "cache")}
    match preset["class_path"].removeprefix("datamodules."):
        case "MindDataModule":
            return options | {"root": str(mind.small())}
        case "CriteoDataModule":
            return options | {"root": str(criteo.log())}
        case "TableDataModule" if real := real_data(name):
            return options | {"root": str(real)}
        case "TableDataModule":
            return options | {"variant": "table", "train": str(table())}
        case "DialogDataModule":
            return options | {"root": str(dialog.root())}
    tokenizer = {"enwik8": "byte", "text8": "character"}.get(name)
    layout = "sentences" if name == "lm1b" else None
    return options | {
        "variant": "text",
        "train": str(lm.corpus(10) / "train.txt"),
        "tokenizer": tokenizer,
        "layout": layout,
    }


def data_of(name: str, **options: Any) -> Any:
    kind: Any = locate(presets.load(name)["data"]["class_path"])
    return kind(**data_options(name) | options)


def model_of(name: str, data: Any) -> Any:
    kind: Any = locate((preset := presets.load(name)["model"])["class_path"])
    return kind(data.sizes, **preset.get("init_args", {}))


def start() -> None:
    """Warm starts: a new process for the commands, and after the imports for the rest."""

    def python(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)

    train = str(Path(datamodules.__file__).parents[1] / "train.py")
    fit = [train, "fit", "--data=sst2", "--trainer.max_steps=1", "--trainer.limit_val_batches=0"]
    fit += [f"--data.{option}={value}" for option, value in data_options("sst2").items()]
    data_of("sst2").prepare_data()
    with tempfile.TemporaryDirectory() as folder:
        commands = {"`--help`": [train, "--help"], "`list`": [train, "list"], "`cache`": [train, "cache"]}
        commands |= {"`fit` for one step": fit, "`import lightning` alone": ["-c", "import lightning"]}
        times = race(*(partial(python, *arguments) for arguments in commands.values()))
    note("commands", "; ".join(f"{name} {t:.2f} s" for name, t in zip(commands, times, strict=True)))

    def first_batch(name: str) -> None:
        next(iter(data_of(name).train_dataloader()))

    for name in MAIN_PRESETS:
        first_batch(name)
    times = race(*(partial(first_batch, name) for name in MAIN_PRESETS))
    note("constructor to first batch", _by_name(MAIN_PRESETS, times))


def _by_name(names: Any, times: Any) -> str:
    return "; ".join(f"{name} {1000 * t:,.0f} ms" for name, t in zip(names, times, strict=True))


def wait() -> None:
    """Lightning's own timers, after the first step. Presets with the same model and batches run once."""
    alike: dict[str, list[str]] = {}
    for name in presets.names():
        options = data_options(name) | {"variant": None}
        alike.setdefault(str([presets.load(name)["model"], sorted(options.items())]), []).append(name)
    for names in alike.values():
        data, profiler = data_of(names[0]), SimpleProfiler()
        trainer = quiet_trainer(
            max_time={"seconds": 12}, max_epochs=-1, limit_val_batches=0, profiler=profiler
        )
        trainer.fit(model_of(names[0], data), data)
        spent = {action: sum(times[1:]) for action, times in profiler.recorded_durations.items()}
        waiting = sum(t for action, t in spent.items() if action.endswith(WAITING_TIMERS))
        total = waiting + spent["run_training_batch"]
        step = 1000 * total / (trainer.global_step - 1)
        figure = f"{waiting / total:.2%} of a {step:,.0f} ms step"
        note(f"waiting for data: {', '.join(names)}", figure, "2%", missed=waiting / total >= 0.02)


class _FirstBatch(Callback):
    def on_train_batch_start(self, *_: Any) -> None:
        self.time = getattr(self, "time", time.perf_counter())


def stages() -> None:
    """Evaluation in examples a second, with metrics or the prediction file, and the time to resume."""
    for name in MAIN_PRESETS:
        data, rates = data_of(name), []
        model, limit = model_of(name, data), {"mind": 200, "wikitext2": 40, "dailydialog": 8}.get(name, 1.0)
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            limits = {f"limit_{stage}_batches": limit for stage in ("val", "test", "predict")}
            trainer = quiet_trainer(default_root_dir=folder, **limits)
            for stage in ("validate", "test", "predict"):
                loader = getattr(data, f"{stage.replace('validate', 'val')}_dataloader")()
                rows = sum(
                    len(batch.example_id) for batch in islice(loader, None if limit == 1 else int(limit))
                )
                rates.append(f"{stage} {rows / seconds(partial(getattr(trainer, stage), model, data)):,.0f}")
            saver = ModelCheckpoint(folder, "saved", every_n_train_steps=2)
            quiet_trainer(max_steps=2, limit_val_batches=0, callbacks=[saver], enable_checkpointing=True).fit(
                model, data
            )
            began, first = time.perf_counter(), _FirstBatch()
            trainer = quiet_trainer(max_steps=3, limit_val_batches=0, callbacks=[first])
            trainer.fit(model, data_of(name), ckpt_path=f"{folder}/saved.ckpt")
        note(f"{name}, in examples/s", f"{'; '.join(rates)}; resumes in {first.time - began:.2f} s")


LAYOUTS: dict[str, tuple[str, dict[str, Any]]] = {
    "mind": ("mind", {}),
    "criteo": ("criteo", {}),
    **{f"text, {layout}": ("text", {"layout": layout}) for layout in ("contiguous", "shuffled", "sentences")},
    "text, with document ids": ("text", {"layout": "shuffled", "document_ids": True}),
    "table": ("table", {}),
    **{f"dialogue, {layout}": ("dialog", {"layout": layout}) for layout in ("hierarchical", "flat", "graph")},
}


def layouts() -> None:
    def some(loader: Any, steps: int) -> None:
        drain(islice(loader, steps))

    for label, (name, options) in LAYOUTS.items():
        figures = []
        for size in (1, 64, 4096):
            loader = data_of(name, batch_size=size, **options).train_dataloader()
            steps = min(len(loader), 2000 if size < 4096 else 100)
            figures.append(f"{race(partial(some, loader, steps))[0] / steps * 1e6:,.0f}")
        note(f"one batch of 1, 64 and 4,096: {label}", f"{'; '.join(figures)} µs")


def tokenizers() -> None:
    def prepare(data: Any) -> None:
        with fresh_cache() as cache:
            replace(data, cache_dir=cache).prepare_data()

    for name in ("mind", "text", "table", "dialog"):
        kinds = {"word": "word", "BERT": BERT, "GPT-2": lm.GPT2}
        kinds |= {"character": "character", "byte": "byte"} if name == "text" else {}
        times = race(*(partial(prepare, data_of(name, tokenizer=kind)) for kind in kinds.values()), rounds=2)
        note(f"prepare {name}, by tokeniser", _by_name(kinds, times))


def tenfold() -> None:
    def dialogues(count: int) -> dict[str, Any]:
        return {"root": generated(f"dialog-{count}", partial(write_dialogues, dialogues=count, words=20_000))}

    inputs = {
        "TableDataModule": ("70,000 rows", [{"train": table(rows)} for rows in (70_000, 700_000)]),
        "DialogDataModule": ("14,000 dialogues", [dialogues(count) for count in (14_000, 140_000)]),
        "LanguageModelDataModule": ("10 MB", [{"root": lm.corpus(size)} for size in (10, 100)]),
        "CriteoDataModule": ("200,000 rows", [{"root": criteo.log(rows)} for rows in (200_000, 2_000_000)]),
    }
    for module, (size, both) in inputs.items():
        figures = ("{:.2f} s, {:.2f} GB".format(*prepare_alone(module, **options)) for options in both)
        note(f"prepare {size}, and ten times that", "; ".join(figures))


if __name__ == "__main__":
    run(
        {
            "start": start,
            "wait": wait,
            "stages": stages,
            "layouts": layouts,
            "tokenizers": tokenizers,
            "tenfold": tenfold,
        },
        {},
    )
