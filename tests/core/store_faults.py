"""Faults that need a process of their own: `store_faults.py FAULT ROOT CACHE`. It forks, to import once."""

import itertools
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

from datamodules import DataError, MindDataModule
from datamodules.core.storage.store import StoreWriter
from tests.helpers import digest

FAULT, ROOT, CACHE = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])


def batches():
    return digest(list(MindDataModule(root=ROOT, cache_dir=CACHE).train_dataloader()))


def start(job):
    if (pid := os.fork()) == 0:
        try:
            print(f"result: {job()}\n", end="", flush=True)
        except DataError as error:
            print(f"error: {error}\n", end="", flush=True)
        os._exit(0)
    return pid


def killed_at(moment):
    """Die before the n-th time that preparing touches the cache."""
    touches = itertools.count()

    def hook(event, args):
        changes = event in ("open", "os.rename", "os.mkdir", "os.rmdir", "shutil.rmtree")
        if changes and str(CACHE) in str(args[0]) and next(touches) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    return batches()


def on_a_full_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    return batches()


def as_a_reader():
    warm = MindDataModule(root=ROOT, cache_dir=CACHE.with_name("warm-up"))
    list(warm.train_dataloader())  # another user may not be able to import what this needs
    if os.geteuid() == 0:  # root ignores permissions
        os.setuid(65534)
    return batches()


if FAULT == "kill":
    for moment in itertools.count():
        shutil.rmtree(CACHE, ignore_errors=True)
        if os.waitpid(start(lambda moment=moment: killed_at(moment)), 0)[1] == 0:
            break
        os.waitpid(start(batches), 0)
elif FAULT == "crowd":
    finish = StoreWriter.finish
    StoreWriter.finish = lambda writer, key: (
        key and print("built\n", end="", flush=True),
        finish(writer, key),
    )
    for pid in [start(batches) for _ in range(4)]:
        os.waitpid(pid, 0)
elif FAULT == "full":
    os.waitpid(start(on_a_full_disk), 0)
elif FAULT == "read-only":
    os.waitpid(start(as_a_reader), 0)
