"""The one finder: from a DataModule's options to the sources of each split."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.core.errors import DataError, without_credentials
from datamodules.core.sources import archives, memory, published, roots, splits
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.listing import Listed, identity, list_files
from datamodules.core.sources.remote import is_url
from datamodules.core.sources.variants import Variant

if TYPE_CHECKING:
    Data = Any
else:
    Data = str | Path | Sequence[str | Path]
    """Paths, folders, globs or URLs. Python code may also pass records, which the CLI need not know."""

Sources = dict[str, list[Any]]
"""By split or by a side file's role: `RawFile`s, records in memory, or one `Pending`."""


def absolute(data: Any) -> Any:
    """The same option, so that a checkpoint finds its files from any folder."""
    if isinstance(data, str) and not is_url(data) and data != memory.PLACEHOLDER:
        return str(Path(data).expanduser().absolute())
    if isinstance(data, Path):
        return data.expanduser().absolute()
    if type(data) is dict:  # and not a DatasetDict
        return {name: absolute(paths) for name, paths in data.items()}
    if isinstance(data, list | tuple) and not memory.is_in_memory(data):
        return [absolute(path) for path in data]
    return data


class Finder:
    """Looks for a split's files only when they are asked for, so predicting needs no training file.

    `named` has what the user gave, by split or by a side file's role. `choices` has the values of the other
    options that decide which files are downloaded or generated.
    """

    def __init__(
        self,
        variants: Mapping[str, Variant],
        variant_name: str,
        root: str | Path | None,
        named: Mapping[str, Any],
        encoding: str,
        cache: Path,
        choices: Mapping[str, Any],
    ) -> None:
        self.variants = variants
        self.variant_name = variant_name
        self.variant = variants[variant_name]
        self.root = root
        self.named = {role: data for role, data in named.items() if _is_given(data)}
        self.encoding = encoding
        self.cache = cache
        self.choices = choices
        self.has_given_state = False
        """Whether a fitted state was given."""
        self.uses_published = True
        """False for a state from the user's own files, so that the variant's are not fetched unasked."""
        self.held_out_among_training = 0
        self._listed: dict[RawFile, Listed] = {}
        self._sources: Sources = {}

    def sources(self, role: str) -> list[Any]:
        """Of a split or a side file. Empty if there are none."""
        if role == "train" or role not in self.named:
            return self.all_sources.get(role, [])
        if role not in self._sources:
            self._sources[role] = self._named_sources(role)
        return self._sources[role]

    def sources_at_hand(self, role: str) -> list[Any]:
        """With a given state, files that the options name may be gone, and need not be missed."""
        try:
            return self.sources(role)
        except DataError:
            if self.has_given_state and role != "train":
                return []
            raise

    def look_again(self, role: str) -> None:
        """List a role's files anew. If they are gone, what was found before stays."""
        with suppress(DataError):
            if role != "train" and role in self.named:
                self._sources[role] = self._named_sources(role)
            elif role == "train":
                self.all_sources = self._find_all()

    def rename(self, role: str, data: Any) -> None:
        """Follow an option that has changed, and that does not bear on training."""
        self._sources.pop(role, None)
        self.named.pop(role, None)
        if _is_given(data):
            self.named[role] = data

    @cached_property
    def all_sources(self) -> Sources:
        """Of training, and of whatever is found with it. No held-out file is among the training files."""
        return self._find_all()

    def _find_all(self) -> Sources:
        self.held_out_among_training = 0
        if "train" in self.named:
            found = self._named_training()
            if self.variant.keeps_held_out and "val" not in found and "val" not in self.named:
                found = self._usual_held_out() | found
        elif self.root:
            found = self._in_root()
        elif not self.uses_published:
            raise DataError(
                "The fitted state is from files of your own. Name files with train, val or predict."
            )
        elif self.variant.brings_files:
            found = self._published()
        else:
            raise DataError(
                f"The {self.variant_name} variant reads your own files. "
                "Pass root or train (--data.train FILE)."
            )
        held_out = [file for role, files in found.items() if role != "train" for file in files]
        for role in self.named:
            if role not in ("train", "predict"):  # predicting on the training file is fine
                held_out += self.sources_at_hand(role)
                found.pop(role, None)
        found["train"] = self._without(found.get("train", []), held_out)
        return found

    def remarks(self) -> dict[str, list[str]]:
        """For the report: the files of which a user might not expect what became of them."""
        found = vars(self).get("all_sources", {})
        listings = {
            role: [self._listed[file] for file in files if isinstance(file, RawFile) and file in self._listed]
            for role, files in found.items()
        }
        return {"files not read": self._unread(), **splits.surprises(listings)}

    def _unread(self) -> list[str]:
        """The files that were listed so far, and that no split reads."""
        known = [*self._sources.values(), *vars(self).get("all_sources", {}).values()]
        read = {file for files in known for file in files if isinstance(file, RawFile)}
        archives_read = {file.path for file in read if file.member}
        unread = [
            listed.relative or listed.file.name
            for file, listed in self._listed.items()
            if file not in read and (file.member or file.path not in archives_read)
        ]
        return list(dict.fromkeys(unread))

    def _without(self, training: list[Any], held_out: list[Any]) -> list[Any]:
        taken = {key for source in held_out for key in _identities(source)}
        kept = [source for source in training if taken.isdisjoint(_identities(source))]
        self.held_out_among_training += len(training) - len(kept)
        if not kept and training and isinstance(training[0], memory.InMemory):
            raise DataError("The same data is given for training and for evaluation. Leave val and test out.")
        if not kept:
            raise DataError(
                f"{(training or held_out)[0]} is held out, which leaves no file to train on. "
                "To train on a file whose name says val or test, name that very file with train."
            )
        return kept

    # What the user named

    def _named_training(self) -> Sources:
        if memory.is_in_memory(self.named["train"]):
            return {"train": [memory.InMemory(self.named["train"], "the train data")]}
        listing = self._list_named("train")
        found = splits.by_split(listing)
        self.held_out_among_training += len(listing) - len(found.get("train", []))
        for files in found.values():
            if not all(self._listed[file].is_named for file in files):
                splits.require_one_format(files)
        return {role: self._ready(files) for role, files in roots.completed(found, [], self.variant).items()}

    def _named_sources(self, role: str) -> list[Any]:
        if memory.is_in_memory(self.named[role]):
            return [memory.InMemory(self.named[role], f"the {role} data")]
        files = splits.of_split(self._list_named(role), role)
        if not files:
            raise DataError(
                f"{role} names only files of other splits. To use one of them, name that very file."
            )
        return self._ready(splits.with_companions(files, self.variant))

    def _list_named(self, role: str) -> list[Listed]:
        data = self.named[role]
        places = data if isinstance(data, list | tuple) else [data]
        listing = []
        for place in places:
            if not isinstance(place, str | Path):
                raise DataError(
                    f"{role} {'is' if place is data else 'lists'} a {type(place).__name__}. Give paths, or "
                    "just one DataFrame, Arrow table, datasets.Dataset or list of dicts."
                )
            if place == memory.PLACEHOLDER:
                raise DataError(
                    f"{role} was data in memory, which a checkpoint does not hold. Pass it again."
                )
            path = self._located(place)
            listed = self._list(path, pattern=r".*\.zip")
            if not splits.data_files(listed, self.variant):
                others = f" It has only {listed[0].file.name} and the like." if listed else ""
                raise DataError(f"No file matches {without_credentials(str(path))}.{others}{self._gone_hint}")
            listing += listed
        return splits.data_files(listing, self.variant)

    @property
    def _gone_hint(self) -> str:
        hint = " If the checkpoint named it, name other files in its place, with val, test or predict."
        return hint if self.has_given_state else ""

    def _located(self, place: str | Path) -> str | Path:
        """A relative path is below `root`, or else below the current folder."""
        if is_url(place):
            return place
        path = Path(place).expanduser()
        if path.is_absolute() or not self.root:
            return path.absolute()
        if is_url(self.root):
            return path.absolute() if path.exists() else f"{str(self.root).rstrip('/')}/{path.as_posix()}"
        below_root = Path(self.root) / path
        if not below_root.exists() and (path.exists() or not Path(self.root).exists()):
            return path.absolute()
        return below_root

    def _list(self, place: str | Path, pattern: str) -> list[Listed]:
        listing = list_files(place, skipped=self.cache.resolve())
        listing = splits.open_archives(listing, self.variant, pattern)
        self._listed |= {listed.file: listed for listed in listing}
        return listing

    # What the user did not name

    def _in_root(self) -> Sources:
        assert self.root
        shown = without_credentials(str(self.root))
        if not is_url(self.root) and not Path(self.root).exists():
            raise DataError(f"The root folder {shown} does not exist.{self._gone_hint}")
        listing = self._list(self.root, self.variant.archives)
        try:
            found = roots.find_in_root(shown, listing, self.variant, named=self.named)
        except roots.MissingSplit as missing:
            tar = next((listed.file for listed in listing if self._is_own_tar(listed)), None)
            if tar is None:
                raise DataError(f"{missing}{self._hint(listing)}") from None
            del self._listed[tar]
            return published.in_tar(tar, self.variant, self.cache) | roots.side_files(
                listing, tar, self.variant
            )
        return {role: self._ready(files) for role, files in found.items()}

    def _is_own_tar(self, listed: Listed) -> bool:
        name = listed.file.name.lower()
        return archives.is_tar(name) and bool(re.fullmatch(self.variant.archives, name))

    def _hint(self, listing: list[Listed]) -> str:
        for name, other in self.variants.items():
            is_published = other.brings_files and not other.generate
            if is_published and name != self.variant_name and roots.has_training_files(listing, other):
                return f" It seems to hold the {name} variant (--data.variant {name})."
        return ""

    def _published(self) -> Sources:
        folder = self.cache / "downloads" / (self.variant.download_folder or self.variant_name)
        return published.Published(self.variant, folder, origin=[self.variant_name, self.choices]).sources()

    def _usual_held_out(self) -> Sources:
        """What new training files are validated on, where nothing can be held out of them."""
        if self.root and (is_url(self.root) or Path(self.root).exists()):
            found = self._in_root()
        else:
            was_published = self.has_given_state and self.uses_published and not self.root
            found = self._published() if was_published else {}
        return {role: sources for role, sources in found.items() if role != "train"}

    def _ready(self, files: Sequence[RawFile]) -> list[RawFile]:
        return [replace(file, encoding=self.encoding) for file in files]


def _is_given(data: Any) -> bool:
    return data is not None and not (isinstance(data, str | list | tuple) and len(data) == 0)


def _identities(source: Any) -> list[object]:
    """Whatever a source shares with its links and its compressed copies."""
    if isinstance(source, memory.InMemory):
        return [id(source.data)]
    if isinstance(source, RawFile):
        unpacked_name = source.name.removesuffix(archives.codec_of(source.name))
        return [identity(source), (source.folder, unpacked_name)]
    return []
