"""Checked downloads that try each mirror and continue where they stopped."""

import hashlib
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from datamodules.core.console import progress, say
from datamodules.core.errors import DataError, without_credentials
from datamodules.core.sources import web
from datamodules.core.storage.cache import exclusive, remember, stamp

_INTACT = "intact"
_CLOCK_TICK = 0.02


@dataclass(frozen=True)
class Download:
    """One published file."""

    name: str
    urls: tuple[str, ...]
    size: int | None = None
    checksum: str | None = None
    """`<algorithm>:<hex digest>`"""
    terms: str | None = None
    split: str | None = None
    """The one split that it holds, if each has a file of its own. Then only those in use are fetched."""
    gated: bool = False
    """Whether it needs a Hugging Face token. Without one, its split does not exist."""


def download(source: Download, folder: Path) -> Path:
    """The path of the checked file in `folder`. It is fetched unless it is already there."""
    target = folder / source.name
    with exclusive(target):
        if target.exists() and _is_intact(source, target):
            return target
        target.unlink(missing_ok=True)
        part = Path(f"{target}.part")
        require_space([(source, folder)], folder)
        say(f"Downloading {source.name}." + (f" Its terms of use: {source.terms}" if source.terms else ""))
        failures = []
        for url in _addresses(source):
            try:
                _complete(source, url, part)
            except web.Failure as failure:
                failures.append(f"  {without_credentials(url)}: {failure}")
                continue
            part.replace(target)
            time.sleep(_CLOCK_TICK)  # an edit within the same tick would leave the stamp as it is
            _verdict(source, target, lambda: _INTACT)
            return target
    raise DataError(
        "\n".join([f"Could not download {source.name}:", *failures])
        + "\nGet the file another way, and pass its folder as root (--data.root FOLDER). "
        "Or set DATAMODULES_MIRROR to the address of a folder that holds it."
    )


def _addresses(source: Download) -> list[str]:
    mirrored = [f"{web.mirror()}/{quote(source.name)}"] if web.mirror() else []
    return mirrored + [web.at_hub_endpoint(url) for url in source.urls]


def _is_intact(source: Download, path: Path) -> bool:
    return _verdict(source, path, lambda: _mismatch(source, path) or _INTACT) == _INTACT


def _verdict(source: Download, path: Path, check: Callable[[], str]) -> str:
    """What `check` says of a file. It is asked again only once the file has been touched."""
    return remember(path.parent / ".checked", [source.size, source.checksum, stamp(path)], check)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def require_space(downloads: Sequence[tuple[Download, Path]], cache: Path) -> None:
    """Check that what is still to come of some files, each with its folder, fits on the disk of `cache`."""
    needed = sum(
        (source.size or 0) - _size(folder / source.name) - _size(folder / f"{source.name}.part")
        for source, folder in downloads
    )
    free = shutil.disk_usage(next(path for path in (cache, *cache.parents) if path.exists())).free
    if needed > free:
        raise DataError(
            f"The download needs {needed:,} bytes, and {cache} has {free:,} free. "
            "Free some space, or set cache_dir or DATAMODULES_CACHE to another disk."
        )


def _complete(source: Download, url: str, part: Path) -> None:
    """Complete `part` from one address, and check it."""
    was_begun_elsewhere = _size(part) > 0
    web.with_retries(url, partial(_fetch, source, url, part), progress=partial(_size, part))
    mismatch = _mismatch(source, part)
    if not mismatch:
        return
    part.unlink()
    if not was_begun_elsewhere:
        raise web.Failure(mismatch)
    _complete(source, url, part)  # the bad bytes may not be from this address, so it gets a clean start


def _fetch(source: Download, url: str, part: Path) -> None:
    """Append the rest of the file to `part`."""
    have = _size(part)
    if have and have == source.size:
        return
    with web.get(url, {"Range": f"bytes={have}-"} if have else None) as response:
        if response.status_code == 416:
            return
        if "html" in response.headers.get("Content-Type", ""):
            raise web.Failure("it sent a web page, not the file")
        have = have if response.status_code == 206 else 0
        total = None if response.raw.length_remaining is None else have + response.raw.length_remaining
        if source.size and total and total != source.size:
            raise web.Failure(f"it offers {total:,} bytes, not {source.size:,}")
        with part.open("ab" if have else "wb") as file, progress(source.name, total, have) as bar:
            while chunk := response.raw.read1(1 << 20):
                file.write(chunk)
                bar.update(len(chunk))
                if source.size and file.tell() > source.size:
                    break
    if source.size and _size(part) < source.size:  # with no Content-Length, a cut looks like the end
        raise web.PassingFailure(f"it sent {_size(part):,} bytes, not {source.size:,}")


def _mismatch(source: Download, path: Path) -> str | None:
    if source.size and _size(path) != source.size:
        return f"it sent {_size(path):,} bytes, not {source.size:,}"
    if source.checksum:
        algorithm, expected = source.checksum.split(":")
        with path.open("rb") as file:
            if (actual := hashlib.file_digest(file, algorithm).hexdigest()) != expected:
                return f"wrong checksum: its {algorithm} is {actual}, not {expected}"
    return None
