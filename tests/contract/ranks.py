"""What each rank runs in test_many_processes: `ranks.py LAUNCH DEVICES NODES`, in a folder of raw files.

Starting processes is slow, so one launch runs every corpus. Each rank writes what it saw to a JSON file.
"""

import json
import os
import sys
from pathlib import Path

import torch.distributed as dist
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint

from datamodules import DataError
from tests.contract.corpora import CASES
from tests.helpers import Probe, Tiny, ids_of, quiet_trainer

LAUNCH, DEVICES, NODES = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def save(name, **seen):
    rank = dist.get_rank() if dist.is_initialized() else 0
    Path(f"seen-{name}-{rank}.json").write_text(json.dumps(seen))


class Save(Callback):
    def __init__(self, name):
        self.name = name

    def on_fit_end(self, trainer, model):
        mean = float(trainer.callback_metrics.get("mean_id", -1))
        save(self.name, trained=model.trained, digests=model.digests, evaluated=model.evaluated, mean=mean)


def trainer(name, saver=None, **options):
    return quiet_trainer(
        devices=DEVICES,
        num_nodes=NODES,
        strategy="ddp_spawn" if LAUNCH == "spawn" else "ddp",
        callbacks=[Save(name), *([saver] if saver else [])],
        enable_checkpointing=bool(saver),
        **({"max_epochs": 2} | options),
    )


def every_third_step(name):
    return ModelCheckpoint(f"checkpoints-{name}", "{step}", every_n_train_steps=3, save_top_k=-1)


def corpus(name, case):
    def data():
        return case.build(Path("raw") / name, batch_size=4)

    trainer(name, every_third_step(name)).fit(Probe(), data())
    trainer(f"{name}-resumed").fit(Probe(), data(), ckpt_path=f"checkpoints-{name}/step=3.ckpt")
    predicted = trainer("unused").predict(Probe(), data())
    loader = data().train_dataloader()
    loader.set_epoch(1)
    save(
        f"{name}-more",
        predicted=[n for ids in predicted for n in ids.tolist()],
        without_trainer=ids_of(loader),
    )


def edges():
    world = DEVICES * NODES
    trainer("one-eval-example").fit(Probe(), Tiny(eval_count=1))
    trainer("bare").fit(Probe(), Tiny().train_dataloader())
    trainer("from-one-rank").fit(Probe(), Tiny(count=50, batch_size=12 // world), ckpt_path="one-rank.ckpt")
    trainer("wide", every_third_step("wide")).fit(Probe(), Tiny(count=50, batch_size=12 // world))
    alone = Probe()
    quiet_trainer().validate(alone, Tiny(), verbose=False)
    save("alone", evaluated=alone.evaluated)
    refusals = {"too-few": Tiny(count=world - 1), "unlike": Tiny(count=18 + dist.get_rank())}
    for name, data in refusals.items():
        try:
            trainer("unused").fit(Probe(), data)
        except DataError as error:
            save(name, error=str(error))


if __name__ == "__main__":
    if LAUNCH == "spawn":  # every fit starts new processes, so one corpus has to do
        name, case = next(iter(CASES.items()))
        trainer(name).fit(Probe(), case.build(Path("raw") / name, batch_size=4))
    else:
        for name, case in CASES.items():
            corpus(name, case)
        edges()
        dist.barrier()
        os._exit(0)
