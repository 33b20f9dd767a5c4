"""Fast, exact PyTorch Lightning DataModules. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datamodules.core.errors import DataError as DataError
    from datamodules.core.module import CorpusDataModule as CorpusDataModule
    from datamodules.core.runtime.callbacks import ExactResume as ExactResume
    from datamodules.core.runtime.predictions import PredictionWriter as PredictionWriter
    from datamodules.criteo.batches import CriteoBatch as CriteoBatch
    from datamodules.criteo.module import CriteoDataModule as CriteoDataModule
    from datamodules.dialog.batches import DialogBatch as DialogBatch
    from datamodules.dialog.module import DialogDataModule as DialogDataModule
    from datamodules.lm.batches import LanguageModelBatch as LanguageModelBatch
    from datamodules.lm.module import LanguageModelDataModule as LanguageModelDataModule
    from datamodules.mind.batches import MindBatch as MindBatch
    from datamodules.mind.batches import News as News
    from datamodules.mind.module import MindDataModule as MindDataModule
    from datamodules.table.batches import TableBatch as TableBatch
    from datamodules.table.module import TableDataModule as TableDataModule
    from datamodules.toolkit.datasets import dataset_loader as dataset_loader
    from datamodules.toolkit.padding import PadCollate as PadCollate
    from datamodules.toolkit.samplers import BucketSampler as BucketSampler
    from datamodules.toolkit.samplers import KMeansSampler as KMeansSampler
    from datamodules.toolkit.samplers import LengthSampler as LengthSampler
    from datamodules.toolkit.samplers import SortingSampler as SortingSampler
    from datamodules.toolkit.wrappers import Cached as Cached
    from datamodules.toolkit.wrappers import OnDevice as OnDevice
    from datamodules.toolkit.wrappers import Prefetched as Prefetched

_HOMES = {
    "CorpusDataModule": "core.module",
    "CriteoBatch": "criteo.batches",
    "CriteoDataModule": "criteo.module",
    "DataError": "core.errors",
    "DialogBatch": "dialog.batches",
    "DialogDataModule": "dialog.module",
    "ExactResume": "core.runtime.callbacks",
    "LanguageModelBatch": "lm.batches",
    "LanguageModelDataModule": "lm.module",
    "MindBatch": "mind.batches",
    "MindDataModule": "mind.module",
    "News": "mind.batches",
    "PredictionWriter": "core.runtime.predictions",
    "TableBatch": "table.batches",
    "TableDataModule": "table.module",
    "BucketSampler": "toolkit.samplers",
    "KMeansSampler": "toolkit.samplers",
    "LengthSampler": "toolkit.samplers",
    "SortingSampler": "toolkit.samplers",
    "PadCollate": "toolkit.padding",
    "dataset_loader": "toolkit.datasets",
    "Cached": "toolkit.wrappers",
    "OnDevice": "toolkit.wrappers",
    "Prefetched": "toolkit.wrappers",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
