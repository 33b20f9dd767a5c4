"""The language-model DataModule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from datamodules.core.describe.statistics import Statistics
from datamodules.core.errors import DataError, require_at_least, require_delimiter
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.options import Shapes, option
from datamodules.core.prepare.steps import Step
from datamodules.core.runtime.loader import Loader, PerRank, gather_of_rank
from datamodules.core.sampling.plan import Shard
from datamodules.core.sources import memory
from datamodules.core.sources.finder import Data
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text import splitters
from datamodules.core.text.choice import TokenizerOption
from datamodules.core.text.tokenizers import WORD, Tokenizer
from datamodules.lm import holdout, parts, prepare
from datamodules.lm.batches import IGNORED, LanguageModelBatch, SentenceGather, StreamGather, Text
from datamodules.lm.excerpts import Excerpt
from datamodules.lm.overlap import count_shared_documents
from datamodules.lm.reader import Reader
from datamodules.lm.records import TextColumn
from datamodules.lm.statistics import text_statistics
from datamodules.lm.streams import StreamPlan
from datamodules.lm.variants import PUBLISHED_TOKENS, VARIANTS, VOCABULARY, VariantName

_EVALUATION_STREAMS = 10
_LM1B_MIN_COUNT = 3
_WORD_SYMBOLS = {"end": "<eos>", "unknown": "<unk>"}
_SENTENCE_MARKS = {"end": "</S>", "unknown": "<UNK>", "start": "<S>"}
_CHARACTER_SYMBOLS = {"end": "\n", "unknown": "\ufffd"}
_CLOSED_ALPHABET = {"end": " "}


@dataclass(kw_only=True, eq=False)
class LanguageModelDataModule(CorpusDataModule):
    """Language modelling: in every layout, each token of a split is a target exactly once."""

    variant: VariantName = "text"
    """Which corpus. text is your own files, and synthetic generates small fake ones."""
    batch_size: int = 32
    """Training rows per step, on each rank."""
    eval_batch_size: int | None = None
    """Evaluation rows: on each rank if shuffled (unset: batch_size), and otherwise in all (unset: 10)."""
    sequence_length: int = option(128, Shapes.BATCHES)
    """Targets in a row."""
    layout: Literal["contiguous", "shuffled", "sentences"] | None = option(None, Shapes.BATCHES)
    """contiguous rows continue the last batch's, shuffled rows stand alone, and sentences packs shuffled
    documents into continuing rows. Unset: sentences for lm1b, and otherwise contiguous."""
    tokenizer: TokenizerOption | None = option(None, Shapes.FITTED)
    """word, character, byte, or a Hugging Face name or folder. Unset: word, but byte for enwik8 and
    character for text8."""
    extra_val: dict[str, Data] | None = option(None, Shapes.FILES, paths=True)
    """More validation sets, by name."""
    text_field: str = option("text", Shapes.STORE)
    """The key or column that holds the text in JSON and in tables."""
    delimiter: str | None = option(None, Shapes.STORE)
    """The character between a table's cells. Unset: a comma, a tab, a semicolon or a bar, whichever fits."""
    quoted: bool | None = option(None, Shapes.STORE)
    """Whether cells may be in CSV quotes. Unset: yes, and between tabs if a CSV writer wrote them."""
    document: Literal["line", "whole"] | None = option(None, Shapes.STORE)
    """Whether a document is a line, or a whole file or record. Unset: whole, but a line for words in a plain
    file and for lm1b."""
    eos: bool = option(True, Shapes.STORE)
    """Put the end symbol after each document, and after each line of words."""
    lowercase: bool = option(False, Shapes.FITTED)
    """Lower-case the words."""
    sentence_marks: bool | None = option(None, Shapes.FITTED)
    """Put each line of words between <S>, which is never scored, and </S>. Unset: only for lm1b."""
    closed_alphabet: bool | None = option(None, Shapes.FITTED)
    """Characters have no unknown symbol, and a space is the end symbol. Unset: only for text8."""
    min_count: int | None = option(None, Shapes.FITTED)
    """Words or characters seen fewer times in training are unknown. Unset: 1, but 3 for lm1b."""
    max_vocabulary: int | None = option(None, Shapes.FITTED)
    """The most symbols to keep, the special ones included."""
    vocabulary_file: str | Path | None = option(None, Shapes.FILES, paths=True)
    """Use these words: one at the start of each line, in the order of their ids."""
    context_length: int = option(0, Shapes.BATCHES)
    """Extra tokens on the left of each row, which are not scored."""
    offset: int = option(0, Shapes.ORDER)
    """The token at which contiguous training starts. It then wraps round, so none is lost."""
    document_ids: bool = option(False, Shapes.BATCHES)
    """Add each position's document and its place there, for masking attention between documents."""
    scheduler: str | None = option(None, Shapes.NOTHING)
    """The address of a Dask scheduler to prepare on. Its workers must see the files and cache_dir."""

    corpus = "lm"
    variants = VARIANTS
    adds_special_tokens = False
    hold_out_may_overlap = True

    def check_options(self) -> None:
        super().check_options()
        require_at_least(1, sequence_length=self.sequence_length, min_count=self.min_count)
        require_at_least(0, context_length=self.context_length, offset=self.offset)
        require_at_least(4, max_vocabulary=self.max_vocabulary)
        require_delimiter(self.delimiter)
        if self.offset and self.setting("layout") != "contiguous":
            raise DataError("offset is for the contiguous layout.")
        if self.extra_val is not None and not isinstance(self.extra_val, dict):
            raise DataError("extra_val has a name for each set of files, such as {'news': 'news.txt'}.")
        tokenizer = self.setting("tokenizer")
        if (self.lowercase or self.vocabulary_file) and tokenizer != WORD:
            raise DataError("lowercase and vocabulary_file are for the word tokeniser.")
        is_given = self.vocabulary_file or tokenizer not in (WORD, "character")
        if is_given and (self.min_count or self.max_vocabulary):
            raise DataError("min_count and max_vocabulary cannot change a vocabulary that is given.")

    # For users

    @property
    def sizes(self) -> dict[str, Any]:
        """The vocabulary's size, what a token is, the left context, and the extra validation sets' names."""
        return super().sizes | {
            "context_length": self.context_length,
            "extra_val": list(self.extra_val or ()),
        }

    def tokens(self, split: Stage = "train") -> np.ndarray:
        """All ids of `train`, `val`, `test` or `predict`, as a read-only memory map."""
        return self.store(self.split_for(split)).array("tokens")

    def decode(self, ids: Tensor | np.ndarray | Sequence[int]) -> str:
        """The text of one row of ids. -100 is passed over, and the end of a line of words is a line feed."""
        scored = [number for number in map(int, ids) if number != IGNORED]
        return self.fitted_tokenizer.decode(scored, self.cached("symbols", self.vocabulary))

    def encode(self, records: Any) -> LanguageModelBatch:
        """All rows that a file of these records would give to predict on. A record may be a bare string."""
        return super().encode(memory.as_records(records, text_key=self.text_field).data)

    # Preparing

    def named_splits(self) -> dict[str, Any]:
        return super().named_splits() | self._extra_splits()

    def _extra_splits(self) -> dict[str, Any]:
        return {f"extra{number}": data for number, data in enumerate((self.extra_val or {}).values())}

    def named_side_files(self) -> dict[str, Any]:
        return {VOCABULARY: self.vocabulary_file}

    def fitting_inputs(self) -> list[str]:
        """A corpus's own list of words gives way to options that ask for a learnt one."""
        asks_to_learn = self.lowercase or self.min_count or self.max_vocabulary
        takes_list = self.vocabulary_file or (self.setting("tokenizer") == WORD and not asks_to_learn)
        return [VOCABULARY] if takes_list else []

    def built_in_tokenizers(self) -> dict[str, Tokenizer]:
        word_symbols = _SENTENCE_MARKS if self.setting("sentence_marks") else _WORD_SYMBOLS
        character_symbols = _CLOSED_ALPHABET if self.setting("closed_alphabet") else _CHARACTER_SYMBOLS
        return {
            WORD: splitters.WordTokenizer(splitters.lowercase if self.lowercase else None, word_symbols),
            "character": splitters.CharacterTokenizer(character_symbols),
            "byte": splitters.ByteTokenizer(),
        }

    def read_split(self, sources: Sequence[Any], step: Step) -> Excerpt:
        column = TextColumn(
            name=self.text_field,
            delimiter=require_delimiter(self.delimiter),
            quoted=self.quoted,
            keeps_every_row=step.split == "predict",
        )
        document = self.setting("document")
        reader = Reader(tokenizer=step.tokenizer, variant=self.variant, document=document, column=column)
        return Excerpt.whole(parts.tokenise(sources, reader, self.eos, step))

    def held_out_splits(self, sources: Mapping[str, Sequence[Any]]) -> list[str]:
        return [] if "val" in sources else [split for split in ("val", "test") if split not in sources]

    def hold_out(self, records: Excerpt, splits: Sequence[str], step: Step) -> dict[str, Excerpt]:
        excerpts = holdout.hold_out(records.files, splits) if splits else {"train": records}
        for split in splits:
            step.count(f"{split} tokens taken from the end of the training text", excerpts[split].size)
        return excerpts

    def fit_state(self, records: Excerpt, writer: StoreWriter, step: Step) -> None:
        word_lists = step.files(VOCABULARY) if self.fitting_inputs() else []
        word_list = word_lists[0] if word_lists else None
        min_count = self.min_count or (_LM1B_MIN_COUNT if self.variant == "lm1b" else 1)
        vocabulary = prepare.fit_vocabulary(records, word_list, min_count, self.max_vocabulary, step)
        vocabulary.save(writer)
        writer.meta["sizes"] = {"vocabulary": vocabulary.size, "unit": step.tokenizer.unit}

    def encode_split(self, records: Excerpt, fitted: Store, writer: StoreWriter, step: Step) -> None:
        prepare.write_split(records, fitted, writer, step)
        writer.meta["variant"] = self.variant  # `count_shared` depends on it, and is remembered by store
        published = PUBLISHED_TOKENS.get(self.variant, {}).get(step.split)
        has_usual_tokens = (
            self.eos and self.setting("tokenizer") == self.chosen_variant().defaults["tokenizer"]
        )
        if published and has_usual_tokens and records.size != published:
            what = f"{step.split} tokens, against the published {published:,}: results are not comparable"
            writer.count(what, records.size)

    def count_shared(self, training: Store, held_out: Store) -> int:
        """A published corpus repeats its headings, and is used as it is."""
        names_files = any(data is not None for data in (self.train, self.val, self.test, self.extra_val))
        if self.chosen_variant().brings_files and not names_files:
            return 0
        has_start = "start" in self.fitted_state.meta["special"]["tokens"]
        return count_shared_documents(training, held_out, has_start=has_start, has_end=self.eos)

    # Batches

    def examples(self, store: Store, stage: Stage) -> Split:
        return self._rows(store, stage, documents=self.document_ids)

    def _rows(self, store: Store, stage: Stage, documents: bool) -> Split:
        special = self.fitted_state.meta["special"]["tokens"]
        text = Text(
            tokens=store.array("tokens"),
            ends=store.array("ends"),
            start=special["end"],
            unscored=special.get("start"),
            length=self.sequence_length,
            context=self.context_length,
            documents=documents,
        )
        layout = self.setting("layout")
        if layout == "shuffled":
            windows = (len(text.tokens) + text.length - 1) // text.length
            return Split(self.fixed_plan(stage, windows), text.windows)

        is_training = stage == "train"
        plan = StreamPlan(
            tokens=len(text.tokens),
            sentence_ends=text.ends if layout == "sentences" else None,
            length=text.length,
            rows=self.batch_size if is_training else self.eval_batch_size or _EVALUATION_STREAMS,
            training=is_training,
            shuffle=is_training and self.shuffle,
            drop_last=is_training and self.drop_last,
            seed=self.seed if is_training else 0,
        )
        gather = SentenceGather if layout == "sentences" else StreamGather
        return Split(plan, PerRank(partial(gather, text, plan, self.offset if is_training else 0)))

    def val_dataloader(self) -> Loader | list[Loader]:
        """With `extra_val`, a list: the main set, then the others in their order."""
        main = self._loader("val")
        others = [self._loader("val", split) for split in self._extra_splits()]
        return [main, *others] if others else main

    def predicted_documents(self, batch: LanguageModelBatch) -> Tensor | None:
        """[B, T], each target's document in the input. -1 on context and padding. None without `predict`."""
        if self.predict is None or self.split_for("predict") != "predict":
            return None
        store = self.store("predict")
        gather = self._rows(store, "predict", documents=True).gather
        gather = gather_of_rank(gather, Shard())  # evaluation rows do not depend on the ranks
        stored = gather(batch.example_id.cpu().numpy(), 0).document.numpy()
        stored[:, : self.context_length] = -1
        numbers = np.where(stored < 0, -1, store.array("input_row").take(stored))
        return torch.from_numpy(numbers).to(batch.targets.device)

    def rows_to_predict(self) -> pa.Table | None:
        """Needed only for documents with no token, whose rows are left empty."""
        store = self.store(self.split_for("predict"))
        if "input_row" not in store or store.meta["input_rows"] == len(store.array("input_row")):
            return None
        numbers = np.arange(store.meta["input_rows"])
        return pa.table({"example_id": pa.array(numbers, mask=~np.isin(numbers, store.array("input_row")))})

    def statistics(self, batch: LanguageModelBatch) -> Statistics:
        stores = self.stores_at_hand()
        training_rows = self.examples(stores["train"], "train").plan.size(world_size=1)
        statistics = text_statistics(self.fitted_state, stores, training_rows * self.sequence_length)
        statistics.decoded = {
            "inputs": self.decode(batch.inputs[0]),
            "targets": self.decode(batch.targets[0]),
        }
        return statistics
