"""The callback that makes an interrupted run end with the weights of an unbroken one."""

import atexit
import signal
import threading
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.core.console import say
from datamodules.core.runtime import fit_loop
from datamodules.core.runtime.loader import Loader
from datamodules.core.runtime.seeding import seed_globally
from datamodules.core.sampling.randomness import derive_key

SIGTERM_STATUS = 128 + signal.SIGTERM


class ExactResume(Callback):
    """Seeds every training step, and saves one checkpoint on SIGTERM before exiting with status 143.

    Args:
        seed: Decides dropout and other randomness inside a step, with the epoch, the step and the rank.
            By default it is torch's seed when the run first started, which checkpoints keep.
        filename: The name of the SIGTERM checkpoint, in the folder of the other checkpoints.
    """

    def __init__(self, seed: int | None = None, filename: str = "sigterm.ckpt") -> None:
        self.seed = seed
        self.filename = filename
        self._run_seed = seed
        self._listening = False
        self._signalled = False

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._run_seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._run_seed = state_dict["seed"] if self.seed is None else self.seed

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._listening = self._signalled = False
        own = torch.initial_seed() if self._run_seed is None else self._run_seed
        self._run_seed = trainer.strategy.broadcast(own)

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._listen(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._listen(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._stop_if_signalled(trainer)
        seed = derive_key("step", str(self._run_seed), trainer.current_epoch, batch_idx, trainer.global_rank)
        seed_globally(seed)
        if pl_module.device.type != "cpu":
            torch.get_device_module(pl_module.device).manual_seed(seed)

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        # A vote needs the same number of batches on every rank, which only our loaders promise.
        loaders = trainer.val_dataloaders
        loaders = loaders if isinstance(loaders, list | tuple) else [loaders]
        if all(isinstance(loader, Loader) for loader in loaders) and not trainer.sanity_checking:
            self._stop_if_signalled(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_signalled(trainer)
        self._listening = False

    def _listen(self, trainer: Trainer) -> None:
        """Replace Lightning's handler, which can deadlock. Lightning puts the original back at teardown."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        self._listening = in_main_thread and not fit_loop.slurm_requeues(trainer)
        if self._listening:
            signal.signal(signal.SIGTERM, self._note_signal)

    def _note_signal(self, *_: object) -> None:
        self._signalled = True

    def _stop_if_signalled(self, trainer: Trainer) -> None:
        if not self._listening or not trainer.strategy.reduce_boolean_decision(self._signalled, all=False):
            return
        folder = getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.default_root_dir
        path = f"{folder}/{self.filename}"
        ranks = fit_loop.release_ranks(trainer)
        trainer.save_checkpoint(path, weights_only=False)
        say(f"Stopped by SIGTERM. Resume from {path}")
        for rank in ranks:
            atexit.register(rank.wait, 60)
        raise SystemExit(SIGTERM_STATUS)
