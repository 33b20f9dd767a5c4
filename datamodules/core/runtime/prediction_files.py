"""Saves a prediction file whole, locally or through fsspec, and never over another file."""

import itertools
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from datamodules.core.errors import DataError


def locate(path: str, root: str) -> str:
    """A local path or a URL. A relative `path` is under `root`, which may be a URL too."""
    if _is_url(path):
        location = path
    elif _is_url(root) and not Path(path).expanduser().is_absolute():
        location = posixpath.join(root, Path(path).as_posix())
    else:
        return str(Path(root) / Path(path).expanduser())

    try:
        filesystem, inner_path = fsspec.url_to_fs(location)
    except (ImportError, ValueError) as error:
        raise DataError(f"Could not write {location}: {error}.") from error
    return inner_path if isinstance(filesystem, LocalFileSystem) else location


def save_as_new_file(location: str, write: Callable[[Path], None]) -> str:
    """Have `write` fill a temporary file, and give that the first free name. Returns the name."""
    try:
        if _is_url(location):
            return _save_remotely(location, write)
        return _save_locally(location, write)
    except OSError as error:
        raise DataError(f"Could not write {location}: {error}.") from error


def with_ending(location: str, ending: str) -> str:
    """`prediction.csv` with the ending `-1` is `prediction-1.csv`."""
    stem, suffix = os.path.splitext(location)  # noqa: PTH122, as Path would merge the slashes of a URL
    return f"{stem}{ending}{suffix}"


def _is_url(path: str) -> bool:
    return "://" in path


def names_to_try(location: str) -> Iterator[str]:
    yield location
    for number in itertools.count(1):
        yield with_ending(location, f"-{number}")


def _save_locally(location: str, write: Callable[[Path], None]) -> str:
    folder = Path(location).parent
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".prediction-", dir=folder) as scratch:
        partial = Path(scratch, "partial")
        write(partial)
        name = next(name for name in names_to_try(location) if _reserve(name))
        partial.replace(name)
    return name


def _reserve(name: str) -> bool:
    """Create an empty file if the name is free. Of two jobs that try at once, only one succeeds."""
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _save_remotely(location: str, write: Callable[[Path], None]) -> str:
    filesystem, inner_path = fsspec.url_to_fs(location)
    with tempfile.TemporaryDirectory() as scratch:
        partial = Path(scratch, "partial")
        write(partial)
        filesystem.makedirs(posixpath.dirname(inner_path), exist_ok=True)
        filesystem.invalidate_cache()
        names = zip(names_to_try(location), names_to_try(inner_path), strict=True)
        url, free_path = next((url, path) for url, path in names if not filesystem.exists(path))
        filesystem.put_file(str(partial), free_path)
    return url
