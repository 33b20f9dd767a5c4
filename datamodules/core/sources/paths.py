"""Options that name a user's own files: paths, folders and globs."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from datamodules.core.errors import DataError
from datamodules.core.sources.files import RawFile, natural_order

Paths = str | Path | Sequence[str | Path]
Files = dict[str, list[RawFile]]
"""By split."""


def absolute(paths: Any) -> Any:
    """The same option, so that a checkpoint finds its files from any folder."""
    if isinstance(paths, str | Path):
        return Path(paths).expanduser().absolute()
    if isinstance(paths, Mapping):
        return {name: absolute(some) for name, some in paths.items()}
    return paths and [absolute(path) for path in paths]


def expand(patterns: Paths, root: Path) -> list[RawFile]:
    """The files that some paths, folders or globs name, each once."""
    found: list[Path] = []
    for pattern in [patterns] if isinstance(patterns, str | Path) else patterns:
        path = root / Path(pattern).expanduser()
        matches = [path] if path.exists() else [root / name for name in _glob(pattern, root)]
        if not (files := [file for match in matches for file in files_under(match)]):
            raise DataError(f"No file matches {path}.")
        found += sorted(files, key=natural_order)
    return [RawFile(path) for path in {path.resolve(): path for path in found}.values()]


def _glob(pattern: str | Path, root: Path) -> list[str]:
    return glob.glob(str(Path(pattern).expanduser()), root_dir=root, recursive=True)  # noqa: PTH207


def files_under(path: Path) -> list[Path]:
    return (
        [path] if path.is_file() else [path / name for name in _glob("**", path) if (path / name).is_file()]
    )


def matching(files: Iterable[RawFile], pattern: str) -> list[RawFile]:
    """The files with such a name, in lower case and perhaps gzipped. A file hides its own gzip."""
    found = [file for file in files if re.fullmatch(rf"({pattern})(\.gz)?", file.name.lower())]
    plain = set(map(str, found))
    return [file for file in found if not (str(file).endswith(".gz") and str(file)[:-3] in plain)]


def at_most_one(files: list[RawFile]) -> list[RawFile]:
    if len(files) > 1:
        raise DataError(
            f"{files[0]} and {files[1]} could both be meant. Keep one, or pass its folder as root."
        )
    return files


def without_held_out(files: Files) -> tuple[Files, int]:
    """The files with no held-out one left among the training files, and how many were."""
    held_out = {
        (f.path.resolve(), f.member) for split, found in files.items() if split != "train" for f in found
    }
    train = [file for file in files["train"] if (file.path.resolve(), file.member) not in held_out]
    if not train:
        raise DataError(f"{files['train'][0]} is held out, which leaves no file to train on.")
    return files | {"train": train}, len(files["train"]) - len(train)
