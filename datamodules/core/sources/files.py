"""A raw file: on the disk or behind a URL, perhaps compressed, perhaps inside a zip or a tar."""

import codecs
import lzma
import re
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import xxhash

from datamodules.core.console import progress
from datamodules.core.errors import DataError, without_credentials
from datamodules.core.sources import archives
from datamodules.core.sources.remote import Url
from datamodules.core.storage import cache as caching
from datamodules.core.storage.store import digest_of, whole_folder

INSIDE = "!/"
"""Follows the name of a zip that is inside a zip."""
_CLOCK_TICK = 0.02
_LFS_POINTER = b"version https://git-lfs"
_LARGEST_POINTER = 1024
_UNREADABLE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    RuntimeError,
)


class MissingMember(DataError):
    """An archive lacks the file that was asked for."""


@dataclass(frozen=True)
class RawFile:
    path: Path | Url
    member: str | None = None
    """Its name inside the archive at `path`."""
    verify: bool = field(default=True, compare=False)
    """Whether to read a tar on to its checksum. That covers all its members, so one of them is enough."""
    encoding: str = field(default="utf-8", compare=False)

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2] if self.member else self.path.name

    @property
    def plain_name(self) -> str:
        """In lower case, and without a codec's ending."""
        return archives.plain_name(self.name)

    @property
    def folder(self) -> str:
        return str(self).removesuffix(self.name)[:-1]

    @property
    def packed_size(self) -> int:
        """The bytes at `path`."""
        if isinstance(self.path, Url):
            return self.path.size or 0
        return caching.stamp(self.path)[0]

    @property
    def size(self) -> int | None:
        """The bytes of its text, if they lie at `path` as they are, so that any part can be read."""
        if self.member or archives.codec_of(self.name) or not self._is_utf8:
            return None
        return self.packed_size

    @property
    def _is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def stamp(self) -> Any:
        """A JSON value that changes with any edit, and costs no reading."""
        if isinstance(self.path, Url):
            return [self.path.public, self.path.size, self.path.version]
        return [str(self.path.resolve()), caching.stamp(self.path)]

    def digest(self, cache: Path) -> str:
        """Of the bytes at `path`, remembered while the stamp stays. A URL's version stands for them."""
        if not isinstance(self.path, Url):
            return caching.remember(cache, self.stamp(), self._read_digest)
        return digest_of(self.stamp()) if self.path.version else self._read_digest()

    def _read_digest(self) -> str:
        if isinstance(self.path, Path) and abs(time.time() - self.path.stat().st_ctime) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK)  # an edit within the same tick would leave the stamp as it is
        content = xxhash.xxh3_128()
        with (
            reading(self.path),
            self.path.open("rb") as stream,
            progress(f"checking {self.path.name}", self.packed_size) as bar,
        ):
            while data := stream.read(1 << 18):
                content.update(data)
                bar.update(len(data))
        return content.hexdigest()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Its bytes, unpacked."""
        with reading(self), ExitStack() as stack:
            outermost = stack.enter_context(self.path.open("rb"))
            self._require_content(outermost)
            stream: IO[bytes] = outermost
            if self.member and archives.is_tar(self.path.name):
                stream = stack.enter_context(self._in_tar(outermost))
            elif self.member:
                for name in self.member.split(INSIDE):
                    stream = stack.enter_context(
                        archives.zip_member(stream, name, self.path, self.packed_size)
                    )
            if codec := archives.codec_of(self.name):
                stream = archives.decompressed(stream, codec, self.path, outermost)
            yield stream

    def _require_content(self, stream: IO[bytes]) -> None:
        if isinstance(self.path, Path) and self.packed_size < _LARGEST_POINTER:
            if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise DataError(
                    f"{self.path} is only a pointer of Git LFS. Get the file with `git lfs pull`."
                )
            stream.seek(0)

    @contextmanager
    def open_text(self) -> Iterator[IO[bytes]]:
        """Its text, as UTF-8."""
        with self.open() as stream:
            if self._is_utf8:
                yield stream
                return
            recoded = pa.transcoding_input_stream(pa.PythonFile(stream, mode="r"), self.encoding, "utf-8")
            try:
                yield archives.buffered(recoded)
            except UnicodeError as error:
                raise DataError(f"{self} is not {self.encoding} text ({error}). Set encoding.") from None

    @contextmanager
    def _in_tar(self, stream: IO[bytes]) -> Iterator[Any]:
        """Listing a packed tar means unpacking all of it, so a member is sought by the end of its path."""
        tar = archives.Tar(stream, self.path, self.packed_size)
        matches = (item for item in tar.files() if f"/{item.name}".endswith(f"/{self.member}"))
        item = next(matches, None)
        if item is None:
            raise MissingMember(f"{self.path} has no {self.member}.")
        yield tar.archive.extractfile(item)
        was_read_whole = tar.stream.tell() >= item.offset_data + item.size
        if self.verify and was_read_whole:
            tar.verify()


@contextmanager
def reading(file: object, *also: type[Exception]) -> Iterator[None]:
    """Name `file` in errors from reading it."""
    unreadable = _UNREADABLE + also
    try:
        yield
    except DataError:
        raise
    except unreadable as error:
        cause = getattr(error, "strerror", None) or f"it is cut short or damaged ({error})"
        raise DataError(without_credentials(f"Could not read {file}: {cause}.")) from None


def unpack_tar(file: RawFile, folder: Path) -> Path:
    """Unpack the plain files of a tar into `folder`, unless that is done. None can land outside it."""
    if folder.exists():
        return folder
    with whole_folder(folder) as partial, reading(file), file.path.open("rb") as stream:
        tar = archives.Tar(stream, file, file.packed_size)
        with progress(file.name, file.packed_size) as bar:
            for item in tar.files():
                tar.archive.extract(item, partial, filter="data")
                bar.update(stream.tell() - bar.n)
        tar.verify()
    return folder


def natural_order(name: object) -> list[Any]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"(\d+)", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
