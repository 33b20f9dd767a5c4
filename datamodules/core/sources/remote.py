"""Files behind fsspec URLs, such as `s3://` and `hf://`. They are streamed, and known by their version."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import fsspec

from datamodules.core.errors import DataError, without_credentials

_VERSION_KEYS = ("VersionId", "ETag", "etag", "generation", "md5Hash", "blob_id", "sha", "Content-MD5")
_TIME_KEYS = ("LastModified", "Last-Modified", "last_modified", "updated", "mtime", "created")
_WEB = ("http://", "https://")


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(re.match(r"[a-zA-Z][\w+.:-]*://", path))


@dataclass(frozen=True)
class Url:
    """One remote file. It stands where a `Path` would."""

    address: str = field(repr=False, compare=False)
    """What the user gave, with any credentials. It chooses the file system."""
    inner_path: str = field(repr=False)
    public: str
    size: int | None
    version: str | None
    """Changes with the content. None if the server does not tell."""

    def __str__(self) -> str:
        return self.public

    @property
    def name(self) -> str:
        return self.public.rpartition("/")[2]

    def open(self, mode: str = "rb") -> IO[bytes]:
        filesystem, _ = _filesystem(self.address)
        with _reaching(self.public):
            return filesystem.open(self.inner_path, mode)


def split_pattern(path: str) -> tuple[str, str]:
    """A path's folder, and the glob that follows it. A path with no glob is all folder."""
    first_wildcard = re.search(r"[*?\[]", path)
    if not first_wildcard or path.startswith(_WEB):
        return path, ""
    folder = path[: first_wildcard.start()].rpartition("/")[0]
    return folder, path.removeprefix(folder)


def list_url(address: str) -> list[tuple[Url, str]]:
    """The files that a URL names, each with its path below the URL's folder."""
    filesystem, path = _filesystem(address)
    folder, pattern = split_pattern(path)
    with _reaching(address):
        filesystem.invalidate_cache()
        if pattern:
            matches = filesystem.glob(path, detail=True)
        elif filesystem.exists(path):
            matches = {path: filesystem.info(path)}
        else:
            return []
        files = {}
        for name, details in matches.items():
            is_folder = details["type"] == "directory"
            files |= filesystem.find(name, detail=True) if is_folder else {name: details}
    return [
        (_url(address, filesystem, name, details), name.removeprefix(folder).lstrip("/"))
        for name, details in files.items()
    ]


def files_beside(url: Url) -> list[Url]:
    filesystem, _ = _filesystem(url.address)
    with _reaching(url.public):
        listing = filesystem.ls(url.inner_path.rpartition("/")[0], detail=True)
    return [_url(url.address, filesystem, item["name"], item) for item in listing if item["type"] == "file"]


def _url(address: str, filesystem: Any, inner_path: str, details: dict[str, Any]) -> Url:
    public = without_credentials(filesystem.unstrip_protocol(inner_path))
    versions = (details[key] for key in (*_VERSION_KEYS, *_TIME_KEYS) if details.get(key))
    version = next(map(str, versions), None)
    return Url(address, inner_path, public, details.get("size"), version)


def _filesystem(address: str) -> tuple[Any, str]:
    shown = without_credentials(address)
    try:
        return fsspec.core.url_to_fs(address)
    except ImportError as error:
        raise DataError(f"{shown} needs a package that is not installed. {error}.") from None
    except Exception as error:
        raise DataError(f"Could not reach {shown}: {without_credentials(str(error))}") from None


@contextmanager
def _reaching(address: str) -> Iterator[None]:
    """Each driver has errors of its own, and those may quote a password."""
    try:
        yield
    except Exception as error:
        cause = without_credentials(str(error)) or type(error).__name__
        raise DataError(f"Could not reach {without_credentials(address)}: {cause}") from None
