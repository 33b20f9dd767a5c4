"""The dialogue DataModule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from torch import Tensor

from datamodules.core.describe.statistics import Statistics
from datamodules.core.errors import (
    DataError,
    require_at_least,
    require_delimiter,
    require_names,
    require_share,
)
from datamodules.core.formats.chat import ChatColumns
from datamodules.core.formats.reader import format_of, read_columns
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.options import Shapes, option
from datamodules.core.prepare.kept_columns import input_rows
from datamodules.core.prepare.overlap import seen_in
from datamodules.core.prepare.preparation import SPLITS
from datamodules.core.prepare.steps import Step
from datamodules.core.storage.store import Store, StoreWriter
from datamodules.core.text.choice import TokenizerOption
from datamodules.core.text.tokenizers import WORD, Tokenizer
from datamodules.dialog import graphs, holdout, overlap, prepare, reading, vocabularies
from datamodules.dialog.batches import DialogGather
from datamodules.dialog.blocks import SplitBlocks
from datamodules.dialog.edges import edges_role
from datamodules.dialog.examples import Examples
from datamodules.dialog.lines import END_OF_TURN
from datamodules.dialog.statistics import dialog_statistics
from datamodules.dialog.variants import VARIANTS
from datamodules.dialog.vocabularies import SIDES, Vocabularies, nltk_words

_DEFAULT_WORDS = 50_000


@dataclass(kw_only=True, eq=False)
class DialogDataModule(CorpusDataModule):
    """Reply generation: an example is one turn of a dialogue, with the turns before it as its context."""

    variant: Literal["dailydialog", "dialog", "synthetic"] = "dailydialog"
    """dialog is your own files, and synthetic generates small fake ones."""
    batch_size: int = 128
    """Training examples per step, on each rank."""
    layout: Literal["hierarchical", "flat", "graph"] = option("hierarchical", Shapes.BATCHES)
    """A context is [turns, tokens], one sequence, or [turns, tokens] with edges between the turns."""
    tokenizer: TokenizerOption = option(WORD, Shapes.FITTED)
    """word, which is NLTK's, or a Hugging Face name or folder."""
    separate_vocabularies: bool = option(False, Shapes.FITTED)
    """Give contexts and responses a word vocabulary each."""
    min_count: int = option(1, Shapes.FITTED)
    """Words seen fewer times in training are unknown."""
    max_vocabulary: int | None = option(_DEFAULT_WORDS, Shapes.FITTED)
    """The most words to keep, the four special ones included."""
    context_length: int | None = option(None, Shapes.BATCHES)
    """Tokens kept of each context turn (unset: 50) or of a flat context (unset: 150), special ones too."""
    response_length: int = option(30, Shapes.BATCHES)
    """Tokens kept of a response, special ones included."""
    min_turns: int = option(1, Shapes.BATCHES)
    """Leave out the examples whose context has fewer turns, except from the files of predict."""
    max_turns: int = option(64, Shapes.BATCHES)
    """How many of the newest turns make the context."""
    reply_speakers: Sequence[str] | None = option(None, Shapes.BATCHES)
    """Only these speakers' turns are responses, such as ['assistant']. Unset: everyone's."""
    edges: Sequence[str] = option(("chain", "ends"), Shapes.BATCHES)
    """For the graph layout: any of chain, ends, speaker and complete."""
    edge_files: dict[str, str | Path] | None = option(None, Shapes.FILES, paths=True)
    """Your own edges in place of those rules: a JSON lines file for each of train, val, test and predict."""
    keep_overlap: bool = option(False, Shapes.STORE)
    """Keep the training examples that equal a validation or test example."""
    val_share: float = option(0.1, Shapes.FITTED)
    """About this share of the dialogues is held out if there is no validation file."""
    split_seed: int = option(0, Shapes.FITTED)
    """Decides which dialogues those are, with each one's own opening."""
    grouping: Literal["sorting", "none"] = option("sorting", Shapes.ORDER)
    """Whether batches are grouped by turn count and length."""
    keep: Sequence[str] = option((), Shapes.NOTHING)
    """Keys or columns of the chat records in predict, to copy into the prediction file."""
    delimiter: str | None = option(None, Shapes.STORE)
    """For chat records in a delimited file. Unset: a comma, a tab, a semicolon or a bar, whichever fits."""
    quoted: bool | None = option(None, Shapes.STORE)
    """Whether their cells may be in CSV quotes. Unset: yes, and between tabs if a CSV writer wrote them."""

    corpus = "dialog"
    variants = VARIANTS
    reads_splits_at_once = True
    adds_special_tokens = False

    def check_options(self) -> None:
        super().check_options()
        require_at_least(1, min_count=self.min_count, min_turns=self.min_turns, max_turns=self.max_turns)
        require_at_least(3, context_length=self.context_length, response_length=self.response_length)
        require_at_least(5, max_vocabulary=self.max_vocabulary)
        if self.min_turns > self.max_turns:
            raise DataError(f"min_turns is {self.min_turns}, above max_turns, {self.max_turns}.")
        require_share(val_share=self.val_share)
        require_delimiter(self.delimiter)
        require_names("edges", self.edges, graphs.RULES)
        require_names("edge_files", self.edge_files or (), SPLITS)
        if self.edge_files and self.layout != "graph":
            raise DataError("edge_files is for the graph layout (--data.layout graph).")
        if not all(isinstance(path, str | Path) for path in (self.edge_files or {}).values()):
            raise DataError("edge_files takes a path for each split.")
        if isinstance(self.keep, str):
            raise DataError(f"keep is a list of names, such as [{self.keep!r}].")
        shapes_words = self.separate_vocabularies or self.min_count > 1
        if self.tokenizer != WORD and (shapes_words or self.max_vocabulary not in (None, _DEFAULT_WORDS)):
            raise DataError("separate_vocabularies, min_count and max_vocabulary are for the word tokeniser.")

    # For users

    @property
    def sizes(self) -> dict[str, Any]:
        """The numbers of tokens, speakers and labels, the special tokens' ids, and the batches' form."""
        return super().sizes | {
            "separate_vocabularies": self.separate_vocabularies,
            "layout": self.layout,
            "response_length": self.response_length,
        }

    def vocabulary(self, name: str = "response") -> list[str]:
        """The text of each id of the `context`, the `response` or the `speakers`."""
        is_shared = name in SIDES and "vocabulary.tokens" in self.fitted_state
        return super().vocabulary("tokens" if is_shared else name)

    def decode(self, ids: Tensor | np.ndarray | Sequence[int], side: str = "response") -> str:
        """The text of one row of `response`, or with `side="context"` of `context`. `__eou__` parts turns."""
        if side not in SIDES:
            raise DataError(f"side is context or response, not {side!r}.")
        tokenizer, symbols, special = self.cached(
            f"decoding {side}",
            lambda: (self.fitted_tokenizer, self.vocabulary(side), self._vocabularies.special),
        )
        marks = {special["pad"], special["start"], special["end"]}
        numbers = (ids if isinstance(ids, Tensor) else np.asarray(ids)).flatten().tolist()
        turns = [list(run) for is_mark, run in groupby(numbers, marks.__contains__) if not is_mark]
        return f" {END_OF_TURN} ".join(tokenizer.decode(turn, symbols) for turn in turns)

    # Preparing

    def built_in_tokenizers(self) -> Mapping[str, Tokenizer]:
        return {WORD: nltk_words()}

    def named_side_files(self) -> dict[str, Any]:
        return {edges_role(split): path for split, path in (self.edge_files or {}).items()}

    def other_inputs(self, split: str) -> list[str]:
        if split == "train":
            return [edges_role(split), *([] if self.keep_overlap else overlap.HELD_OUT_SPLITS)]
        # A role that the user did not name would be looked for with the training files, which may be gone.
        return [edges_role(split)] if self._has_edge_file(split) else []

    def _has_edge_file(self, split: str) -> bool:
        return split in (self.edge_files or {})

    def _columns(self, split: str) -> ChatColumns:
        delimiter = require_delimiter(self.delimiter)
        return ChatColumns(delimiter=delimiter, quoted=self.quoted, keep_blank_rows=split == "predict")

    def read_split(self, sources: Sequence[Any], step: Step) -> SplitBlocks:
        return reading.read_split(sources, self._columns(step.split), step)

    def held_out_splits(self, sources: Mapping[str, Sequence[Any]]) -> list[str]:
        with_edges = set(self.edge_files or ()) - {"predict"}
        if with_edges and with_edges != set(sources):
            names = ", ".join(split for split in SPLITS if split in sources)
            raise DataError(
                f"edge_files must name {names}. Check {', '.join(sorted(with_edges ^ set(sources)))}."
            )
        return [] if "val" in sources else ["val"]

    def hold_out(self, records: SplitBlocks, splits: Sequence[str], step: Step) -> dict[str, SplitBlocks]:
        shares = {"train": records}
        if splits:
            shares = holdout.hold_out(records, self.val_share, self.split_seed, step)
        if not self.keep_overlap:
            held_out = [shares.get(split) or step.records(split) for split in overlap.HELD_OUT_SPLITS]
            shares["train"] = overlap.without_held_out(shares["train"], held_out, step)
        return shares

    def fit_state(self, records: SplitBlocks, writer: StoreWriter, step: Step) -> None:
        vocabularies.fit(
            records.blocks,
            step.tokenizer,
            writer,
            separate=self.separate_vocabularies,
            min_count=self.min_count,
            max_size=self.max_vocabulary,
        )
        writer.meta["own_edges"] = self._has_edge_file("train")

    def encode_split(self, records: SplitBlocks, fitted: Store, writer: StoreWriter, step: Step) -> None:
        edge_files = step.files(edges_role(records.origin)) if self._has_edge_file(records.origin) else []
        prepare.encode(records.blocks, edge_files, fitted, writer, step)

    def count_shared(self, training: Store, held_out: Store) -> int:
        digests = self.cached(f"examples of {training.digest}", lambda: overlap.example_digests(training))
        return int(seen_in([digests], overlap.example_digests(held_out)).sum())

    # Batches

    @property
    def _vocabularies(self) -> Vocabularies:
        return self.cached("vocabularies", lambda: Vocabularies(self.fitted_state))

    @property
    def _context_length(self) -> int:
        return self.context_length or (150 if self.layout == "flat" else 50)

    def _chosen(self, store: Store) -> Examples:
        speakers = None
        if self.reply_speakers is not None:
            names = self.vocabulary("speakers")
            require_names("reply_speakers", self.reply_speakers, names)
            speakers = [names.index(name) for name in self.reply_speakers]
        return Examples(store, self.min_turns, self.max_turns, speakers)

    def _gather(self, store: Store, split: str) -> DialogGather:
        examples = self._chosen(store)
        if not len(examples):
            raise DataError(f"min_turns and reply_speakers leave no {split} example.")
        if self.layout == "graph" and self.fitted_state.meta["own_edges"] and "edges" not in store:
            raise DataError(
                f"The training dialogues had edges of their own, and those for {split} have none. "
                f"Name their file with {split}, and that of their edges with edge_files."
            )
        return DialogGather(
            examples,
            self._vocabularies,
            layout=self.layout,
            context_length=self._context_length,
            response_length=self.response_length,
            rules=self.edges,
        )

    def examples(self, store: Store, stage: Stage) -> Split:
        gather = self._gather(store, stage)
        if self.grouping == "none":
            return Split(self.fixed_plan(stage, len(gather.examples)), gather)
        classes = gather.examples.classes(self.layout == "flat", self._context_length)
        return Split(self.grouped_plan(stage, classes, exact=True), gather)

    def rows_to_predict(self) -> pa.Table | None:
        if not self.keep:
            return None
        is_named = self.split_for("predict") == "predict"
        sources = list(self.raw_sources("predict")) if is_named else []
        if not sources or any(format_of(source) == "text" for source in sources):
            raise DataError("keep copies from chat records. Name those with predict, or leave keep out.")
        wanted = replace(
            self._columns("predict"),
            required=self.keep,
            lists=self.keep,
            verbatim=True,
            hint="Choose with keep.",
        )
        blocks = (cells for source in sources for cells in read_columns(source, wanted))
        total = len(self.store("predict").array("replies"))
        return input_rows(blocks, self.keep, np.arange(total), total, is_hold_out=False)

    # Reporting

    def report_of(self, split: str, store: Store) -> dict[str, int]:
        limits = (self.layout == "flat", self._context_length, self.response_length)
        choice = (self.min_turns, self.max_turns, self.reply_speakers)

        def count() -> dict[str, int]:
            examples = self._chosen(store)
            left_out = {"examples left out by min_turns or reply_speakers": examples.left_out}
            return left_out | examples.count_cut(*limits)

        counts = self.cached(f"counts of {store.digest} {limits} {choice}", count)
        return store.meta["report"] | {f"{split} {what}": number for what, number in counts.items()}

    def statistics(self, batch: Any) -> Statistics:
        gathers = {split: self._gather(store, split) for split, store in self.stores_at_hand().items()}
        statistics = dialog_statistics(gathers, self.sizes, self.vocabulary("speakers"))
        statistics.decoded["context"] = self.decode(batch.context[0], "context")
        statistics.decoded["response"] = self.decode(batch.response[0])
        return statistics
