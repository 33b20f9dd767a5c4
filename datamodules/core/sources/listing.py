"""Lists the files that a path, a folder, a glob, a zip or a URL names."""

import glob
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from datamodules.core.sources import archives, names, remote
from datamodules.core.sources.files import INSIDE, RawFile, natural_order, reading

_ZIP_DEPTH = 2


class Listed(NamedTuple):
    """A file, and how it was reached."""

    file: RawFile
    relative: str
    """Its path below the folder that the user named. Only this tells its split. Empty for a named file."""
    size: int
    depth: int = 0
    """How many archives it lies in."""
    typed_split: str | None = None
    """A split that the user's glob spells out, as `ab_test_*.csv` does. Names then do not mean that split."""

    @property
    def is_named(self) -> bool:
        """Whether the user named this very file."""
        return not self.relative

    @property
    def is_hidden(self) -> bool:
        return any(map(names.is_hidden, self.relative.split("/")))

    @property
    def split(self) -> str | None:
        split = names.split_of(self.relative)
        return None if split == self.typed_split else split


def list_files(place: str | Path, skipped: Path | None = None) -> list[Listed]:
    """In natural order. Hidden folders, and the folder `skipped`, are listed but not entered."""
    if remote.is_url(place):
        found = list(_list_remote(str(place)))
    else:
        found = list(_list_local(Path(place), skipped))
    return sorted(found, key=lambda listed: natural_order(listed.file))


def _list_remote(address: str) -> Iterator[Listed]:
    _, pattern = remote.split_pattern(address)
    for url, relative in remote.list_url(address):
        yield Listed(RawFile(url), relative, url.size or 0, typed_split=names.split_of(pattern))


def _list_local(place: Path, skipped: Path | None) -> Iterator[Listed]:
    if place.exists():
        yield from _walk(place, "", skipped)
        return
    # Folders that exist are taken as they are, even with a `[` in their name.
    base = next(folder for folder in place.parents if folder.exists())
    pattern = str(place.relative_to(base))
    typed_split = names.split_of(Path(pattern).as_posix())
    for match in glob.glob(pattern, root_dir=base, recursive=True):  # noqa: PTH207
        for listed in _walk(base / match, Path(match).as_posix(), skipped):
            yield listed._replace(typed_split=typed_split)


def _walk(path: Path, relative: str, skipped: Path | None, above: tuple[Path, ...] = ()) -> Iterator[Listed]:
    if not path.is_dir():
        size = path.stat().st_size if path.is_file() else 0
        yield Listed(RawFile(path), relative, size)
        return
    real = path.resolve()
    if real in above:  # a link back to an outer folder
        return
    if relative and (names.is_hidden(path.name) or real == skipped):
        yield Listed(RawFile(path), f"{relative}/.*", 0)
        return
    with reading(path):
        entries = os.listdir(path)  # noqa: PTH208
    for name in entries:
        yield from _walk(path / name, f"{relative}/{name}".lstrip("/"), skipped, (*above, real))


def with_members(listing: Iterable[Listed], pattern: str) -> list[Listed]:
    """The listing, with the members of each zip whose name matches `pattern` in that zip's place."""
    found = []
    for listed in listing:
        name = listed.file.name
        wanted = listed.is_named or (re.fullmatch(pattern, name.lower()) and not listed.is_hidden)
        if archives.is_zip(name) and wanted and listed.depth < _ZIP_DEPTH:
            found += with_members(_members(listed), pattern)
        else:
            found.append(listed)
    return found


def _members(archive: Listed) -> list[Listed]:
    prefix = archive.file.member + INSIDE if archive.file.member else ""
    with archive.file.open() as stream, zipfile.ZipFile(stream) as opened:
        entries = [entry for entry in opened.infolist() if not entry.is_dir()]
    members = []
    for entry in sorted(entries, key=lambda entry: natural_order(entry.filename)):
        file = RawFile(archive.file.path, prefix + entry.filename)
        relative = f"{archive.relative}/{entry.filename}".lstrip("/")
        members.append(Listed(file, relative, entry.file_size, archive.depth + 1, archive.typed_split))
    return members


def files_beside(file: RawFile) -> list[RawFile]:
    """The files in the same folder, itself among them."""
    if file.member:
        outer = file.member.rpartition(INSIDE)[0]
        members = _members(Listed(RawFile(file.path, outer or None), "", 0))
        return [listed.file for listed in members if listed.file.folder == file.folder]
    if isinstance(file.path, remote.Url):
        return [RawFile(url) for url in remote.files_beside(file.path)]
    return [RawFile(path) for path in sorted(file.path.parent.iterdir()) if path.is_file()]


def identity(file: RawFile) -> object:
    """The same for a file and any link to it."""
    if isinstance(file.path, remote.Url):
        return file.path.public, file.member
    with reading(file):
        status = file.path.stat()
    if not status.st_ino:  # some file systems number no files
        return file.path.resolve(), file.member
    return status.st_dev, status.st_ino, file.member


def without_copies(listing: Iterable[Listed]) -> list[Listed]:
    """A file and its link, its compressed copy or its copy in a zip count once."""
    listing = list(listing)
    unpacked = [listed for listed in listing if not listed.depth and not archives.codec_of(listed.file.name)]
    unpacked_sizes = {(listed.file.plain_name, listed.split, listed.size) for listed in unpacked}
    kept: dict[object, Listed] = {}
    places = set()
    # Plain files come first, so that it is their copies that are left out.
    for listed in sorted(listing, key=lambda listed: bool(archives.codec_of(listed.file.name))):
        file = listed.file
        place = (file.folder, file.name.removesuffix(archives.codec_of(file.name)))
        is_unpacked_too = listed.depth and (file.plain_name, listed.split, listed.size) in unpacked_sizes
        if place not in places and not is_unpacked_too:
            kept.setdefault(identity(file), listed)
            places.add(place)
    chosen = {listed.file for listed in kept.values()}
    return list({listed.file: listed for listed in listing if listed.file in chosen}.values())
