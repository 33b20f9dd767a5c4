"""The dialogue DataModule."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import Tensor

from datamodules.core.describe.statistics import Figures
from datamodules.core.errors import DataError, require_at_least, require_names, require_share
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.sources.paths import Paths, expand, without_held_out
from datamodules.core.storage.cache import Recipe
from datamodules.core.storage.store import StoreWriter
from datamodules.core.text.huggingface import load_pretrained
from datamodules.core.text.tokenizers import WORD, tokenizer_key
from datamodules.dialog import graphs, sources, synthetic
from datamodules.dialog.batches import DialogGather
from datamodules.dialog.examples import Examples
from datamodules.dialog.figures import dialog_figures
from datamodules.dialog.lines import END_OF_TURN
from datamodules.dialog.prepare import StoreOptions, prepare
from datamodules.dialog.tokens import SIDES

_READER_VERSION = 1
"""Raise this when the same files would give another store."""
_SPLITS = ("train", "val", "test")
_DEFAULT_WORDS = 50_000


@dataclass(kw_only=True, eq=False)
class DialogDataModule(CorpusDataModule):
    """Reply generation: an example is one turn of a dialogue, with the turns before it as its context."""

    variant: Literal["dailydialog", "dialog", "synthetic"] = "dailydialog"
    """dialog is your own files, and synthetic generates small fake ones."""
    batch_size: int = 128
    """Training examples per step, on each rank."""
    layout: Literal["hierarchical", "flat", "graph"] = "hierarchical"
    """A context is [turns, tokens], one sequence, or [turns, tokens] with edges between the turns."""
    train: Paths | None = None
    """Your own training files, folders or globs, relative to root. Of parallel files, name the src one."""
    val: Paths | None = None
    """Validation files. With none, val_share of the training dialogues is held out."""
    test: Paths | None = None
    """Test files."""
    tokenizer: str = WORD
    """word, which is NLTK's, or a Hugging Face name or folder."""
    separate_vocabularies: bool = False
    """Give contexts and responses a word vocabulary each."""
    min_count: int = 1
    """Words seen fewer times in training are unknown."""
    max_vocabulary: int | None = _DEFAULT_WORDS
    """The most words to keep, the four special ones included."""
    context_length: int | None = None
    """Tokens kept of each context turn (unset: 50) or of a flat context (unset: 150), special ones too."""
    response_length: int = 30
    """Tokens kept of a response, special ones included."""
    min_turns: int = 1
    """Leave out the examples whose context has fewer turns, in every split."""
    max_turns: int = 64
    """How many of the newest turns make the context."""
    reply_speakers: Sequence[str] | None = None
    """Only these speakers' turns are responses, such as ['assistant']. Unset: everyone's."""
    edges: Sequence[str] = ("chain", "ends")
    """For the graph layout: any of chain, ends, speaker and complete."""
    edge_files: dict[str, str | Path] | None = None
    """Your own edges in place of those rules: a JSON lines file for each of train, val and test."""
    keep_overlap: bool = False
    """Keep the training dialogues that duplicate a validation or test dialogue."""
    val_share: float = 0.1
    """The share of the dialogues that is held out if there is no validation file."""
    split_seed: int = 0
    """Decides which dialogues those are."""
    grouping: Literal["sorting", "none"] = "sorting"
    """Whether batches are grouped by turn count and length."""

    path_options = (*_SPLITS, "edge_files")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, min_count=self.min_count, min_turns=self.min_turns, max_turns=self.max_turns)
        require_at_least(3, context_length=self.context_length, response_length=self.response_length)
        require_at_least(5, max_vocabulary=self.max_vocabulary)
        if self.min_turns > self.max_turns:
            raise DataError(f"min_turns is {self.min_turns}, above max_turns, {self.max_turns}.")
        require_share(val_share=self.val_share)
        require_names("edges", self.edges, graphs.RULES)
        require_names("edge_files", self.edge_files or (), _SPLITS)
        if self.edge_files and self.layout != "graph":
            raise DataError("edge_files is for the graph layout (--data.layout graph).")
        shaped = self.separate_vocabularies or self.min_count > 1
        if self.tokenizer != WORD and (shaped or self.max_vocabulary not in (None, _DEFAULT_WORDS)):
            raise DataError("separate_vocabularies, min_count and max_vocabulary are for the word tokeniser.")

    @property
    def _context_length(self) -> int:
        return self.context_length or (150 if self.layout == "flat" else 50)

    @property
    def _stored_splits(self) -> list[str]:
        return [split for split in _SPLITS if f"{split}.replies" in self.store]

    @property
    def sizes(self) -> dict[str, Any]:
        """The numbers of tokens, speakers and labels, the special tokens' ids, and the batches' form."""
        return super().sizes | {
            "separate_vocabularies": self.separate_vocabularies,
            "layout": self.layout,
            "response_length": self.response_length,
        }

    @property
    def report(self) -> dict[str, int]:
        report = super().report
        if self.min_turns > 1 or self.reply_speakers is not None:
            for split in self._stored_splits:
                report[f"{split} examples left out by min_turns or reply_speakers"] = self._examples(
                    split
                ).left_out
        return report

    def vocabulary(self, name: str = "response") -> list[str]:
        """The text of each id of the `context`, the `response` or the `speakers`."""
        joint = name in SIDES and not self.separate_vocabularies
        return super().vocabulary("tokens" if joint else name)

    @cached_property
    def _writers(self) -> dict[str, Callable[[list[int]], str]]:
        if self.tokenizer != WORD:
            return dict.fromkeys(SIDES, load_pretrained("AutoTokenizer", self.tokenizer).decode)
        words = {side: self.vocabulary(side) for side in SIDES}
        return {side: partial(_spaced, own) for side, own in words.items()}

    def decode(self, ids: Tensor | np.ndarray | Sequence[int], side: str = "response") -> str:
        """The text of one row of `response`, or with `side="context"` of `context`. `__eou__` parts turns."""
        special = self.store.meta["sizes"]["special"]
        marks = {special["pad"], special["start"], special["end"]}
        numbers = (ids if isinstance(ids, Tensor) else np.asarray(ids)).flatten().tolist()
        turns = (list(run) for mark, run in groupby(numbers, marks.__contains__) if not mark)
        return f" {END_OF_TURN} ".join(map(self._writers[side], turns))

    def figures(self, batch: Any) -> Figures:
        return dialog_figures(self, {split: self._gather(split) for split in self._stored_splits}, batch)

    def recipe(self) -> Recipe:
        root = Path(self.root or "")
        named = {split: expand(paths, root) for split in _SPLITS if (paths := getattr(self, split))}
        files = {split: sources.with_companions(some) for split, some in named.items()}
        if self.root and not self.train:
            files = dict(
                sorted((sources.find_splits(root) | files).items(), key=lambda s: _SPLITS.index(s[0]))
            )
        if self.variant == "dialog" and "train" not in files:
            raise DataError(
                "The dialog variant reads your own files. Pass root or train (--data.train FILE)."
            )
        edges = {split: expand(path, root)[0] for split, path in (self.edge_files or {}).items()}
        options = StoreOptions(
            self.tokenizer,
            self.separate_vocabularies,
            self.min_count,
            self.max_vocabulary,
            self.keep_overlap,
            self.val_share,
            self.split_seed,
        )
        tokenizer, inputs = tokenizer_key(self.tokenizer)
        key = asdict(options) | {"tokenizer": tokenizer, "reader": _READER_VERSION}
        key["files"] = {
            split: [[own.file.form, *own.companions] for own in some] for split, some in files.items()
        }
        key["edges"] = [[split, file.form] for split, file in edges.items()]
        read = [file for some in files.values() for own in some for file in own.files] + list(edges.values())

        def build(writer: StoreWriter, scratch: Path) -> None:
            splits = files if "train" in files else self._fetch(scratch) | files
            if edges and (lacking := set(splits) ^ set(edges)):
                raise DataError(
                    f"edge_files must name {', '.join(splits)}. Check {', '.join(sorted(lacking))}."
                )
            kept, removed = without_held_out(
                {split: [own.file for own in some] for split, some in splits.items()}
            )
            writer.count("held-out files left out of training", removed)
            training = [own for own in splits["train"] if own.file in kept["train"]]
            prepare(writer, splits | {"train": training}, edges, options)

        name = "dialog" if "train" in files else f"dialog-{self.variant}"
        return Recipe(name, key, inputs + [file.path for file in read], build)

    def _fetch(self, scratch: Path) -> sources.Splits:
        if self.variant != "synthetic":
            return sources.download_splits(self.cache / "downloads" / self.variant)
        synthetic.write_corpus(scratch)
        return sources.find_splits(scratch)

    def _examples(self, split: str) -> Examples:
        speakers = None
        if self.reply_speakers is not None:
            names = self.vocabulary("speakers")
            require_names("reply_speakers", self.reply_speakers, names)
            speakers = [names.index(name) for name in self.reply_speakers]
        return Examples(self.store, split, self.min_turns, self.max_turns, speakers)

    def _gather(self, split: str) -> DialogGather:
        if not (examples := self._examples(split)):
            raise DataError(f"min_turns and reply_speakers leave no {split} example.")
        return DialogGather(examples, self.layout, self._context_length, self.response_length, self.edges)

    def split(self, stage: Stage) -> Split:
        gather = self._gather(self.stored_split(stage, "replies"))
        if self.grouping == "none":
            return Split(self.fixed_plan(stage, len(gather.examples)), gather)
        classes = gather.examples.classes(self.layout == "flat", self._context_length)
        return Split(self.grouped_plan(stage, classes, exact=True), gather)


def _spaced(words: list[str], ids: list[int]) -> str:
    return " ".join([words[number] for number in ids])
