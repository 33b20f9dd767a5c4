"""A new corpus: part-of-speech tags in Universal Dependencies' English Web Treebank (CC BY-SA 4.0)."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from datamodules import CorpusDataModule, DataError
from datamodules.core.errors import bad_line
from datamodules.core.module import Split, Stage
from datamodules.core.sources.download import Download, download
from datamodules.core.sources.files import RawFile, numbered_lines
from datamodules.core.storage.cache import Recipe
from datamodules.core.storage.ragged import Ragged
from datamodules.core.storage.store import StoreWriter
from datamodules.core.text.vocabulary import Vocabulary

URL = "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/r2.15"
FILES = {"train": "en_ewt-ud-train.conllu", "val": "en_ewt-ud-dev.conllu", "test": "en_ewt-ud-test.conllu"}


class TaggedBatch(NamedTuple):
    example_id: torch.Tensor
    words: torch.Tensor  # [B, longest]
    tags: torch.Tensor
    mask: torch.Tensor


def write_fake(path: Path, seed: int, sentences: int = 50) -> Path:
    random = np.random.RandomState(seed)
    texts = (random.randint(30, size=random.randint(1, 9)) for _ in range(sentences))
    rows = ("".join(f"{n}\tw{w}\t_\tT{w % 5}" + "\t_" * 6 + "\n" for n, w in enumerate(t, 1)) for t in texts)
    path.write_text("\n".join(rows))
    return path


def read(path: Path) -> tuple[dict[str, pa.Array], np.ndarray]:
    """All words and tags, and each sentence's length."""
    words, tags, starts = list[str](), list[str](), list[int]()
    for number, line in numbered_lines(RawFile(path)):
        cells = line.split("\t")
        if line.strip() and not line.startswith("#") and len(cells) != 10:
            raise bad_line(path, number, f"the row has {len(cells)} fields, not 10.")
        if cells[0].isdigit():  # and not a comment, a range of words or an empty node
            starts += [len(words)] * (cells[0] == "1")
            words.append(cells[1].lower())
            tags.append(cells[3])
    if starts[:1] != [0]:
        raise DataError(f"{path} does not start with the first word of a sentence.")
    return {"words": pa.array(words), "tags": pa.array(tags)}, np.diff([*starts, len(words)])


def gather(words: Ragged, tags: Ragged, ids: np.ndarray, epoch: int) -> TaggedBatch:
    (tokens, mask), (labels, _) = words.pad(ids), tags.pad(ids)
    return TaggedBatch(*map(torch.from_numpy, (ids, tokens.astype(np.int64), labels.astype(np.int64), mask)))


@dataclass(kw_only=True, eq=False)
class TaggingDataModule(CorpusDataModule):
    variant: Literal["ewt", "synthetic"] = "ewt"

    def recipe(self) -> Recipe:
        inputs = [Path(self.root, name) for name in FILES.values()] if self.root else []
        return Recipe("tagging", {"variant": self.variant, "url": URL, "reader": 1}, inputs, self._build)

    def _file(self, name: str, scratch: Path) -> Path:
        if self.variant == "synthetic":
            return write_fake(scratch / name, seed=len(name))
        source = Download(name, (f"{URL}/{name}",), terms="CC BY-SA 4.0")
        return Path(self.root, name) if self.root else download(source, self.cache / "downloads" / "tagging")

    def _build(self, writer: StoreWriter, scratch: Path) -> None:
        splits = {split: read(self._file(name, scratch)) for split, name in FILES.items()}
        for kind, training in splits["train"][0].items():
            vocabulary = Vocabulary.of(training)
            writer.append_strings(f"vocabulary.{kind}", vocabulary.symbols)
            writer.meta["sizes"][kind] = len(vocabulary)
            for split, (columns, lengths) in splits.items():
                ids = vocabulary.encode(columns[kind])
                writer.append_ragged(f"{split}.{kind}", Ragged.from_lengths(ids, lengths))
                writer.count(f"{split} {kind} unseen in training", np.sum(ids == vocabulary.unknown))

    def split(self, stage: Stage) -> Split:
        name = self.stored_split(stage, "words")
        words, tags = self.store.ragged(f"{name}.words"), self.store.ragged(f"{name}.tags")
        return Split(self.grouped_plan(stage, words.lengths), partial(gather, words, tags))
