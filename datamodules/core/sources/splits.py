"""Sorts a listing's files into splits."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from datamodules.core.errors import DataError
from datamodules.core.sources import archives, names
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.listing import Listed, files_beside, with_members, without_copies
from datamodules.core.sources.variants import Files, Variant


def open_archives(listing: Iterable[Listed], variant: Variant, pattern: str) -> list[Listed]:
    """The listing, with the members of zips and of known tars in their place."""
    found = []
    for listed in with_members(listing, pattern):
        members = _tar_members(listed, variant, pattern)
        for number, member in enumerate(members):
            file = RawFile(listed.file.path, member, verify=number == 0)
            found.append(Listed(file, f"{listed.relative}/{member}".lstrip("/"), listed.size, depth=1))
        if not members:
            found.append(listed)
    return found


def _tar_members(listed: Listed, variant: Variant, pattern: str) -> Sequence[str]:
    name = listed.file.name.lower()
    if archives.is_tar(name) and (listed.is_named or re.fullmatch(pattern, name)):
        for tar_name, members in variant.tar_members.items():
            if re.fullmatch(tar_name, name):
                return members
    return ()


def data_files(listing: Iterable[Listed], variant: Variant) -> list[Listed]:
    """Those that can be data, each once. A file that the user named always is."""
    kept = [listed for listed in listing if listed.is_named or _can_be_data(listed, variant)]
    scripts = [listed for listed in kept if listed.file.plain_name.endswith(names.SCRIPT_ENDINGS)]
    if 2 * sum(listed.size for listed in scripts) < sum(listed.size for listed in kept):
        beside_the_data = {listed.file for listed in scripts if not listed.is_named}
        kept = [listed for listed in kept if listed.file not in beside_the_data]
    # Of a file and its link, the one whose name holds it out is the one to keep.
    held_out_first = sorted(kept, key=lambda listed: listed.split in (None, "train"))
    distinct = {listed.file for listed in without_copies(held_out_first)}
    return list({listed.file: listed for listed in kept if listed.file in distinct}.values())


def _can_be_data(listed: Listed, variant: Variant) -> bool:
    name = listed.file.plain_name
    if listed.is_hidden or names.is_about_the_data(name) or archives.is_zip(name) or archives.is_tar(name):
        return False
    if not listed.size and re.match(r"part-|\d+_\d+$", name):
        return False  # Spark and Hive write a file for an empty partition too
    if variant.data_names == ".*":
        return not name.endswith(names.BINARY_ENDINGS)
    return bool(re.fullmatch(variant.data_names, name))


def by_split(listing: Sequence[Listed]) -> Files:
    """A file whose path names no split is for training."""
    files: Files = {}
    for listed in listing:
        if not listed.is_named:
            names.require_one_split(listed.file, listed.file.name)
        files.setdefault(listed.split or "train", []).append(listed.file)
    return files


def of_split(listing: Sequence[Listed], split: str) -> list[RawFile]:
    """What a held-out split's option means. A folder of several splits stands for the files of this one."""
    if any(listed.split == "train" for listed in listing) and split != "predict":
        own = [listed for listed in listing if listed.is_named or listed.split == split]
        listing = own or [listed for listed in listing if listed.split is None]
    elif any(listed.split == split for listed in listing):
        listing = [listed for listed in listing if listed.split in (None, split)]
    return [listed.file for listed in listing]


def surprises(listings: Mapping[str, Sequence[Listed]]) -> dict[str, list[str]]:
    """Where names have decided, or failed to decide, a split in a way that the user may not have meant."""
    training = listings.get("train", [])
    in_folders = [listed for listed in training if not listed.is_named]
    named = [listed.file.name for listed in training if listed.is_named]
    found = {}
    if any(listed.split == "train" for listed in in_folders):
        found["files that name no split, trained on"] = [own.relative for own in in_folders if not own.split]
    else:
        for split in ("val", "test"):
            found[f"files taken as {split} by their names"] = [
                own.relative for own in listings.get(split, [])
            ]
    if len(training) > 1:
        held_out = [name for name in named if names.split_of(name) in ("val", "test")]
        found["files with a held-out name that train lists, trained on"] = held_out
    return found


def require_one_format(files: Iterable[RawFile]) -> None:
    """`reviews.csv` beside `reviews.parquet` would be the same rows twice."""
    stems: dict[tuple[str, str], RawFile] = {}
    for file in files:
        if file.plain_name.endswith(names.RECORD_ENDINGS):
            stem = file.plain_name.rpartition(".")[0]
            first = stems.setdefault((file.folder, stem), file)
            if first.plain_name != file.plain_name:
                raise both_meant(first, file)


def both_meant(first: RawFile, second: RawFile) -> DataError:
    return DataError(f"{first} and {second} could both be meant. Keep one, or name the files with train.")


def with_companions(files: Sequence[RawFile], variant: Variant) -> list[RawFile]:
    """Each file, followed by those that go with it. They may have been among `files` already."""
    if not variant.companions:
        return list(files)
    first_in_folder = {file.folder: file for file in files}

    @cache
    def neighbours(folder: str) -> dict[str, RawFile]:
        return {other.plain_name: other for other in reversed(files_beside(first_in_folder[folder]))}

    companions: dict[RawFile, list[RawFile]] = {file: [] for file in files}
    for file in files:
        for start, other_start in variant.companions:
            if re.match(start, file.plain_name):
                name = re.sub(start, other_start, file.plain_name, count=1)
                if name in neighbours(file.folder):
                    companions[file].append(neighbours(file.folder)[name])
    accompanying = {other for others in companions.values() for other in others}
    return [member for file in files if file not in accompanying for member in (file, *companions[file])]
