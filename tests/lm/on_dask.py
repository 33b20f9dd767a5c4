"""Prepares `corpus/` here and on a local Dask cluster of two processes: `on_dask.py TOKENIZER`."""

import sys

from distributed import LocalCluster

from datamodules import LanguageModelDataModule
from datamodules.lm import parts

if __name__ == "__main__":
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        for name, scheduler, part_bytes in (
            ("local", None, 1 << 20),
            ("dask", cluster.scheduler_address, 500),
        ):
            parts.PART_BYTES = part_bytes
            for tokenizer in ("word", sys.argv[1]):
                LanguageModelDataModule(
                    root="corpus", tokenizer=tokenizer, cache_dir=name, scheduler=scheduler
                ).prepare_data()
