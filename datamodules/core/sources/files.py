"""Raw files, read in blocks of whole lines. Archives are read in place where that is quick."""

import codecs
import re
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from datamodules.core.console import progress
from datamodules.core.errors import DataError, bad_line
from datamodules.core.sources.archives import Gunzip, Tar, is_tar, zip_member
from datamodules.core.storage.store import whole_folder

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 64 << 20
_INSIDE = "!/"
_UNREADABLE = (OSError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError, RuntimeError)


@dataclass(frozen=True)
class RawFile:
    """A plain or gzip file, on the disk or inside a zip or a tar."""

    path: Path
    member: str | None = None
    """A zip inside a zip is followed by `!/`."""
    verify: bool = True
    """Whether to read a tar on to its checksum. That covers all its members, so one of them is enough."""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name if self.member else self.path.name

    @property
    def form(self) -> list[Any]:
        """What decides how the file is read, beside its content."""
        return [self.member, self.path.suffixes]

    @property
    def size(self) -> int | None:
        """In bytes, unless it is packed."""
        return None if self.member or self.name.lower().endswith(".gz") else self.path.stat().st_size

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with reading(self), ExitStack() as stack:
            stream: Any
            disk = stream = stack.enter_context(self.path.open("rb"))
            if self.member and is_tar(self.path):
                stream = stack.enter_context(self._in_tar(Tar(disk)))
            elif self.member:
                for name in self.member.split(_INSIDE):
                    stream = stack.enter_context(zip_member(stream, name, disk))
            if self.name.lower().endswith(".gz"):
                stream = stack.enter_context(Gunzip(stream, disk))
            yield stream

    @contextmanager
    def _in_tar(self, tar: Tar) -> Iterator[Any]:
        """Listing a packed tar means unpacking all of it, so a member is sought by the end of its path."""
        found = (item for item in tar.files() if f"/{item.name}".endswith(f"/{self.member}"))
        if (item := next(found, None)) is None:
            raise MissingMember(f"{self.path} has no {self.member}.")
        yield tar.archive.extractfile(item)
        if self.verify and tar.stream.tell() >= item.offset_data + item.size:
            tar.verify()


class MissingMember(DataError):
    """An archive lacks the file that was asked for."""


@contextmanager
def reading(file: object, *also: type[Exception]) -> Iterator[None]:
    """Name `file` in errors from reading it."""
    unreadable = _UNREADABLE + also
    try:
        yield
    except unreadable as error:
        cause = getattr(error, "strerror", None) or f"it is cut short or damaged ({error})"
        raise DataError(f"Could not read {file}: {cause}.") from error


def unpack_tar(path: Path, folder: Path) -> Path:
    """Unpack the plain files of a tar into `folder`, unless that is done. None can land outside it."""
    if not folder.exists():
        with whole_folder(folder) as partial, reading(path), path.open("rb") as disk:
            tar = Tar(disk)
            with progress(path.name, path.stat().st_size) as bar:
                for item in tar.files():
                    tar.archive.extract(item, partial, filter="data")
                    bar.update(disk.tell() - bar.n)
            tar.verify()
    return folder


def natural_order(name: object) -> list[Any]:
    """A sort key that puts `2` before `10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def files_in(place: Path) -> list[RawFile]:
    """The files in a zip, or in a folder and the folders directly inside it. Hidden ones are left out."""
    if not place.is_dir():
        return zip_members(RawFile(place))
    with reading(place):
        paths = [path for path in [*place.glob("*"), *place.glob("[!.]*/*")] if path.is_file()]
    return _visible(map(RawFile, paths))


def zip_members(file: RawFile) -> list[RawFile]:
    folder = file.member + _INSIDE if file.member else ""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        return _visible(RawFile(file.path, folder + name) for name in archive.namelist() if name[-1:] != "/")


def _visible(files: Iterable[RawFile]) -> list[RawFile]:
    return sorted((file for file in files if not file.name.startswith(".")), key=natural_order)


class Block(NamedTuple):
    """Whole lines of a file, each ending in a line feed."""

    file: RawFile
    first_line: int
    data: bytes

    def text(self) -> pa.Array:
        """The block as an array of one string, without a copy."""
        offsets = pa.array([0, len(self.data)], pa.int32()).buffers()[1]
        text = pa.StringArray.from_buffers(1, offsets, pa.py_buffer(self.data))
        try:
            text.validate(full=True)
        except pa.ArrowInvalid:
            self.decode()
        return text

    def decode(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            line = self.first_line + count_lines(self.data[: error.start])
            raise bad_line(self.file, line, "the text is not UTF-8. Save the file as UTF-8.") from None


def block_size(file: RawFile, parts: int) -> int:
    """A block size that cuts even a small file into `parts`, for as many cores."""
    return min(BLOCK_BYTES, (file.size or BLOCK_BYTES * parts) // parts + (1 << 17))


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def read_blocks(
    file: RawFile, size: int | None = None, start: int = 0, stop: int | None = None, line: int = 1
) -> Generator[Block, None, None]:
    """Blocks of about `size` bytes, with no byte-order mark and every line end as a line feed.

    They hold the lines that begin at a byte in [start, stop), numbered from `line`.
    """
    size = size or BLOCK_BYTES
    with file.open() as stream, progress(file.name, file.size, hidden=stop is not None) as bar:
        if start:
            stream.seek(start - 1)
            stream.readline(MAX_LINE_BYTES)
        place = stream.tell()
        while data := stream.read(size if stop is None else max(min(size, stop - place), 0)):
            rest = b"" if data.endswith(b"\n") else stream.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                cause = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MB."
                raise bad_line(file, line + count_lines(data), cause)
            data, first = data + rest, place == 0
            place += len(data)
            if first:
                data = data.removeprefix(codecs.BOM_UTF8)
            if b"\r" in data:
                data = data.replace(b"\r\n" if b"\n" in data else b"\r", b"\n")
            if not data.endswith(b"\n"):
                data += b"\n"
            yield Block(file, line, data)
            line += count_lines(data)
            bar.update(place - bar.n)


def numbered_lines(file: RawFile) -> Iterator[tuple[int, str]]:
    """Each line without its end, and its number. For formats that are read a line at a time."""
    for block in read_blocks(file):
        yield from enumerate(block.decode().split("\n")[:-1], block.first_line)
