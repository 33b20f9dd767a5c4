"""Opens compressed streams, zips and tars, and refuses those that unpack to far more than any corpus does."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from datamodules.core.errors import DataError

MAX_RATIO = 200
FREE_BYTES = 32 << 20
"""A file may unpack to MAX_RATIO times its packed size, and this much more. Text packs 3 to 20 times."""


def _open_zstd(stream: IO[bytes]) -> Any:
    return pa.CompressedInputStream(pa.PythonFile(stream, mode="r"), "zstd")


CODECS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}


def codec_of(name: str) -> str:
    """The ending that says how a file is compressed. Empty if it is not."""
    return next((ending for ending in CODECS if name.lower().endswith(ending)), "")


def plain_name(name: str) -> str:
    """In lower case, and without the codec's ending."""
    return name.lower().removesuffix(codec_of(name))


def is_tar(name: str) -> bool:
    return plain_name(name).endswith((".tar", ".tgz"))


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def require_ratio(file: object, unpacked: int, packed: int) -> None:
    if unpacked > FREE_BYTES + MAX_RATIO * packed:
        raise DataError(
            f"{file} unpacks to over {MAX_RATIO} times its size, which is the limit. "
            "If it really holds a corpus, unpack it yourself, or save it as plain text."
        )


class _CountedStream(io.RawIOBase):
    """Tells `check` how much has been read so far."""

    def __init__(self, stream: Any, check: Callable[[int], None]) -> None:
        self.stream = stream
        self.check = check
        self.position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def readinto(self, buffer: Any) -> int:
        count = self.stream.readinto(memoryview(buffer)[: 1 << 20])
        self.position += count
        self.check(self.position)
        return count


def buffered(stream: Any, check: Callable[[int], None] = lambda _: None) -> IO[bytes]:
    """A stream that can read lines and tell its position, from any that can read."""
    return io.BufferedReader(_CountedStream(stream, check), 1 << 16)


def decompressed(stream: IO[bytes], codec: str, file: object, outermost: IO[bytes]) -> IO[bytes]:
    """`outermost` is the stream of the file on the disk, from which `stream` comes."""

    def check(unpacked: int) -> None:
        require_ratio(file, unpacked, outermost.tell())

    return buffered(CODECS[codec](stream), check)


@contextmanager
def zip_member(stream: IO[bytes], name: str, file: object, packed_size: int) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive, archive.open(name) as member:
        entry = archive.getinfo(name)
        require_ratio(file, entry.file_size, min(entry.compress_size, packed_size))
        yield member


class Tar:
    """A plain or gzipped tar, read from its start."""

    def __init__(self, stream: IO[bytes], file: object, packed_size: int) -> None:
        self.file = file
        self.packed_size = packed_size
        self.is_gzipped = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        self.stream: Any = gzip.open(stream) if self.is_gzipped else stream  # noqa: SIM115
        self.archive = tarfile.TarFile(fileobj=self.stream)

    def files(self) -> Iterator[tarfile.TarInfo]:
        total = 0
        for item in self.archive:
            total += item.size
            require_ratio(self.file, total, self.packed_size)
            if item.isfile():
                yield item

    def verify(self) -> None:
        """Read on to the very end, because gzip checks its content only there."""
        while self.is_gzipped and self.stream.read(1 << 20):
            require_ratio(self.file, self.stream.tell(), self.packed_size)
