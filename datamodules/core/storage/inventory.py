"""What the cache folder holds. Only what we built ourselves can be removed, and never a raw file."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from datamodules.core.errors import DataError
from datamodules.core.storage.cache import scratch_folder
from datamodules.core.storage.store import MANIFEST, array_file


def size_on_disk(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):  # a preparation may be running
            total += path.stat().st_size if path.is_file() else 0
    return total


def spell_size(size: int) -> str:
    unit, name = next((pair for pair in ((1e9, "GB"), (1e6, "MB")) if size >= pair[0]), (1e3, "kB"))
    return f"{size / unit:,.1f} {name}"


class Entry(NamedTuple):
    folder: Path
    recipe: str
    files: list[Path] | None
    """A store's own files. None for the leftovers of an unfinished preparation."""

    def remove(self, cache: Path) -> None:
        try:
            with FileLock(f"{scratch_folder(cache, self.recipe)}.lock", timeout=0):
                if self.files is None:
                    shutil.rmtree(self.folder)
                    return
                for path in self.files:
                    path.unlink(missing_ok=True)
                if not any(self.folder.iterdir()):
                    self.folder.rmdir()
        except Timeout:
            raise DataError(f"Another process is preparing {self.recipe}. Wait for it to finish.") from None
        except OSError as error:
            raise DataError(f"Could not remove {self.folder}: {error}.") from error


def entries(cache: Path) -> Iterator[Entry]:
    for folder in sorted([*cache.glob("stores/*"), *cache.glob("work/*.scratch")]):
        if folder.is_symlink() or not folder.is_dir():
            continue
        if folder == scratch_folder(cache, folder.stem):
            yield Entry(folder, folder.stem, None)
        elif match := re.fullmatch(r"(.+)-[0-9a-f]{16}(\.[0-9a-f]{8}\.partial)?", folder.name):
            if match[2]:
                yield Entry(folder, match[1], None)
                continue
            with suppress(OSError, ValueError, KeyError, TypeError):
                files = (
                    array_file(folder, name)
                    for name in json.loads((folder / MANIFEST).read_bytes())["arrays"]
                )
                yield Entry(
                    folder, match[1], [*(path for path in files if path.parent == folder), folder / MANIFEST]
                )
