"""Where MIND's files are: on the web, or in a user's folder."""

import re
from pathlib import Path
from typing import NamedTuple

from datamodules.core.errors import DataError
from datamodules.core.sources.download import Source
from datamodules.core.sources.files import RawFile, files_in

_FOLDER = "https://huggingface.co/datasets/Recommenders/MIND/resolve/2115068f457b577f93a268fffe22373e45727d89"
_TERMS = "https://github.com/msnews/MIND/blob/master/MSR%20License_Data.pdf"
_ZIPS = {
    "demo": {
        "train": (17_372_879, "b1031e2ffcc6d802fc13f60bb959add02ce0d80bb20532e576b7cc8716f43b44"),
        "dev": (10_080_022, "4e330564ab66591ed19ab4421de52a594d9140e3a7bf41f37d1c54b55381f898"),
    },
    "small": {
        "train": (52_994_575, "6ef97a271580b98ccfc4301ada55cc639423cb0576a78b8dcfcf74a4dbcc3194"),
        "dev": (30_948_560, "d6ce515dcaa6b6d47ddf0a326eebc8a31b84735ae410285c9882ca2a06eec669"),
    },
    "large": {
        "train": (531_360_717, "7e7da0ecc45db1d8769eebf92301675e7af443b0d5266ac12b6e102bb8399233"),
        "dev": (103_592_887, "67b0437b48b6baee5655b6063a56d29edbcc92308fc0140555b0ae27263cf9e9"),
    },
}
_SPLIT_NAMES = {"train": "train", "dev": "dev|val|valid|validation", "test": "test"}
_ENDING = r"\.(tsv|csv|txt)(\.gz)?"


class SplitFiles(NamedTuple):
    news: RawFile
    behaviors: list[RawFile]

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(file.path for file in (self.news, *self.behaviors)))


def published(variant: str) -> dict[str, Source]:
    sources = {}
    for split, (size, sha256) in _ZIPS[variant].items():
        name = f"MIND{variant}_{split}.zip"
        sources[split] = Source(name, (f"{_FOLDER}/{name}",), size, f"sha256:{sha256}", _TERMS)
    return sources


def find_splits(root: Path, variant: str) -> dict[str, SplitFiles]:
    """The splits in `root`. A folder goes before a zip, and a name with the variant before one without."""
    if not root.is_dir():
        raise DataError(f"root is the file {root}. Give the folder that holds it.")
    entries = sorted(root.iterdir(), key=lambda path: (not path.is_dir(), path.name))
    splits = {}
    for split, names in _SPLIT_NAMES.items():
        patterns = (rf"{prefix}({names})(\.zip)?" for prefix in (f"mind{variant}_", ""))
        found = [path for pattern in patterns for path in entries if re.fullmatch(pattern, path.name.lower())]
        if found:
            splits[split] = split_files(found[0])
    if "train" in splits:
        return splits
    other = next(
        (m[1] for p in entries if (m := re.match("mind(demo|small|large)_train", p.name.lower()))), None
    )
    hint = f" It holds MIND{other}: pass variant={other!r} (--data.variant {other})." if other else ""
    raise DataError(f"{root} has no train/, MIND{variant}_train/ or MIND{variant}_train.zip.{hint}")


def split_files(place: Path) -> SplitFiles:
    """The files of the split in a folder or a zip."""
    files = files_in(place)
    news = [file for file in files if re.fullmatch(f"news{_ENDING}", file.name.lower())]
    behaviors = [file for file in files if re.fullmatch(f"behaviou?rs([_-].+)?{_ENDING}", file.name.lower())]
    if not news or not behaviors:
        raise DataError(f"{place} has no {'behaviors' if news else 'news'}.tsv.")
    # A shard beside the whole file, or beside its own gzip, would be read twice.
    parts = {re.sub(f"^behaviou?rs|{_ENDING}$", "", file.name.lower()) for file in behaviors}
    repeated = len(parts) < len(behaviors) or ("" in parts and len(parts) > 1)
    if repeated or len(news) > 1:
        names = ", ".join(file.name for file in (behaviors if repeated else news)[:4])
        raise DataError(f"{place} seems to hold the same rows twice ({names}). Keep one copy.")
    return SplitFiles(news[0], behaviors)
