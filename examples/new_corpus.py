"""A new corpus: part-of-speech tags in Universal Dependencies' English Web Treebank."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from datamodules import extend

URL = "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/r2.15"
FILES = ["en_ewt-ud-train.conllu", "en_ewt-ud-dev.conllu", "en_ewt-ud-test.conllu"]


def write_fake(folder: Path) -> None:
    random = np.random.RandomState(0)
    for name in FILES:
        with (folder / name).open("w") as file:
            for _ in range(50):
                for place, word in enumerate(random.randint(30, size=random.randint(1, 9)), start=1):
                    print(place, f"w{word}", "_", f"T{word % 5}", *"______", sep="\t", file=file)
                print(file=file)


DOWNLOADS = [extend.Download(name, urls=(f"{URL}/{name}",)) for name in FILES]
VARIANTS = {
    "ewt": extend.Variant(licence="CC BY-SA 4.0", downloads=DOWNLOADS, data_names=r".*\.conllu"),
    "synthetic": extend.Variant(generate=write_fake),
}


class TaggedBatch(NamedTuple):
    example_id: torch.Tensor
    words: torch.Tensor  # [B, longest]
    tags: torch.Tensor
    mask: torch.Tensor


def gather(words: extend.Ragged, tags: extend.Ragged, ids: np.ndarray, epoch: int) -> TaggedBatch:
    word_ids, mask = words.pad(ids)
    tag_ids, _ = tags.pad(ids)
    arrays = [ids, word_ids.astype(np.int64), tag_ids.astype(np.int64), mask]
    return TaggedBatch(*map(torch.from_numpy, arrays))


@dataclass(kw_only=True, eq=False)
class TaggingDataModule(extend.CorpusDataModule):
    variant: Literal["ewt", "synthetic"] = "ewt"

    corpus = "tagging"
    variants = VARIANTS

    def read_split(self, sources: Sequence[Any], step: extend.Step) -> pa.Table:
        words = []
        for file in sources:
            for number, line in extend.numbered_lines(file):
                if not line.strip() or line.startswith("#"):
                    continue
                cells = line.split("\t")
                if len(cells) != 10:
                    raise extend.bad_line(file, number, f"the row has {len(cells)} fields, not 10.")
                if cells[0].isdigit():  # and not a range of words or an empty node
                    words.append({"words": cells[1].lower(), "tags": cells[3], "is_first": cells[0] == "1"})
        if not words or not words[0]["is_first"]:
            raise extend.DataError(f"{sources[0]} does not start with the first word of a sentence.")
        return pa.Table.from_pylist(words)

    def fit_state(self, records: pa.Table, writer: extend.StoreWriter, step: extend.Step) -> None:
        for name in ("words", "tags"):
            vocabulary = extend.Vocabulary.of(records[name])
            vocabulary.save(writer, name)
            writer.meta["sizes"][name] = vocabulary.size

    def encode_split(
        self, records: pa.Table, fitted: extend.Store, writer: extend.StoreWriter, step: extend.Step
    ) -> None:
        offsets = np.append(np.flatnonzero(records["is_first"]), len(records))
        for name in ("words", "tags"):
            vocabulary = extend.Vocabulary.load(fitted, name)
            ids = vocabulary.encode(records[name])
            writer.append_ragged(name, extend.Ragged(ids, offsets))
            step.count(f"{step.split} {name} unseen in training", np.sum(ids == vocabulary.unknown))

    def examples(self, store: extend.Store, stage: extend.Stage) -> extend.Split:
        words = store.ragged("words")
        plan = self.grouped_plan(stage, words.lengths)
        return extend.Split(plan, partial(gather, words, store.ragged("tags")))
