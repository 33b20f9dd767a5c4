"""Finds a variant's files in a root folder, by the names that it was published with."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from datamodules.core.errors import DataError
from datamodules.core.sources import archives, names, splits
from datamodules.core.sources.files import RawFile
from datamodules.core.sources.listing import Listed, files_beside
from datamodules.core.sources.variants import FileNames, Files, Variant


class MissingSplit(DataError):
    """A root folder lacks a split that it must have."""


def find_in_root(
    root: Path | str, listing: Sequence[Listed], variant: Variant, named: Collection[str] = ()
) -> Files:
    """The splits' files and the side files. The splits in `named` need not be there."""
    side_names = "|".join(variant.side_files.values())
    candidates = [listed for listed in listing if not re.fullmatch(side_names, listed.file.plain_name)]
    found = _by_names(splits.data_files(candidates, variant), variant)

    required = {"train": "file to train on", **variant.required}
    for split, what in required.items():
        if split not in found and split not in named:
            held_out = [file for role in ("val", "test") for file in found.get(role, [])]
            cause = f" The path of {held_out[0]} holds it out." if held_out and split == "train" else ""
            raise MissingSplit(f"{root} has no {what}.{cause}")
    for listed in listing:
        archive = re.match(rf"(.*/)?{names.SPLIT_WORD}\.zip(?=/)", listed.relative.lower())
        if archive and listed.split not in found:
            raise DataError(f"{root}/{listed.relative[: archive.end()]} holds no {listed.split} file.")

    if variant.arrange:
        found = variant.arrange(root, found)
    for files in found.values():
        splits.require_one_format(files)
    return completed(found, listing, variant)


def has_training_files(listing: Sequence[Listed], variant: Variant) -> bool:
    matches = (listed for way in variant.names for listed in _matching(listing, way))
    return any(listed.split in (None, "train") for listed in matches)


def _by_names(listing: Sequence[Listed], variant: Variant) -> Files:
    root_is_one_file = len(listing) == 1 and listing[0].is_named
    if root_is_one_file or not variant.names:
        return splits.by_split(listing)
    found: Files = {}
    for way in variant.names:
        for split, files in splits.by_split(_least_packed(_matching(listing, way))).items():
            if split not in found:
                _require_one_copy(files, way)
                found[split] = files
    return found


def _matching(listing: Sequence[Listed], way: FileNames) -> list[Listed]:
    pattern = re.compile(f"(^|/)({way.pattern})$")
    return [listed for listed in listing if pattern.search(archives.plain_name(listed.relative))]


def _least_packed(listing: Sequence[Listed]) -> list[Listed]:
    """A split's unpacked files go before its archive."""
    depths: dict[str, int] = {}
    for listed in listing:
        split = listed.split or "train"
        depths[split] = min(listed.depth, depths.get(split, listed.depth))
    return [listed for listed in listing if listed.depth == depths[listed.split or "train"]]


def _require_one_copy(files: Sequence[RawFile], way: FileNames) -> None:
    copies = {(file.folder, re.sub(r"\d+", "0", file.plain_name)): file for file in files}
    if way.one_per_split and len(copies) > 1:
        first, second, *_ = copies.values()
        raise splits.both_meant(first, second)


def completed(found: Files, listing: Sequence[Listed], variant: Variant) -> Files:
    """With the files' companions, and with the side files."""
    files = {split: splits.with_companions(own, variant) for split, own in found.items()}
    if "train" in found:
        files |= side_files(listing, found["train"][0], variant)
    return files


def side_files(listing: Sequence[Listed], first_file: RawFile, variant: Variant) -> Files:
    """They are in the listing of a root folder, or else beside the first training file or its folder."""
    if not variant.side_files:
        return {}
    nearby = [listed.file for listed in listing if not listed.is_hidden]
    if isinstance(first_file.path, Path) and len(listing) <= 1:
        nearby += files_beside(RawFile(first_file.path))
        if names.split_of(first_file.path.parent.name):
            nearby += files_beside(RawFile(first_file.path.parent))
    found = {}
    for role, pattern in variant.side_files.items():
        matches = [file for file in nearby if re.fullmatch(pattern, file.plain_name)]
        if matches:
            found[role] = matches[:1]
    return found
