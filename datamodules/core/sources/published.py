"""Files that exist only once they are downloaded, generated or unpacked.

They are known by where they come from, so a finished store needs none of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.sources import archives, roots, splits, web
from datamodules.core.sources.download import download
from datamodules.core.sources.files import RawFile, unpack_tar
from datamodules.core.sources.listing import Listed, list_files
from datamodules.core.sources.variants import Files, Variant
from datamodules.core.storage.store import digest_of


@dataclass(frozen=True)
class Pending:
    """Stands for all the files of one split."""

    origin: Any
    obtain: Callable[[Path], list[RawFile]]
    """Takes a scratch folder."""
    name = ""
    folder = ""

    def stamp(self) -> None:
        """Nothing can edit it."""

    def digest(self, cache: Path) -> str:
        return digest_of(self.origin)


def obtained(sources: Sequence[Any], scratch: Path) -> list[Any]:
    """The sources, with the real files in place of each `Pending`."""
    found: list[Any] = []
    for source in sources:
        found += source.obtain(scratch) if isinstance(source, Pending) else [source]
    return found


class Published:
    """A variant's own files. `folder` takes its downloads, and `origin` has all that chooses them."""

    def __init__(self, variant: Variant, folder: Path, origin: Any) -> None:
        self.variant = variant
        self.folder = folder
        self.origin = origin
        self._found: Files = {}

    def sources(self) -> dict[str, list[Any]]:
        roles = [*self.variant.splits, *(self.variant.side_files if self.variant.downloads else ())]
        for file in self.variant.downloads:
            if file.gated and file.split and ((self.folder / file.name).exists() or web.hub_token()):
                roles.append(file.split)
        sources = {}
        for role in roles:
            downloads = [file for file in self.variant.downloads if file.split in (None, role)]
            origin = [self.origin, role, [file.checksum or file.name for file in downloads]]
            sources[role] = [Pending(origin, partial(self._obtain, role))]
        return sources

    def _obtain(self, role: str, scratch: Path) -> list[RawFile]:
        own_downloads = [file for file in self.variant.downloads if file.split == role]
        if own_downloads:
            listing = _list([download(file, self.folder) for file in own_downloads], self.variant, scratch)
            return [listed.file for listed in splits.data_files(listing, self.variant)]
        if role in self.variant.side_files:
            return []
        files = self._found.get(role, [])
        if not files or not all(Path(str(file.path)).exists() for file in files):  # scratch is not kept
            paths = self._generate(scratch / "generated") if self.variant.generate else self._download()
            listing = _list(paths, self.variant, scratch)
            self._found = roots.find_in_root(paths[0].parent, listing, self.variant)
        return self._found.get(role, [])

    def _generate(self, folder: Path) -> list[Path]:
        assert self.variant.generate
        folder.mkdir(exist_ok=True)
        self.variant.generate(folder)
        return sorted(folder.iterdir())

    def _download(self) -> list[Path]:
        downloads = [file for file in self.variant.downloads if file.split is None]
        is_fetched = self.variant.is_fetched and self.variant.is_fetched(self.folder)
        if self.variant.fetch and (is_fetched or not downloads):
            return self.variant.fetch(self.folder)
        try:
            return [download(file, self.folder) for file in downloads]
        except DataError as error:
            if not self.variant.fetch:
                raise
            say(f"{error}\nTrying another copy.")
            try:
                return self.variant.fetch(self.folder)
            except DataError as second:
                raise DataError(f"{error}\n{second}") from second


def in_tar(tar: RawFile, variant: Variant, cache: Path) -> dict[str, list[Any]]:
    """The splits in a user's copy of the variant's tar."""
    digest = tar.digest(cache)
    return {
        split: [Pending([digest, split], partial(_unpacked, tar, variant, split))] for split in variant.splits
    }


def _unpacked(tar: RawFile, variant: Variant, split: str, scratch: Path) -> list[RawFile]:
    return roots.find_in_root(str(tar), _list_tar(tar, scratch), variant).get(split, [])


def _list_tar(tar: RawFile, scratch: Path) -> list[Listed]:
    return list_files(unpack_tar(tar, scratch / digest_of(tar.stamp())))


def _list(paths: Sequence[Path], variant: Variant, scratch: Path) -> list[Listed]:
    """As if `paths` were all that a root folder held."""
    listing = []
    for path in paths:
        if archives.is_tar(path.name) and not variant.tar_members:
            listing += _list_tar(RawFile(path), scratch)
            continue
        for listed in list_files(path):
            listing.append(listed._replace(relative=f"{path.name}/{listed.relative}".rstrip("/")))
    return splits.open_archives(listing, variant, pattern=".*")
