"""A variant is one edition of a corpus, as data: where its files come from, and what they are called."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from datamodules.core.sources.download import Download
from datamodules.core.sources.files import RawFile

Files = dict[str, list[RawFile]]
"""By split."""


class FileNames(NamedTuple):
    """One way to name a variant's files. A word in each path says its split, and a path with none trains."""

    pattern: str
    """For the end of a path, in lower case and without a codec's ending. `^` is the root folder."""
    one_per_split: bool = False
    """Whether two files of a split would be two copies of it, unless they are numbered shards."""


@dataclass(frozen=True, kw_only=True)
class Variant:
    """With no arguments, it is the user's own files."""

    licence: str = "that of your files"
    citation: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values for the options that the user leaves at their defaults."""

    downloads: Sequence[Download] = ()
    fetch: Callable[[Path], list[Path]] | None = None
    """Gets the files into a folder by other means, if there are no `downloads` or they fail."""
    is_fetched: Callable[[Path], bool] | None = None
    """Whether `fetch` has got the files before. The `downloads` are then not tried."""
    download_folder: str | None = None
    """Under the cache's `downloads`. Unset: the variant's name."""
    generate: Callable[[Path], object] | None = None
    """Writes fake files into a folder."""
    splits: Sequence[str] = ("train", "val", "test")
    """Those that the downloaded or generated files have."""

    data_names: str = ".*"
    """A pattern for the names of the files that can be data, in any folder."""
    names: Sequence[FileNames] = ()
    """What to look for in `root`. For each split, the first that matches counts. Unset: all data files."""
    required: Mapping[str, str] = field(default_factory=dict)
    """The splits that `root` must have, each with the words for what is missing if it has not."""
    archives: str = r".*\.zip"
    """A pattern for the names of the zips and tars to look into."""
    tar_members: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By a pattern for a tar's name, the members to read in place. Any other tar is unpacked first."""
    companions: Sequence[tuple[str, str]] = ()
    """Pairs of a pattern for how a file's name starts, and the start of the file that goes with it."""
    side_files: Mapping[str, str] = field(default_factory=dict)
    """Patterns for files that belong to no split, such as a vocabulary, by their role."""
    keeps_held_out: bool = False
    """Whether its own held-out splits still serve when the user names other training files."""
    arrange: Callable[[Path | str, Files], Files] | None = None
    """Corrects what was found in a root folder, where names alone do not tell the splits."""

    @property
    def brings_files(self) -> bool:
        return bool(self.downloads or self.fetch or self.generate)
