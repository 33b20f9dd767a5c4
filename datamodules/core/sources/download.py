"""Checked downloads that try each mirror and continue where they stopped."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import requests
from urllib3.exceptions import HTTPError

from datamodules.core.console import progress, say
from datamodules.core.errors import DataError
from datamodules.core.storage.cache import exclusive

STALL_SECONDS = 30.0
_CUTS_PER_ADDRESS = 20
_HEADERS = {"User-Agent": "datamodules", "Accept-Encoding": "identity"}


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


class _WrongAnswer(Exception):
    """A server answered, but not with the file."""


def download(source: Download, folder: Path) -> Path:
    """The path of the checked file in `folder`. It is fetched unless it is already there."""
    target = folder / source.name
    with exclusive(target):
        if target.exists() and not _mismatch(source, target):
            return target
        target.unlink(missing_ok=True)
        part = Path(f"{target}.part")
        require_space([(source, folder)], folder)
        say(f"Downloading {source.name}." + (f" Its terms of use: {source.terms}" if source.terms else ""))
        failures = []
        for url in _addresses(source):
            if not (failure := _try_address(source, url, part)):
                return part.replace(target)
            failures.append(re.sub(r"(?<=://)[^/\s]*@", "", f"  {url}: {failure}"))  # hide a password
    raise DataError(
        "\n".join([f"Could not download {source.name}:", *failures])
        + "\nGet the file another way, and pass its folder as root (--data.root FOLDER). "
        "Or set DATAMODULES_MIRROR to the address of a folder that holds it."
    )


def _addresses(source: Download) -> list[str]:
    mirror = os.environ.get("DATAMODULES_MIRROR")
    return ([f"{mirror.rstrip('/')}/{quote(source.name)}"] if mirror else []) + list(source.urls)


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


def _try_address(source: Download, url: str, part: Path) -> str | None:
    """Complete `part` from one address. Returns why that failed, if it did."""
    failure, foreign = None, _size(part) > 0
    for _ in range(_CUTS_PER_ADDRESS):
        before = _size(part)
        try:
            if before == 0 or before != source.size:
                _fetch(source, url, part)
        except _WrongAnswer as answer:
            return str(answer)
        except (requests.RequestException, HTTPError) as error:
            failure = "no answer in time" if "timed out" in str(error) else "the connection failed or was cut"
            if _size(part) > before:
                continue
            return failure
        if not (failure := _mismatch(source, part)):
            return None
        part.unlink()
        if not foreign:
            return failure
        foreign = False  # the bad bytes may have come from elsewhere, so this address gets a clean start
    return failure


def _fetch(source: Download, url: str, part: Path) -> None:
    """Append the rest of the file to `part`."""
    have = _size(part)
    headers = _HEADERS | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=STALL_SECONDS) as response:
        if response.status_code == 416 and have:
            return
        if response.status_code not in (200, 206):
            raise _WrongAnswer(f"HTTP {response.status_code}")
        if "html" in response.headers.get("Content-Type", ""):
            raise _WrongAnswer("it sent a web page, not the file")
        have = have if response.status_code == 206 else 0
        total = None if response.raw.length_remaining is None else have + response.raw.length_remaining
        if source.size and total and total != source.size:
            raise _WrongAnswer(f"it offers {total:,} bytes, not {source.size:,}")
        with part.open("ab" if have else "wb") as file, progress(source.name, total, have) as bar:
            while chunk := response.raw.read1(1 << 20):
                file.write(chunk)
                bar.update(len(chunk))
                if source.size and file.tell() > source.size:
                    break


def _mismatch(source: Download, path: Path) -> str | None:
    if source.size and _size(path) != source.size:
        return f"it sent {_size(path):,} bytes, not {source.size:,}"
    if source.checksum:
        algorithm, expected = source.checksum.split(":")
        with path.open("rb") as file:
            if (actual := hashlib.file_digest(file, algorithm).hexdigest()) != expected:
                return f"wrong checksum: its {algorithm} is {actual}, not {expected}"
    return None
