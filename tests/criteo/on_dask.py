"""Prepares on a local Dask cluster of two processes: `on_dask.py ROOT`."""

import os
import sys

from distributed import Client, LocalCluster

from datamodules import CriteoDataModule, DataError
from datamodules.core.prepare import chunks
from datamodules.core.prepare.jobs import workers

if __name__ == "__main__":
    chunks.PART_BYTES = 20_000
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"allowed_failures": 0}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        for name, scheduler in {"local": None, "dask": cluster.scheduler_address}.items():
            data = CriteoDataModule(
                variant="terabyte", days=[0, 1], root=sys.argv[1], cache_dir=name, scheduler=scheduler
            )
            data.prepare_data()
        print(
            "busy workers:",
            sum(n > 0 for n in client.run(lambda dask_worker: dask_worker.state.executed_count).values()),
        )
        try:
            CriteoDataModule(root="bad.txt", cache_dir="dask", scheduler=scheduler).prepare_data()
        except DataError as error:
            print("bad input:", error)
        try:
            with workers(scheduler, data.cache) as pool:
                list(pool.map("dying", os._exit, [1]))
        except DataError as error:
            print("dead worker:", error)
