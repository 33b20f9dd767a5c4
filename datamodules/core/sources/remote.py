"""Files behind fsspec URLs, such as `s3://` and `hf://`. They are streamed, and known by their version."""

import io
import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import fsspec
import xxhash

from datamodules.core.errors import DataError, without_credentials

_VERSION_KEYS = ("VersionId", "ETag", "etag", "generation", "md5Hash", "blob_id", "sha", "Content-MD5")
_TIME_KEYS = ("LastModified", "Last-Modified", "last_modified", "updated", "mtime", "created")
_WEB = ("http://", "https://")
_PIECE_BYTES = 4 << 20
_PIECES_KEPT = 16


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
        return io.BufferedReader(_RemoteStream(self), 1 << 16)


class _RemoteStream(io.RawIOBase):
    """Fetches the pieces that are read. From a web server that sends no pieces, it keeps a temporary copy."""

    def __init__(self, url: Url) -> None:
        self.url = url
        self.position = 0
        self.file: Any = None
        self.copy: IO[bytes] | None = None
        self.filesystem, _ = _filesystem(url.address)
        with self._reading():
            if url.size is None and url.address.startswith(_WEB):
                self._start_copy()
            else:
                pieces = {"cache_type": "blockcache", "cache_options": {"maxblocks": _PIECES_KEPT}}
                self.file = self.filesystem.open(url.inner_path, "rb", block_size=_PIECE_BYTES, **pieces)

    def _reading(self) -> AbstractContextManager[None]:
        return _reaching(self.url.address, self.url.public)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            offset += self.position
        elif whence == io.SEEK_END:
            with self._reading():
                offset += self.url.size or self._holding(math.inf).seek(0, io.SEEK_END)
        if offset < 0:
            raise OSError("it is too short")
        self.position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        with self._reading():
            try:
                data = self._read(len(buffer))
            except ValueError:  # how fsspec says that a server has ignored the range
                if self.copy or not self.url.address.startswith(_WEB):
                    raise
                self.file.close()
                self._start_copy()
                data = self._read(len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def _read(self, count: int) -> bytes:
        if self.url.size is not None and self.position >= self.url.size:
            return b""
        file = self._holding(self.position + count)
        file.seek(self.position)
        return file.read(count)

    def _start_copy(self) -> None:
        self.file = self.filesystem.open(self.url.inner_path, "rb", block_size=0)
        self.copy = tempfile.TemporaryFile()  # noqa: SIM115

    def _holding(self, stop: float) -> IO[bytes]:
        """A file that can seek, and that has the bytes before `stop`."""
        if self.copy is None:
            return self.file
        while self.copy.seek(0, io.SEEK_END) < stop and (data := self.file.read(_PIECE_BYTES)):
            self.copy.write(data)
        return self.copy

    def close(self) -> None:
        for file in (self.file, self.copy):
            if file is not None:
                file.close()
        super().close()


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
    with _reaching(address, without_credentials(address)):
        filesystem.invalidate_cache()
        matches = filesystem.glob(path, detail=True) if pattern else _itself(filesystem, path)
        files: dict[str, Any] = {}
        for name, details in matches.items():
            is_folder = details["type"] == "directory"
            files |= filesystem.find(name, detail=True) if is_folder else {name: details}
    return [
        (_url(address, filesystem, name, details), name.removeprefix(folder).lstrip("/"))
        for name, details in files.items()
        if not name.endswith("/")  # S3 consoles mark a folder with an empty object
    ]


def _itself(filesystem: Any, path: str) -> dict[str, Any]:
    """The details of a file or a folder, by its path. Empty if there is none."""
    try:
        details = filesystem.info(path)
    except FileNotFoundError as error:
        if path.startswith(_WEB) and error.__cause__:  # fsspec calls any failure on the web "not found"
            raise error.__cause__ from None
        return {}
    shown = without_credentials(path)
    if details.get("mimetype") == "text/html" and not shown.endswith((".html", ".htm")):
        raise DataError(f"{shown} is a web page, and not a file of data. Give the address of each raw file.")
    return {path: details}


def files_beside(url: Url) -> list[Url]:
    filesystem, _ = _filesystem(url.address)
    with _reaching(url.address, url.public):
        listing = filesystem.ls(url.inner_path.rpartition("/")[0], detail=True)
    return [_url(url.address, filesystem, item["name"], item) for item in listing if item["type"] == "file"]


def _url(address: str, filesystem: Any, inner_path: str, details: dict[str, Any]) -> Url:
    public = without_credentials(filesystem.unstrip_protocol(inner_path))
    return Url(address, inner_path, public, details.get("size"), _version(inner_path, details))


def _version(inner_path: str, details: dict[str, Any]) -> str | None:
    for key in _VERSION_KEYS:
        if details.get(key):
            return str(details[key])
    for key in _TIME_KEYS:
        if details.get(key):  # two files may share a time, and differ only in the URL's query
            return f"{details[key]} {xxhash.xxh3_64_hexdigest(inner_path.partition('?')[2].encode())}"
    return None


def _filesystem(address: str) -> tuple[Any, str]:
    shown = without_credentials(address)
    options = {"headers": {"Accept-Encoding": "identity"}} if address.startswith(_WEB) else {}
    with _reaching(address, shown):
        try:
            return fsspec.core.url_to_fs(address, **options)
        except ImportError as error:
            raise DataError(f"{shown} needs a package that is not installed. {error}.") from None


@contextmanager
def _reaching(address: str, shown: str) -> Iterator[None]:
    """Each driver has errors of its own. They may quote any part of the address, such as its password."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        status = getattr(error, "status", None)
        if status:
            cause = f"HTTP {status}"
        elif without_credentials(address) != address:
            cause = type(error).__name__
        else:
            cause = without_credentials(str(error)) or type(error).__name__
        raise DataError(f"Could not reach {shown}: {cause}") from None
