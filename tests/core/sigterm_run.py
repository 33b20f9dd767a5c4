"""A run that is sent SIGTERM: `sigterm_run.py DEVICES WHO HOOK [CHECKPOINT]`. WHO is a rank or `all`."""

import os
import signal
import sys

import torch
from lightning.pytorch import Callback

from datamodules import ExactResume
from tests.helpers import Probe, Tiny, quiet_trainer

DEVICES, WHO, HOOK = int(sys.argv[1]), sys.argv[2], sys.argv[3]


def send(trainer, *_):
    if trainer.global_step >= 7 and WHO in ("all", str(trainer.global_rank)):
        os.kill(os.getpid(), signal.SIGTERM)


def fit(name, callbacks=(), path=None):
    torch.manual_seed(0)
    model = Probe(dropout=0.5)
    trainer = quiet_trainer(devices=DEVICES, max_epochs=3, callbacks=[ExactResume(), *callbacks])
    trainer.fit(model, Tiny(count=18 * DEVICES), ckpt_path=path)
    torch.save((model.weight.data, model.digests), f"{name}-{trainer.global_rank}.pt")


if len(sys.argv) > 4:
    fit("unbroken")
    fit("resumed", path=sys.argv[4])
else:
    sender = Callback()
    setattr(sender, HOOK, send)
    fit("finished", [sender])
