"""Where Criteo's raw files are: on the web, or in a user's folder."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import requests

from datamodules.core.errors import DataError
from datamodules.core.sources.archives import is_tar
from datamodules.core.sources.download import STALL_SECONDS, Download, download, require_space
from datamodules.core.sources.files import RawFile, files_in, natural_order
from datamodules.core.sources.paths import at_most_one, matching

HUB = "https://huggingface.co"
DAYS = 24
_FIRST_DAY = date(2015, 2, 15)
_MIRROR = f"{HUB}/datasets/Recommenders/criteo/resolve/main"
TERMS = {"kaggle": "non-commercial use, and no redistribution", "terabyte": "CC BY-NC-SA 4.0"}
ARCHIVES = {
    "kaggle": Download(
        "dac.tar.gz",
        (f"{_MIRROR}/dac.tar.gz", "https://ndownloader.figshare.com/files/10082655"),
        4_576_820_670,
        "md5:df9b1b3766d9ff91d5ca3eb3d23bed27",
        TERMS["kaggle"],
    ),
    "sample": Download(
        "dac_sample.tar.gz", (f"{_MIRROR}/dac_sample.tar.gz",), 8_787_154, None, TERMS["kaggle"]
    ),
}
_ENDING = r"(\.(txt|tsv|csv|parquet))?"
_STEMS = {"kaggle": "train", "sample": "(dac|criteo)_sample"}
_ARCHIVE_STEMS = {"kaggle": "dac|kaggle.*", "sample": "dac_sample"}


class Logs(NamedTuple):
    days: list[list[RawFile]]
    """The labelled files in the order of time, grouped by day. A single log is one group."""
    unlabelled: list[RawFile]

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(file.path for files in (*self.days, self.unlabelled) for file in files))


def _day_folder(day: int) -> str:
    return f"day={_FIRST_DAY + timedelta(day)}"


def _named(files: Sequence[RawFile], stem: str) -> list[RawFile]:
    """The one file called `stem`, or none."""
    return at_most_one(matching(files, f"({stem})({_ENDING})"))


def find_logs(root: Path, variant: str, days: Sequence[int]) -> Logs:
    if root.is_file() and is_tar(root):
        if variant == "sample" or root.name.startswith("dac_sample"):
            return Logs([[RawFile(root, "dac_sample.txt")]], [])
        return Logs([[RawFile(root, "train.txt")]], [RawFile(root, "test.txt", verify=False)])
    if root.is_file() and root.suffix != ".zip":
        return Logs([[RawFile(root)]], [])
    files = files_in(root)
    if variant == "terabyte":
        return Logs([_find_day(root, files, day) for day in days], [])
    stem = _STEMS.get(variant, "train")
    if labelled := _named(files, stem):
        return Logs([labelled], _named(files, "test") if stem == "train" else [])
    for file in files:
        if not file.member and re.fullmatch(
            rf"({_ARCHIVE_STEMS[variant]})\.(tar|tar\.gz|tgz|zip)", file.name
        ):
            return find_logs(file.path, variant, days)
    hints = {"terabyte": r"day_\d+", "sample": _STEMS["sample"], "kaggle": "train"}
    other = next((v for v, s in hints.items() if any(re.match(rf"({s})\b", f.name) for f in files)), None)
    hint = (
        f" It seems to hold the {other} variant (--data.variant {other})."
        if other not in (None, variant)
        else ""
    )
    name = "train.txt" if variant == "kaggle" else "dac_sample.txt"
    raise DataError(f"{root} has no {name}, no {ARCHIVES[variant].name} and no binary files.{hint}")


def _find_day(root: Path, files: Sequence[RawFile], day: int) -> list[RawFile]:
    folders = (root / _day_folder(day), root / "data" / _day_folder(day))
    parts = sorted((path for folder in folders for path in folder.glob("[!._]*.parquet")), key=natural_order)
    if found := _named(files, f"day_0?{day}") or list(map(RawFile, parts)):
        return found
    raise DataError(
        f"Day {day} is missing: {root} has neither day_{day} nor {_day_folder(day)}/. "
        "Add it, or choose the days that you have (--data.days)."
    )


def download_logs(variant: str, days: Sequence[int], folder: Path) -> Logs:
    if variant != "terabyte":
        return find_logs(download(ARCHIVES[variant], folder), variant, days)
    listed = {day: _list_day(day) for day in days}
    require_space([(source, folder / _day_folder(day)) for day in days for source in listed[day]], folder)
    return Logs(
        [[RawFile(download(part, folder / _day_folder(day))) for part in listed[day]] for day in days], []
    )


def _list_day(day: int) -> list[Download]:
    """The parts' names hold random ids, so they have to be asked for."""
    dataset, entries = "datasets/criteo/CriteoClickLogs", []
    url: str | None = f"{HUB}/api/{dataset}/tree/main/data/{_day_folder(day)}"
    try:
        while url:
            (response := requests.get(url, timeout=STALL_SECONDS)).raise_for_status()
            entries += [entry for entry in response.json() if entry["path"].endswith(".parquet")]
            url = response.links.get("next", {}).get("url")
    except requests.RequestException as error:
        raise DataError(
            f"Could not list day {day} at {url}: {error}\nPass a folder of your own as root."
        ) from error
    if not entries:
        raise DataError(f"{HUB}/{dataset} lists no files for day {day}. Pass a folder of your own as root.")
    return [
        Download(
            PurePosixPath(entry["path"]).name,
            (f"{HUB}/{dataset}/resolve/main/{entry['path']}",),
            entry["size"],
            f"sha256:{entry['lfs']['oid']}" if entry.get("lfs") else None,
            TERMS["terabyte"],
        )
        for entry in sorted(entries, key=lambda entry: natural_order(entry["path"]))
    ]
