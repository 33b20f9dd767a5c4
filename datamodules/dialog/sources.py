"""Where the dialogues are, and in which format: on the web, in a user's folder, or in named files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from datamodules.core.console import say
from datamodules.core.errors import DataError
from datamodules.core.formats.records import file_kind
from datamodules.core.sources.download import Download, download
from datamodules.core.sources.files import RawFile, files_in, natural_order, zip_members
from datamodules.core.sources.paths import at_most_one, files_under, matching
from datamodules.dialog.chat import read_chat
from datamodules.dialog.daily import read_daily
from datamodules.dialog.dialogues import Count, Dialogues
from datamodules.dialog.parallel import read_parallel

TERMS = "CC BY-NC-SA 4.0"
_HUB = "https://huggingface.co/datasets/roskoN/dailydialog/resolve/5214b2a66405abf87fd229e5c1007985501ffe3e"
ZIPS = [
    Download(name, (f"{_HUB}/{name}",), None, f"sha256:{sha256}", TERMS)
    for name, sha256 in {
        "train.zip": "c5179ab5a9a86a77b9d29114087c6b82cc4cb366abea25a43a0c24be761133f7",
        "validation.zip": "1dbcb00a0b4fe709788ce6604b561ba76557c88fe41f049d7899287838f0ec6a",
        "test.zip": "cfffc0bab93a3697c2562a9ee35c4533f0de2a93e86a4e4d3ea45cbde4bea00f",
    }.items()
]
ARCHIVE = Download(
    "ijcnlp_dailydialog.zip",
    ("https://web.archive.org/web/20220516002703id_/http://yanran.li/files/ijcnlp_dailydialog.zip",),
    None,
    "sha256:c641e88cbf21fd7c1b57289387f9107d33fe8685a2b37fe8066b82776535ea89",
    TERMS,
)
_SPLIT_NAMES = {"train": "train", "val": "validation|valid|val|dev", "test": "test"}
_COMPANIONS = {
    "target": (r"src(?=[-_.])", "tgt"),
    "acts": ("dialogues(?=_)", "dialogues_act"),
    "emotions": ("dialogues(?=_)", "dialogues_emotion"),
}
"""How a file's name starts, and how that of the file that goes with it does."""


class DialogueFile(NamedTuple):
    """A file of dialogues or of contexts, and those that go with it."""

    file: RawFile
    companions: dict[str, RawFile]

    @classmethod
    def among(cls, file: RawFile, neighbours: Sequence[RawFile]) -> "DialogueFile":
        def plain(some: RawFile) -> str:
            return some.name.lower().removesuffix(".gz")

        folder = str(file).removesuffix(file.name)
        beside = {plain(other): other for other in reversed(neighbours) if str(other) == folder + other.name}
        wanted = {
            role: re.sub(start, other, plain(file), count=1)
            for role, (start, other) in _COMPANIONS.items()
            if re.match(start, plain(file)) and file_kind(file) == "plain"
        }
        if "target" in wanted and wanted["target"] not in beside:
            raise DataError(f"{file} has no {wanted['target']} beside it, with the replies.")
        return cls(file, {role: beside[name] for role, name in wanted.items() if name in beside})

    @property
    def files(self) -> list[RawFile]:
        return [self.file, *self.companions.values()]

    def read(self, count: Count) -> Iterator[Dialogues]:
        if (kind := file_kind(self.file)) == "parquet":
            raise DataError(f"{self.file} is Parquet, which is not read. Save it as chat JSON lines.")
        if kind == "json":
            yield from read_chat(self.file, count)
        elif "target" in self.companions:
            yield read_parallel(self.file, self.companions["target"])
        else:
            yield read_daily(self.file, self.companions, count)


Splits = dict[str, list[DialogueFile]]


def with_companions(files: Sequence[RawFile]) -> list[DialogueFile]:
    """The files that a user named. A folder or a glob may name their companions too."""
    folders = {folder: files_in(folder) for folder in {file.path.parent for file in files}}
    found = [DialogueFile.among(file, folders[file.path.parent]) for file in files]
    companions = {other for own in found for other in own.companions.values()}
    for file in files:
        if file not in companions and re.match(r"tgt[-_.]", file.name.lower()):
            raise DataError(f"{file} holds replies. Name the file of their contexts, src{file.name[3:]}.")
    return [own for own in found if own.file not in companions]


def find_splits(root: Path) -> Splits:
    """The splits under `root`. Unpacked files go before zips, and a file before its own gzip."""
    files = [RawFile(path) for path in sorted(files_under(root), key=natural_order)]
    if root.is_file() and root.suffix.lower() != ".zip":
        return {"train": with_companions(files)}
    splits = {}
    for split, names in _SPLIT_NAMES.items():
        pattern = rf"(dialogues_|src[-_.])?({names})\.txt|({names})\.(jsonl|ndjson|json)"
        level, found = files, list[RawFile]()
        for _ in range(3):  # the archive holds the splits' zips
            if found := at_most_one(matching(level, pattern)):
                break
            zips = rf"({names}|.*dailydialog.*)\.zip"
            level = [
                member
                for file in level
                if re.fullmatch(zips, file.name.lower()) or file == RawFile(root)
                for member in zip_members(file)
            ]
        if not found and (empty := matching(files, rf"({names})\.zip")):
            raise DataError(f"{empty[0]} holds no file of {split} dialogues.")
        if found:
            splits[split] = [DialogueFile.among(found[0], level)]
    if "train" not in splits:
        raise DataError(f"{root} has no dialogues_train.txt, train.zip, src-train.txt or train.jsonl.")
    return splits


def download_splits(folder: Path) -> Splits:
    if not (folder / "archive" / ARCHIVE.name).exists():
        try:
            for source in ZIPS:
                download(source, folder / "splits")
            return find_splits(folder / "splits")
        except DataError as error:
            say(f"{error}\nTrying the authors' archive.")
    return find_splits(download(ARCHIVE, folder / "archive"))
