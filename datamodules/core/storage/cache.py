"""The cache folder: finds the store for a key, and builds it once if there is none."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import platformdirs
from filelock import FileLock, Timeout

from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.storage.store import DamagedStore, Store, StoreWriter, digest_of, writing

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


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
        lock = _acquire(target)
    except OSError as error:
        raise _cannot_write(target, error) from error
    try:
        yield
    except OSError as error:
        closed_to_us = error.errno == errno.EACCES and str(target.parent.parent) in str(error.filename)
        if closed_to_us or error.errno in _DISK_FAULTS:
            raise _cannot_write(target, error) from error
        raise
    finally:
        lock.release()


def _acquire(target: Path) -> FileLock:
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{target}.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting for another process to finish {target}")
        lock.acquire()
    return lock


def _cannot_write(target: Path, error: OSError) -> DataError:
    return DataError(
        f"Could not write in {target.parent.parent}: {error}. "
        "Set cache_dir or DATAMODULES_CACHE to a writable folder with free space."
    )


def stamp(path: Path) -> list[int]:
    """Changes with any edit. Programs can set a file's mtime back, but not its ctime."""
    try:
        status = path.stat()
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}.") from error
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def remember(cache: Path, question: Any, answer: Callable[[], str]) -> str:
    """What `answer` gave when `question`, a JSON value, was last asked. Or else what it gives now."""
    memo = cache / "digests" / digest_of(question)
    with suppress(OSError):
        if known := memo.read_text(errors="replace"):
            return known
    found = answer()
    with suppress(OSError):  # the cache may be read-only
        memo.parent.mkdir(parents=True, exist_ok=True)
        partial = memo.with_suffix(f".{uuid4().hex[:8]}")
        partial.write_text(found)
        partial.replace(memo)
    return found


def open_checked(folder: Path, cache: Path, just_built: bool = False) -> Store:
    """Open and verify a store. A large one is read through only if it was touched since the last check."""
    store = Store.open(folder).keep_mapped()
    if store.is_small:
        if not just_built:
            store.verify()
        return store
    stamps = [stamp(array.place) for array in store.arrays.values() if isinstance(array.place, Path)]

    def check() -> str:
        if not just_built:
            store.verify()
        return "intact"

    # The verdict on a read-only cache is kept in the user's own, or every start would read the store.
    memos = cache if os.access(cache, os.W_OK) else Path(platformdirs.user_cache_dir("datamodules"))
    remember(memos, [str(folder), stamps], check)
    return store


def find_store(cache: Path, name: str, key: dict[str, Any]) -> Store | None:
    """The finished and undamaged store for `key`, if there is one."""
    try:
        return open_checked(_store_folder(cache, name, key), cache)
    except DamagedStore:
        return None


def build_store(cache: Path, name: str, key: dict[str, Any], write: Callable[[StoreWriter], None]) -> Store:
    """The store for `key`. `write` fills it, unless another process has just done so."""
    folder = _store_folder(cache, name, key)
    with exclusive(scratch_folder(cache, name)):
        try:
            return open_checked(folder, cache)
        except DamagedStore as damage:
            if folder.exists():
                say(f"Building the store again: {damage}")
        for abandoned in folder.parent.glob(f"{name}-{'?' * 16}.*.partial"):
            shutil.rmtree(abandoned, ignore_errors=True)
        shutil.rmtree(folder, ignore_errors=True)
        with writing(folder, key, durable=True) as writer:
            write(writer)
        return open_checked(folder, cache, just_built=True)


def _store_folder(cache: Path, name: str, key: dict[str, Any]) -> Path:
    return cache / "stores" / f"{name}-{digest_of(key)}"
