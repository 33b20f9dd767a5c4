"""Timing, peak memory and the table of results."""

import json
import logging
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

WORK = Path(os.environ.get("DATAMODULES_BENCH_DIR", Path(tempfile.gettempdir()) / "datamodules-bench"))
"""Generated inputs stay here between runs."""
RESULTS_VARIABLE = "DATAMODULES_BENCH_RESULTS"
HEADER = "| job | ours | peer | ratio | target |\n|---|--:|---|--:|---|"
Sections = dict[str, Callable[[], None]]


class Result(NamedTuple):
    job: str
    ours: str
    peer: str = ""
    ratio: float | None = None
    target: str = ""
    missed: bool = False

    def row(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.1f}x"
        missed = ", missed" if self.missed else ""
        return f"| {self.job} | {self.ours} | {self.peer} | {ratio} | {self.target}{missed} |"


class Unavailable(Exception):
    """A section needs real data that is not at hand."""


def real_data(name: str) -> Path | None:
    folder = os.environ.get("DATAMODULES_REAL_DATA")
    return Path(folder) / name if folder and (Path(folder) / name).exists() else None


def generated(name: str, write: Callable[[Path], object]) -> Path:
    """A folder of generated files, written on first use."""
    folder, partial = WORK / name, WORK / f"{name}.partial"
    if not folder.exists():
        partial.mkdir(parents=True, exist_ok=True)
        write(partial)
        partial.rename(folder)
    return folder


def fresh_cache() -> tempfile.TemporaryDirectory[str]:
    WORK.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=WORK)


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """The median seconds of each job. They take turns, so a slow spell of the machine hits them alike."""
    times = [[seconds(job) for job in jobs] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def report(job: str, peer: str, amount: float, unit: str, times: Sequence[float], target: float = 2) -> None:
    """Our rate for `amount` of `unit`, and its ratio to the peer's. `times` are ours and the peer's."""
    ratio = times[1] / times[0]
    _record(Result(job, f"{amount / times[0]:,.0f} {unit}/s", peer, ratio, f"{target:g}x", ratio < target))


def note(job: str, figure: str, target: str = "", missed: bool = False) -> None:
    _record(Result(job, figure, target=target, missed=missed))


def _record(result: Result) -> None:
    print(result.row(), flush=True)
    if path := os.environ.get(RESULTS_VARIABLE):
        with Path(path).open("a") as file:
            print(json.dumps(result), file=file)


def quiet_trainer(**options: Any) -> Any:
    from lightning.pytorch import Trainer

    off = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return Trainer(**dict.fromkeys(off, False) | options)  # type: ignore[arg-type]


_PREPARE = """
import json, sys, time, datamodules
data = getattr(datamodules, sys.argv[1])(**json.loads(sys.argv[2]))
start = time.perf_counter()
data.prepare_data()
print(time.perf_counter() - start)
for batch in data.train_dataloader():
    pass
"""


def prepare_alone(module: str, **options: Any) -> tuple[float, float]:
    """Prepare a corpus and load an epoch in a new process. Linux only.

    Returns the seconds to prepare, and the peak GB of memory: imports included, mapped files aside.
    """
    with fresh_cache() as cache, tempfile.TemporaryFile("w+") as log:
        arguments = json.dumps(options | {"cache_dir": cache}, default=str)
        command, peak = [sys.executable, "-c", _PREPARE, module, arguments], 0
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            while process.poll() is None:
                found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                peak = max(peak, int(found[1]) if found else 0)
                time.sleep(0.01)
            elapsed, _ = process.communicate()
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read())
    return float(elapsed), peak * 1024 / 1e9


def run(usual: Sections, slow: Sections) -> None:
    """Run the sections named on the command line, or the usual ones. `all` adds the slow ones."""
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    print(HEADER)
    sections = usual | slow
    for name in sections if sys.argv[1:] == ["all"] else sys.argv[1:] or usual:
        try:
            sections[name]()
        except (ModuleNotFoundError, Unavailable) as error:
            note(name, f"not run: {error}")
