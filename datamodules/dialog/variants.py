"""The built-in dialogue corpora, and what dialogue files are called."""

from dataclasses import replace
from pathlib import Path

from datamodules.core.sources.download import Download, download
from datamodules.core.sources.names import SPLIT_WORD
from datamodules.core.sources.variants import FileNames, Variant
from datamodules.dialog.synthetic import write_corpus

COMPANIONS = {
    "target": (r"src(?=[-_.])", "tgt"),
    "acts": ("dialogues(?=_)", "dialogues_act"),
    "emotions": ("dialogues(?=_)", "dialogues_emotion"),
}
"""How a file's name starts, and how that of the file that goes with it does."""

_TERMS = "CC BY-NC-SA 4.0"
_HUB = "https://huggingface.co/datasets/roskoN/dailydialog/resolve/5214b2a66405abf87fd229e5c1007985501ffe3e"
_ZIP_CHECKSUMS = {
    "train.zip": "sha256:c5179ab5a9a86a77b9d29114087c6b82cc4cb366abea25a43a0c24be761133f7",
    "validation.zip": "sha256:1dbcb00a0b4fe709788ce6604b561ba76557c88fe41f049d7899287838f0ec6a",
    "test.zip": "sha256:cfffc0bab93a3697c2562a9ee35c4533f0de2a93e86a4e4d3ea45cbde4bea00f",
}
ARCHIVE = Download(
    "ijcnlp_dailydialog.zip",
    urls=("https://web.archive.org/web/20220516002703id_/http://yanran.li/files/ijcnlp_dailydialog.zip",),
    checksum="sha256:c641e88cbf21fd7c1b57289387f9107d33fe8685a2b37fe8066b82776535ea89",
    terms=_TERMS,
)
"""The authors' own, which holds the three zips."""


def _fetch_archive(splits_folder: Path) -> list[Path]:
    return [download(ARCHIVE, splits_folder.with_name("archive"))]


def _has_archive(splits_folder: Path) -> bool:
    return (splits_folder.with_name("archive") / ARCHIVE.name).exists()


_OWN_FILES = Variant(
    names=[
        FileNames(
            rf"(dialogues_|src[-_.])?{SPLIT_WORD}\.txt|{SPLIT_WORD}\.(jsonl|ndjson|json)", one_per_split=True
        ),
        FileNames(r".*\.(jsonl|ndjson|json|parquet|pq|arrow|feather|csv|tsv|xlsx)"),
    ],
    required={"train": "dialogues_train.txt, train.zip, src-train.txt or train.jsonl"},
    archives=rf"({SPLIT_WORD}|.*dailydialog.*)\.zip",
    companions=list(COMPANIONS.values()),
)

VARIANTS = {
    "dailydialog": replace(
        _OWN_FILES,
        licence=_TERMS,
        citation='Li et al., "DailyDialog: A Manually Labelled Multi-turn Dialogue Dataset", IJCNLP 2017',
        downloads=[
            Download(name, urls=(f"{_HUB}/{name}",), checksum=checksum, terms=_TERMS)
            for name, checksum in _ZIP_CHECKSUMS.items()
        ],
        fetch=_fetch_archive,
        is_fetched=_has_archive,
        download_folder="dailydialog/splits",
    ),
    "dialog": _OWN_FILES,
    "synthetic": replace(_OWN_FILES, generate=write_corpus),
}
