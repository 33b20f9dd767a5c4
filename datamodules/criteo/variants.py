"""Criteo's editions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from datamodules.core.sources import hub
from datamodules.core.sources.download import Download
from datamodules.core.sources.names import SPLIT_WORD, TABLE_NAMES
from datamodules.core.sources.variants import FileNames, Files, Variant
from datamodules.criteo.binaries import HELD_OUT_ROLES, SIDE_FILES, is_binary
from datamodules.criteo.days import DAYS, day_folder, files_of_days
from datamodules.criteo.synthetic import write_corpus

_MIRROR = "https://huggingface.co/datasets/Recommenders/criteo/resolve/main"
_KAGGLE_TERMS = "non-commercial use, and no redistribution"
_TERABYTE_TERMS = "CC BY-NC-SA 4.0"
_ENDING = r"(\.(txt|tsv|csv|parquet))?"
_BINARIES = FileNames(rf"^{SPLIT_WORD}/[^/]*\.bin|^([^/]*_)?{SPLIT_WORD}(_data)?\.bin")


def _one_kind(root: Path | str, found: Files) -> Files:
    """Binaries and raw files do not mix, as their ids differ."""
    trains_on_binaries = is_binary(found.get("train", []))
    kept = {split: files for split, files in found.items() if is_binary(files) == trains_on_binaries}
    if trains_on_binaries:
        kept |= {role: kept[split] for split, role in HELD_OUT_ROLES.items() if split in kept}
    return kept if "train" in found else found


def _chosen_days(days: Sequence[int], root: Path | str, found: Files) -> Files:
    training = found.get("train", [])
    is_one_named_file = [str(file) for file in training] == [str(root)]
    if not training or is_binary(training) or is_one_named_file:
        return _one_kind(root, found)
    return {"train": files_of_days(root, training, days)}


def _fetch_days(days: Sequence[int], folder: Path) -> list[Path]:
    folders = {f"data/{day_folder(day)}": folder / day_folder(day) for day in days}
    return hub.fetch_folders("criteo/CriteoClickLogs", folders, ".parquet", _TERABYTE_TERMS)


_ANY_EDITION = Variant(
    defaults={"min_count": 3},
    download_folder="criteo",
    splits=["train"],
    data_names=rf"(?!model_size\.json)({TABLE_NAMES}|.*\.bin)",
    side_files=SIDE_FILES,
    arrange=_one_kind,
)
_KAGGLE = replace(
    _ANY_EDITION,
    licence=_KAGGLE_TERMS,
    citation="Criteo, Display Advertising Challenge, Kaggle 2014",
    downloads=[
        Download(
            "dac.tar.gz",
            urls=(f"{_MIRROR}/dac.tar.gz", "https://ndownloader.figshare.com/files/10082655"),
            size=4_576_820_670,
            checksum="md5:df9b1b3766d9ff91d5ca3eb3d23bed27",
            terms=_KAGGLE_TERMS,
        )
    ],
    splits=["train", "test"],
    names=[
        _BINARIES,
        FileNames(f"{SPLIT_WORD}{_ENDING}", one_per_split=True),
        FileNames(rf"(.*[^a-z])?{SPLIT_WORD}([^a-z].*)?(?<!\.bin)"),
        FileNames(r"^dac_sample\.txt"),
    ],
    required={"train": "train.txt, no dac.tar.gz and no binary files"},
    archives=r"(dac|kaggle.*)\.(tar|tar\.gz|tgz|zip)",
    tar_members={"dac_sample.*": ["dac_sample.txt"], ".*": ["train.txt", "test.txt"]},
)
_SAMPLE = replace(
    _KAGGLE,
    downloads=[
        Download("dac_sample.tar.gz", (f"{_MIRROR}/dac_sample.tar.gz",), size=8_787_154, terms=_KAGGLE_TERMS)
    ],
    splits=["train"],
    names=[_BINARIES, FileNames(f"(dac|criteo)_sample{_ENDING}", one_per_split=True)],
    required={"train": "dac_sample.txt, no dac_sample.tar.gz and no binary files"},
    archives=r"dac_sample\.(tar|tar\.gz|tgz|zip)",
    tar_members={".*": ["dac_sample.txt"]},
)


def terabyte(days: Sequence[int] = range(DAYS)) -> Variant:
    return replace(
        _ANY_EDITION,
        licence=_TERABYTE_TERMS,
        citation="Criteo, Terabyte Click Logs",
        fetch=partial(_fetch_days, days),
        names=[_BINARIES, FileNames(rf"day_\d+{_ENDING}|.*\.parquet")],
        required={"train": f"day_{days[0]}, no {day_folder(days[0])}/ and no binary files"},
        arrange=partial(_chosen_days, days),
    )


def synthetic(rows: int = 20_000, cardinalities: Sequence[int] | None = None) -> Variant:
    generate = partial(write_corpus, rows=rows, cardinalities=cardinalities)
    return replace(_ANY_EDITION, generate=generate, splits=["train", "test"])


VARIANTS = {"kaggle": _KAGGLE, "sample": _SAMPLE, "terabyte": terabyte(), "synthetic": synthetic()}
