"""Saves a run's config beside its logs, and never over another file."""

from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.cli import SaveConfigCallback

from datamodules.core.runtime.prediction_files import names_to_try


class SaveNewConfig(SaveConfigCallback):
    """With no logger, the folder is the user's own, and may have their `config.yaml`."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        folder = trainer.log_dir
        if folder is not None and not self.already_saved:
            filesystem = get_filesystem(folder)
            names = names_to_try(self.config_filename)
            self.config_filename = next(name for name in names if not filesystem.exists(f"{folder}/{name}"))
        super().setup(trainer, pl_module, stage)
