"""The language-model DataModule."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import Tensor

from datamodules.core.describe.statistics import Figures
from datamodules.core.errors import DataError, require_at_least
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.prepare.jobs import workers
from datamodules.core.runtime.loader import Loader, PerRank
from datamodules.core.sources.paths import Files, Paths, expand, without_held_out
from datamodules.core.storage.cache import Recipe, stamp
from datamodules.core.storage.store import StoreWriter, digest_of
from datamodules.core.text.tokenizers import tokenizer_key
from datamodules.lm import encoders, sources, synthetic
from datamodules.lm.batches import IGNORED, SentenceGather, StreamGather, Text
from datamodules.lm.figures import text_figures
from datamodules.lm.prepare import StoreOptions, prepare
from datamodules.lm.streams import StreamPlan
from datamodules.lm.variants import LM1B_VOCABULARY, VARIANTS

_READER_VERSION = 1
"""Raise this when the same files would give another store."""
_EVALUATION_STREAMS = 10


@dataclass(kw_only=True, eq=False)
class LanguageModelDataModule(CorpusDataModule):
    """Language modelling: in every layout, each token of a split is a target exactly once."""

    variant: Literal[
        "ptb",
        "wikitext2",
        "wikitext2-raw",
        "wikitext103",
        "wikitext103-raw",
        "enwik8",
        "text8",
        "lm1b",
        "wiki",
        "git",
        "text",
        "synthetic",
    ] = "text"
    """Which corpus. text is your own files, and synthetic generates small fake ones."""
    batch_size: int = 32
    """Training rows per step, on each rank."""
    eval_batch_size: int | None = None
    """Evaluation rows: on each rank if shuffled (unset: batch_size), and otherwise in all (unset: 10)."""
    sequence_length: int = 128
    """Targets in a row."""
    layout: Literal["contiguous", "shuffled", "sentences"] | None = None
    """contiguous rows continue the last batch's, shuffled rows stand alone, and sentences packs shuffled
    documents into continuing rows. Unset: sentences for lm1b, and otherwise contiguous."""
    tokenizer: str | None = None
    """word, character, byte, or a Hugging Face name or folder. Unset: word, but byte for enwik8 and
    character for text8."""
    train: Paths | None = None
    """Your own training files, folders or globs, relative to root."""
    val: Paths | None = None
    """Validation files. With none, the end of the training text is held out."""
    test: Paths | None = None
    """Test files."""
    extra_val: dict[str, Paths] | None = None
    """More validation sets, by name."""
    text_field: str = "text"
    """The key or column that holds the text in JSON lines and Parquet."""
    document: Literal["line", "whole"] | None = None
    """Whether a document is a line, or a whole file or record. Unset: whole, but a line for words in a plain
    file and for lm1b."""
    eos: bool = True
    """Put the end symbol after each document, and after each line of words."""
    lowercase: bool = False
    """Lower-case the words."""
    min_count: int | None = None
    """Words or characters seen fewer times in training are unknown. Unset: 1, but 3 for lm1b."""
    max_vocabulary: int | None = None
    """The most symbols to keep, the special ones included."""
    vocabulary_file: str | Path | None = None
    """Use these words: one at the start of each line, in the order of their ids."""
    context_length: int = 0
    """Extra tokens on the left of each row, which are not scored."""
    offset: int = 0
    """The token at which contiguous training starts. It then wraps round, so none is lost."""
    document_ids: bool = False
    """Add each position's document and its place there, for masking attention between documents."""
    scheduler: str | None = None
    """The address of a Dask scheduler to prepare on. Its workers must see the files and cache_dir."""

    path_options = ("train", "val", "test", "extra_val", "vocabulary_file")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, sequence_length=self.sequence_length, min_count=self.min_count)
        require_at_least(0, context_length=self.context_length, offset=self.offset)
        require_at_least(4, max_vocabulary=self.max_vocabulary)
        if self.offset and self._layout != "contiguous":
            raise DataError("offset is for the contiguous layout.")
        if self.train and self.variant not in ("text", "wiki", "git"):
            raise DataError(
                f"train is for your own files (the text variant), and {self.variant} has its own."
            )
        limits = self.min_count or self.max_vocabulary
        if (self.lowercase or self.vocabulary_file) and self._tokenizer != "word":
            raise DataError("lowercase and vocabulary_file are for the word tokeniser.")
        if limits and (self.vocabulary_file or self._tokenizer not in ("word", "character")):
            raise DataError("min_count and max_vocabulary cannot change a vocabulary that is given.")

    @property
    def _layout(self) -> str:
        return self.layout or ("sentences" if self.variant == "lm1b" else "contiguous")

    @property
    def _tokenizer(self) -> str:
        return self.tokenizer or VARIANTS[self.variant].tokenizer

    @property
    def _encoder(self) -> encoders.Encoder:
        if self._tokenizer == "word":
            return encoders.Words(self.lowercase, wrapped=self.variant == "lm1b")
        if self._tokenizer == "character":
            return encoders.Characters(closed=self.variant == "text8")
        if self._tokenizer == "byte":
            return encoders.Bytes()
        version = digest_of([self._tokenizer, [stamp(path) for path in tokenizer_key(self._tokenizer)[1]]])
        return encoders.Pretrained(self._tokenizer, version)

    @property
    def sizes(self) -> dict[str, Any]:
        """The vocabulary's size, what a token is, the left context, and the extra validation sets' names."""
        return super().sizes | {
            "context_length": self.context_length,
            "extra_val": list(self.extra_val or ()),
        }

    @cached_property
    def _symbols(self) -> list[str]:
        return self.vocabulary()

    def tokens(self, split: Stage = "train") -> np.ndarray:
        """All ids of `train`, `val` or `test`, as a read-only memory map."""
        return self.store.array(f"{self.stored_split(split, 'tokens')}.tokens")

    def decode(self, ids: Tensor | np.ndarray | Sequence[int]) -> str:
        """The text of one row of ids. -100 is passed over, and the end of a line of words is a line feed."""
        return self._encoder.text([number for number in map(int, ids) if number != IGNORED], self._symbols)

    def figures(self, batch: Any) -> Figures:
        return text_figures(self, batch)

    def recipe(self) -> Recipe:
        tokenizer, inputs = tokenizer_key(self._tokenizer)
        document = self.document or ("line" if self.variant == "lm1b" else None)
        min_count = self.min_count or (3 if self.variant == "lm1b" else 1)
        options = StoreOptions(
            self.variant,
            tokenizer,
            self.eos,
            self.lowercase,
            min_count,
            self.max_vocabulary,
            document,
            self.text_field,
        )
        root = Path(self.root) if self.root else None
        named = self._named_files(root or Path())
        found = sources.find_files(root, self.variant) if root and not self.train and not self._tar else {}
        if not (root or self.train or VARIANTS[self.variant].sources or self.variant == "synthetic"):
            raise DataError(
                f"The {self.variant} variant reads your own files. Pass root or train (--data.train FILE)."
            )
        files = found | named
        layout = {split: [file.form for file in some] for split, some in files.items()}
        inputs += [file.path for some in files.values() for file in some]
        if root and self._tar:
            inputs += [path for path in (self._tar, root / LM1B_VOCABULARY) if path.exists()]

        def build(writer: StoreWriter, scratch: Path) -> None:
            own = files if "train" in files else self._fetch(scratch) | named
            if "vocabulary" not in named and (self.tokenizer not in (None, "word") or self._shapes_words):
                own = {split: some for split, some in own.items() if split != "vocabulary"}
            own, removed = without_held_out(own)
            writer.count("held-out files left out of training", removed)
            with workers(self.scheduler, scratch) as pool:
                prepare(writer, scratch, own, self._encoder, options, pool)

        key = asdict(options) | {"files": layout, "own_words": self._shapes_words, "reader": _READER_VERSION}
        return Recipe(f"lm-{self.variant}", key, inputs, build)

    @property
    def _shapes_words(self) -> bool:
        """Whether the options ask for a learnt vocabulary, even where the corpus brings one."""
        return bool(self.lowercase or self.min_count or self.max_vocabulary)

    @property
    def _tar(self) -> Path | None:
        return sources.packed_tar(Path(self.root), self.variant) if self.root else None

    def _named_files(self, root: Path) -> Files:
        named: dict[str, Any] = {"train": self.train, "val": self.val, "test": self.test}
        named |= {f"extra{number}": paths for number, paths in enumerate((self.extra_val or {}).values())}
        named["vocabulary"] = self.vocabulary_file
        return {split: expand(paths, root) for split, paths in named.items() if paths}

    def _fetch(self, scratch: Path) -> Files:
        if self.root:
            return sources.unpacked_files(Path(self.root), self.variant, scratch)
        if self.variant != "synthetic":
            return sources.download_files(self.variant, self.cache / "downloads" / self.variant, scratch)
        synthetic.write_corpus(scratch / "raw")
        return sources.find_files(scratch / "raw", self.variant)

    def split(self, stage: Stage) -> Split:
        return self._split(stage, self.stored_split(stage, "tokens"))

    def _split(self, stage: Stage, name: str) -> Split:
        tokens, ends = self.store.array(f"{name}.tokens"), self.store.array(f"{name}.ends")
        special, length = self.store.meta["special"], self.sequence_length
        text = Text(
            tokens, ends, special["end"], special.get("open"), length, self.context_length, self.document_ids
        )
        if self._layout == "shuffled":
            return Split(self.fixed_plan(stage, -(-len(tokens) // length)), text.windows)
        streams = partial(StreamPlan, len(tokens), ends if self._layout == "sentences" else None, length)
        if stage == "train":
            plan = streams(self.batch_size, True, self.shuffle, self.drop_last, self.seed)
        else:
            plan = streams(self.eval_batch_size or _EVALUATION_STREAMS)
        gather = SentenceGather if self._layout == "sentences" else StreamGather
        return Split(plan, PerRank(partial(gather, text, plan, self.offset if stage == "train" else 0)))

    def val_dataloader(self) -> Loader | list[Loader]:
        """With `extra_val`, a list: the main set, then the others in their order."""
        names = ["val", *(f"extra{number}" for number in range(len(self.extra_val or ())))]
        loaders: list[Loader] = [Loader(*self._split("val", name), prefetch=self.prefetch) for name in names]
        return loaders if self.extra_val else loaders[0]
