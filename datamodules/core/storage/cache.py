"""The cache folder: finds the store for a recipe, and builds it once if there is none."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
import xxhash
from filelock import FileLock, Timeout

from datamodules.core.console import progress, say
from datamodules.core.errors import DataError
from datamodules.core.storage.store import DamagedStore, Store, StoreWriter, digest_of, writing

_CLOCK_TICK = 0.02


@dataclass(frozen=True)
class Recipe:
    """How to make one store, and all that its content depends on."""

    name: str
    options: Mapping[str, Any]
    """JSON values. Downloaded inputs count through their checksums here, so a warm store needs none."""
    inputs: Sequence[Path]
    """The user's own files. Their content counts, and their place does not."""
    build: Callable[[StoreWriter, Path], None]
    """Also gets a scratch folder, which outlives a failure and is removed once the store is finished."""


def cache_folder(chosen: str | Path | None) -> Path:
    folder = chosen or os.environ.get("DATAMODULES_CACHE") or platformdirs.user_cache_dir("datamodules")
    return Path(folder).expanduser().absolute()


def scratch_folder(cache: Path, name: str) -> Path:
    """It is removed after use, so its name must be none that a user would give a folder."""
    return cache / "work" / f"{name}.scratch"


@contextmanager
def exclusive(target: Path) -> Iterator[None]:
    """Be the only process that writes `target`. The lock ends with the process, however that ends."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(f"{target}.lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            say(f"Waiting for another process to finish {target}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise DataError(
            f"Could not write in {target.parent.parent}: {error}. "
            "Set cache_dir or DATAMODULES_CACHE to a writable folder with free space."
        ) from error


def open_or_build(recipe: Recipe, cache: Path) -> Store:
    stamps = [stamp(path) for path in recipe.inputs]
    key = {"options": recipe.options, "inputs": [_content_digest(path, cache) for path in recipe.inputs]}
    folder = cache / "stores" / f"{recipe.name}-{digest_of(key)}"
    try:
        return Store(folder)
    except DamagedStore as damage:
        if folder.exists():
            say(f"Building the store again: {damage}")
    # Stores of one name share a lock and a scratch folder, so finished work outlives a mended input file.
    scratch = scratch_folder(cache, recipe.name)
    with exclusive(scratch):
        with suppress(DamagedStore):
            return Store(folder)
        say(f"Preparing {recipe.name} in {folder}")
        scratch.mkdir(exist_ok=True)
        for stale in folder.parent.glob(f"{recipe.name}-{'?' * 16}.*.partial"):
            shutil.rmtree(stale, ignore_errors=True)
        shutil.rmtree(folder, ignore_errors=True)
        with writing(folder, key, durable=True) as writer:
            recipe.build(writer, scratch)
            for path, before in zip(recipe.inputs, stamps, strict=True):
                if stamp(path) != before:
                    raise DataError(f"{path} changed while it was being read. Run again.")
        shutil.rmtree(scratch, ignore_errors=True)
    return Store(folder)


def stamp(path: Path) -> list[int]:
    """Changes with any edit. Programs can set a file's mtime back, but not its ctime."""
    try:
        status = path.stat()
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}.") from error
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _content_digest(path: Path, cache: Path) -> str:
    """The digest of a file's bytes, remembered for as long as its stamp stays the same."""
    memo = cache / "digests" / digest_of([str(path.resolve()), stamp(path)])
    with suppress(OSError):
        if len(digest := memo.read_text(errors="replace")) == 32:
            return digest
    if abs(time.time() - path.stat().st_ctime) < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK)  # an edit within the same tick would leave the stamp as it is
    try:
        with path.open("rb") as file, progress(f"checking {path.name}", path.stat().st_size) as bar:
            content = xxhash.xxh3_128()
            while data := file.read(1 << 18):
                content.update(data)
                bar.update(len(data))
        digest = content.hexdigest()
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}.") from error
    with suppress(OSError):  # the cache may be read-only
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(digest)
    return digest
