"""Finds each split's files: in a user's folder, by globs, or on the web."""

import hashlib
from pathlib import Path

from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.formats.records import file_kind
from datamodules.core.sources.archives import is_tar
from datamodules.core.sources.download import Download, download
from datamodules.core.sources.files import RawFile, files_in, natural_order, unpack_tar
from datamodules.core.sources.paths import Files, at_most_one, files_under, matching
from datamodules.core.storage.cache import stamp
from datamodules.core.storage.store import digest_of
from datamodules.lm import variants
from datamodules.lm.reader import wikitext_bytes
from datamodules.lm.variants import SPLITS, VARIANTS


def packed_tar(root: Path, name: str) -> Path | None:
    """The variant's tar in `root`, if it has not been unpacked there."""
    tars = [root / source.name for source in VARIANTS[name].sources if is_tar(root / source.name)]
    return next((tar for tar in tars if tar.exists() and not (root / variants.LM1B).exists()), None)


def find_files(root: Path, name: str) -> Files:
    """The variant's files under `root`, or else in its published zip there. One may be its `vocabulary`."""
    variant = VARIANTS[name]
    if root.is_file() and root.suffix != ".zip" and not variant.held_out_files:
        return {"train": [RawFile(root)]}
    files = (
        files_in(root) if root.is_file() else list(map(RawFile, sorted(files_under(root), key=natural_order)))
    )
    found = {split: matching(files, pattern) for split in SPLITS if (pattern := getattr(variant, split))}
    held_out = {*found.get("val", ()), *found.get("test", ())}
    found["train"] = [file for file in found["train"] if file not in held_out]
    if not found["train"]:
        for source in variant.sources:
            if source.name.endswith(".zip") and (root / source.name).exists():
                return find_files(root / source.name, name)
    if name == "lm1b":
        if len(found["test"]) < 2:
            raise DataError(f"{root} needs two files news.en.heldout-*, for test and for validation.")
        found |= {"test": found["test"][:1], "val": found["test"][1:2]}
        found["vocabulary"] = matching(files, variants.LM1B_VOCABULARY)
    for split in SPLITS if variant.held_out_files else ["train"]:
        if not found[split]:
            raise DataError(
                f"{root} has no {split} file of {name}. Its name would match {getattr(variant, split)}"
            )
        places = {file.path.parent if file_kind(file) == "parquet" else file: file for file in found[split]}
        if variant.sources and name != "lm1b":
            at_most_one(list(places.values()))  # a folder's Parquet shards are one copy
    return {split: files for split, files in found.items() if files}


def unpacked_files(folder: Path, name: str, scratch: Path) -> Files:
    """`find_files`, for a folder that may hold a tar."""
    if not (tar := packed_tar(folder, name)):
        return find_files(folder, name)
    beside = matching(map(RawFile, folder.iterdir()), variants.LM1B_VOCABULARY)
    return find_files(unpack_tar(tar, scratch / digest_of(stamp(tar))), name) | (
        {"vocabulary": beside} if beside else {}
    )


def download_files(name: str, folder: Path, scratch: Path) -> Files:
    try:
        for source in VARIANTS[name].sources:
            path = download(source, folder)
    except DataError as error:
        if not name.startswith("wikitext"):
            raise
        say("The zip could not be downloaded. Trying the Parquet copy.")
        try:
            return _download_wikitext_parquet(name, folder)
        except DataError as second:
            raise DataError(f"{error}\n{second}") from second
    return find_files(path, name) if path.suffix == ".zip" else unpacked_files(folder, name, scratch)


def _download_wikitext_parquet(name: str, folder: Path) -> Files:
    edition, files = VARIANTS[name].sources[0].name.removesuffix(".zip"), {}
    for place, (split, stem) in enumerate(zip(SPLITS, ("train", "validation", "test"), strict=True)):
        count = 2 if "103" in name and split == "train" else 1
        shards = [f"{stem}-{number:05}-of-{count:05}.parquet" for number in range(count)]
        sources = [
            Download(shard, (f"{variants.WIKITEXT_HUB}/{edition}/{shard}",), terms="CC BY-SA")
            for shard in shards
        ]
        files[split] = [RawFile(download(source, folder)) for source in sources]
        try:
            text = hashlib.sha1()
            for data in wikitext_bytes(files[split]):
                text.update(data)
            if name in variants.WIKITEXT_SHA1 and text.hexdigest() != variants.WIKITEXT_SHA1[name][place]:
                raise DataError(f"The text in {sources[0].urls[0]} is not the published text.")
        except DataError:
            for file in files[split]:
                file.path.unlink()
            raise
    return files
