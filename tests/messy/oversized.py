"""Feeds every reader files past the limits, with 1 GB of memory to spare. It prints each refusal."""

import gzip
import resource
import tarfile
import time
import zipfile
from pathlib import Path

from datamodules import (
    CriteoDataModule,
    DataError,
    DialogDataModule,
    LanguageModelDataModule,
    MindDataModule,
    TableDataModule,
)
from tests.criteo import files as criteo
from tests.mind import files as mind

HUGE, MEGABYTE = 4 << 30, 1 << 20


def long_line(path, head, unit):
    """Sparse, so that it takes no disk."""
    with path.open("wb") as file:
        file.write(head + unit.strip() * MEGABYTE)
        file.truncate(HUGE // 8)
    return path


def bomb(path, head, unit):
    path = path.with_name(f"{path.name}.gz")
    path.write_bytes(gzip.compress(head) + gzip.compress(unit * (MEGABYTE // len(unit))) * (HUGE // MEGABYTE))
    return path


def behaviours(make, folder):
    path = mind.write_generated(folder)["root"] / "train" / "behaviors.tsv"
    rows = path.read_bytes()
    path.unlink()
    make(path, rows, b"\n" if make is bomb else b"a")
    return MindDataModule(root=folder)


def clicks(make, folder):
    rows = (criteo.write_generated(folder)["root"] / "train.txt").read_bytes()
    return CriteoDataModule(root=make(folder / "log.txt", rows, b"\n" if make is bomb else b"a"))


def in_a_zip(folder):
    with zipfile.ZipFile(folder / "train.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("dialogues_train.txt", bytes(200 * MEGABYTE))
    return DialogDataModule(root=folder)


def in_a_tar(folder):
    (item := tarfile.TarInfo("train.txt")).size = HUGE
    bomb(folder / "dac.tar", item.tobuf(), b"\n")
    return CriteoDataModule(root=folder)


READERS = {
    "mind": behaviours,
    "criteo": clicks,
    "csv": lambda make, folder: TableDataModule(
        train=make(folder / "a.csv", b"text,label\n" + b"a,b\n" * 9000, b"a,b\n")
    ),
    "text": lambda make, folder: LanguageModelDataModule(train=make(folder / "a.txt", b"", b"a\n")),
    "records": lambda make, folder: LanguageModelDataModule(train=make(folder / "a.jsonl", b"", b"\n")),
    "dialogues": lambda make, folder: DialogDataModule(train=make(folder / "a.txt", b"", b"\n")),
    "chat": lambda make, folder: DialogDataModule(train=make(folder / "a.jsonl", b"", b"\n")),
}

if __name__ == "__main__":
    cases = {
        f"{name}-{make.__name__}": (read, make)
        for name, read in READERS.items()
        for make in (long_line, bomb)
    }
    modules = {}
    for name, (read, *make) in (cases | {"zip-bomb": (in_a_zip,), "tar-bomb": (in_a_tar,)}).items():
        Path(name).mkdir()
        modules[name] = read(*make, Path(name))
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + (1 << 30),) * 2)
    for name, data in modules.items():
        start = time.perf_counter()
        try:
            data.prepare_data()
        except DataError as error:
            print(f"{name} after {time.perf_counter() - start:.1f} s: {error}", flush=True)
