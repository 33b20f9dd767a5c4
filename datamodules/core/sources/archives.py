"""Opens gzip, zip and tar streams, and refuses those that unpack to far more than any corpus does."""

import gzip
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import IO, Any

from datamodules.core.errors import DataError

MAX_RATIO, FREE_BYTES = 200, 32 << 20
"""A file may unpack to this many times its packed size, and this much more. Text packs 3 to 20 times."""


def is_tar(path: Path) -> bool:
    return path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def _require_ratio(disk: IO[bytes], unpacked: int, packed: int) -> None:
    if unpacked > FREE_BYTES + MAX_RATIO * packed:
        raise DataError(
            f"{disk.name} unpacks to over {MAX_RATIO} times its size, which is the limit. "
            "If it really holds a corpus, unpack it yourself."
        )


class Gunzip(gzip.GzipFile):
    """`disk` is the outermost file that `stream` comes from."""

    def __init__(self, stream: IO[bytes], disk: IO[bytes]) -> None:
        super().__init__(fileobj=stream, mode="rb")
        self.disk = disk

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        _require_ratio(self.disk, self.tell(), self.disk.tell())
        return data


@contextmanager
def zip_member(stream: IO[bytes], name: str, disk: IO[bytes]) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive, archive.open(name) as member:
        entry, whole = archive.getinfo(name), Path(disk.name).stat().st_size
        _require_ratio(disk, entry.file_size, min(entry.compress_size, whole))
        yield member


class Tar:
    """A plain or gzipped tar, read from its start."""

    def __init__(self, disk: BufferedReader) -> None:
        self.disk, self.path = disk, Path(disk.name)
        self.stream: Any = Gunzip(disk, disk) if disk.peek(2).startswith(b"\x1f\x8b") else disk
        self.archive = tarfile.TarFile(fileobj=self.stream)

    def files(self) -> Iterator[tarfile.TarInfo]:
        total, packed = 0, self.path.stat().st_size
        for item in self.archive:
            _require_ratio(self.disk, total := total + item.size, packed)
            if item.isfile():
                yield item

    def verify(self) -> None:
        """Read on to the very end, because gzip checks its content only there."""
        while self.stream is not self.disk and self.stream.read(1 << 20):
            pass
