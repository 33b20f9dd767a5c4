"""Writes format_1.zip. Run it from a checkout of 5f70898: `PYTHONPATH=. python THIS_FILE TARGET.zip`.

For each case, the zip has raw files, the store, a checkpoint from the middle of the second epoch, and what
the unbroken run went on to see and learn.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from lightning.pytorch.callbacks import ModelCheckpoint

from tests.contract.corpora import CASES
from tests.helpers import Probe, digest, quiet_trainer


def plain(options, folder):
    """With paths relative to the case's folder."""
    return {
        name: str(value.relative_to(folder)) if isinstance(value, Path) else value
        for name, value in options.items()
    }


def write_cases(top):
    for name in (
        "mind",
        "mind-everything",
        "criteo",
        "lm-contiguous",
        "dialog-flat",
        "dialog-graph",
        "table",
    ):
        case = CASES[name]
        yield name, case.module, plain(case.write(top / name / "raw", 0), top / name) | case.options

    table, text, dialog, criteo = (CASES[name] for name in ("table", "lm-shuffled", "dialog-flat", "criteo"))
    table.write(top / "table-hold-out" / "raw", 0)
    yield "table-hold-out", table.module, {"train": "raw/train.csv"}
    text.write(top / "lm-hold-out" / "raw", 0)
    yield "lm-hold-out", text.module, {"train": "raw/train.txt", "sequence_length": 3}

    (top / "chat-hold-out" / "raw").mkdir(parents=True)
    with (top / "chat-hold-out" / "raw" / "chat.jsonl").open("w") as file:
        for number in range(60):
            turns = [("user", f"ask {number}"), ("assistant", f"say {number % 7}")]
            print(json.dumps({"messages": [{"role": r, "content": text} for r, text in turns]}), file=file)
    yield "chat-hold-out", dialog.module, {"variant": "dialog", "train": "raw/chat.jsonl"}

    with tempfile.TemporaryDirectory() as scratch:
        data = criteo.build(Path(scratch, "raw"), cache_dir=scratch)
        data.export_split_binary(top / "criteo-binaries" / "raw")
    yield "criteo-binaries", criteo.module, {"root": "raw"}


def record(module, options):
    data = module(cache_dir="cache", batch_size=8, **options)
    step = len(data.train_dataloader()) + 2
    model = Probe()
    saver = ModelCheckpoint("run", "{step}", every_n_train_steps=step, save_top_k=-1)
    quiet_trainer(max_epochs=3, callbacks=[saver], enable_checkpointing=True).fit(model, data)
    Path(f"run/step={step}.ckpt").rename("model.ckpt")
    for folder in ("run", "cache/digests", "cache/work"):
        shutil.rmtree(folder, ignore_errors=True)
    held_out = {stage: getattr(data, f"{stage}_dataloader")() for stage in ("val", "test", "predict")}
    return {
        "module": module.__name__,
        "options": options,
        "sizes": data.sizes,
        "later_batches": model.digests[step:],
        "weights": model.weight.tolist(),
        "held_out": {stage: [digest(batch) for batch in loader] for stage, loader in held_out.items()},
    }


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        for case_name, module, options in write_cases(top):
            os.chdir(top / case_name)
            Path("expected.json").write_text(json.dumps(record(module, options)))
        shutil.make_archive(str(target.with_suffix("")), "zip", top)
