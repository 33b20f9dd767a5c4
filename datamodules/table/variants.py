"""The built-in tables."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules.core.describe.statistics import OWN_FILES
from datamodules.core.errors import DataError
from datamodules.core.sources.download import Source, download
from datamodules.core.sources.fake import join_rows, pseudo_words, skewed
from datamodules.core.sources.files import files_in
from datamodules.core.sources.paths import Files, at_most_one, matching

_BANKING77 = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data"


class Variant(NamedTuple):
    text: str
    label: str
    names: dict[str, str]
    """Each split's file."""
    sources: tuple[Source, ...] = ()
    licence: str = OWN_FILES
    citation: str = ""


VARIANTS = {
    "sst2": Variant(
        "sentence",
        "label",
        {"train": "train.tsv", "val": "dev.tsv", "test": "test.tsv"},
        (
            Source(
                "SST-2.zip",
                ("https://dl.fbaipublicfiles.com/glue/data/SST-2.zip",),
                checksum="sha256:d67e16fb55739c1b32cdce9877596db1c127dc322d93c082281f64057c16deaa",
            ),
        ),
        "none is stated",
        'Socher et al., "Recursive Deep Models for Semantic Compositionality Over a Sentiment Treebank", '
        "EMNLP 2013",
    ),
    "banking77": Variant(
        "text",
        "category",
        {"train": "train.csv", "test": "test.csv"},
        tuple(
            Source(name, (f"{_BANKING77}/{name}",), size, f"sha256:{sha256}", "CC BY 4.0")
            for name, size, sha256 in (
                ("train.csv", 839073, "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b"),
                ("test.csv", 239961, "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d"),
            )
        ),
        "CC BY 4.0, labelled by PolyAI",
        'Casanueva et al., "Efficient Intent Detection with Dual Sentence Encoders", 2020',
    ),
    "synthetic": Variant("text", "label", {"train": "train.csv", "test": "test.csv"}),
    "table": Variant("text", "label", {}),
}


def find_files(root: Path, name: str) -> Files:
    """The variant's files in `root` or a folder directly in it, or else in its zip there."""
    variant, files = VARIANTS[name], files_in(root)
    found = {
        split: at_most_one(matching(files, re.escape(wanted))) for split, wanted in variant.names.items()
    }
    zips = [root / source.name for source in variant.sources if source.name.endswith(".zip")]
    if not found["train"] and zips and zips[0].exists():
        return find_files(zips[0], name)
    for split, some in found.items():
        if not some:
            raise DataError(f"{root} has no {variant.names[split]}.")
    return found


def fetch(name: str, downloads: Path, scratch: Path) -> Files:
    if name == "synthetic":
        write_table(scratch / "train.csv", 2000)
        write_table(scratch / "test.csv", 200, seed=1)
    for source in VARIANTS[name].sources:
        download(source, downloads)
    return find_files(scratch if name == "synthetic" else downloads, name)


def write_table(path: Path, rows: int, words: int = 400, seed: int = 0) -> None:
    """A fake table of four classes, each of which favours its own words."""
    random = np.random.RandomState(seed)
    labels, lengths = random.randint(4, size=rows), random.lognormal(2.2, 0.6, rows).astype(np.int64) + 1
    kinds = np.where(
        random.rand(lengths.sum()) < 0.5, labels.repeat(lengths), random.randint(4, size=lengths.sum())
    )
    texts = join_rows(
        pseudo_words(words).take(skewed(random, words // 4, len(kinds)) * 4 + kinds), lengths, " "
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "score"])
        for text, label in zip(texts.to_pylist(), labels, strict=True):
            writer.writerow(
                [text.replace(" ba ", ', "ba" '), ("north", "east", "south", "west")[label], label + 0.5]
            )
