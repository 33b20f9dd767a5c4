"""The MIND DataModule."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from datamodules.core.console import say
from datamodules.core.describe.statistics import Figures
from datamodules.core.errors import DataError, require_at_least, require_names
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.runtime.loader import Loader
from datamodules.core.sampling.plan import FixedPlan
from datamodules.core.sources.download import download
from datamodules.core.storage.cache import Recipe
from datamodules.core.storage.store import StoreWriter
from datamodules.core.text.tokenizers import WORD, tokenizer_key
from datamodules.mind import sources, synthetic
from datamodules.mind.batches import ClickGather, ExtraHistory, ImpressionGather, News, NewsGather, Users
from datamodules.mind.behaviors import EXTRA_COLUMNS
from datamodules.mind.figures import mind_figures
from datamodules.mind.news import LABEL_FIELDS, TEXT_FIELDS
from datamodules.mind.prepare import StoreOptions, prepare

_READER_VERSION = 1
"""Raise this when the same files would give another store."""


@dataclass(kw_only=True, eq=False)
class MindDataModule(CorpusDataModule):
    """News recommendation on MIND: one training example per click, one evaluation example per impression."""

    variant: Literal["demo", "small", "large", "synthetic"] = "small"
    """Which edition. synthetic generates small fake files."""
    history_length: int = 50
    """How many of the newest clicks make the history."""
    title_length: int = 24
    """Tokens kept of a title, a browsed title or a query."""
    negatives: int = 4
    """Unclicked candidates drawn for each click."""
    fields: Sequence[str] = ("title", "category")
    """Any of title, abstract, body, category, subcategory and domain."""
    tokenizer: str = WORD
    """word, or a Hugging Face name or folder."""
    min_count: int = 1
    """Words seen fewer times in training are unknown."""
    abstract_length: int = 50
    """Tokens kept of an abstract."""
    body_length: int = 128
    """Tokens kept of a body."""
    histories: Sequence[str] = ()
    """Any of browsing and search, for files with those extra columns."""
    extra_history_length: int = 20
    """How many of the newest browsed titles or queries are kept."""
    random_articles: int = 0
    """Random training articles for each example, with their categories, for an auxiliary loss."""
    hold_out_last_day: bool = False
    """Validate on the last training day, so that dev is used by test alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_names("fields", self.fields, TEXT_FIELDS + LABEL_FIELDS)
        require_names("histories", self.histories, EXTRA_COLUMNS)
        if not self.fields:
            raise DataError("fields is empty. Choose at least one, such as title.")
        require_at_least(0, negatives=self.negatives, random_articles=self.random_articles)
        require_at_least(
            1, **{name: value for name, value in self.options.items() if name.endswith("_length")}
        )
        require_at_least(1, min_count=self.min_count)

    @property
    def sizes(self) -> dict[str, Any]:
        """The sizes of the vocabularies, and the names of the inputs that batches have."""
        return super().sizes | {
            "fields": list(dict.fromkeys(self.fields)),
            "histories": list(dict.fromkeys(self.histories)),
            "random_articles": self.random_articles,
            "tokenizer": self.tokenizer,
        }

    @cached_property
    def news_ids(self) -> list[str]:
        """The raw id of each article."""
        return self.store.strings("news.id")

    def news_dataloader(self, batch_size: int = 1024) -> Loader[News]:
        """Every article in the order of its id, on every rank."""
        news = self._news()
        return Loader(FixedPlan(news.count, batch_size), news, prefetch=self.prefetch, sharded=False)

    def figures(self, batch: Any) -> Figures:
        return mind_figures(self, batch)

    def recipe(self) -> Recipe:
        fields = sorted({*self.fields, "category"})
        options = StoreOptions(
            fields, sorted(set(self.histories)), self.tokenizer, self.min_count, self.hold_out_last_day
        )
        tokenizer, inputs = tokenizer_key(self.tokenizer)
        key = asdict(options) | {"tokenizer": tokenizer, "reader": _READER_VERSION}
        found = sources.find_splits(Path(self.root), self.variant) if self.root else {}
        if self.root and "dev" not in found and not self.hold_out_last_day:
            raise DataError(
                f"{self.root} has no dev/, valid/ or MIND{self.variant}_dev to validate on. "
                "Add one, or set hold_out_last_day."
            )
        if found:
            key["files"] = {split: len(files.paths) for split, files in found.items()}
            inputs += [path for files in found.values() for path in files.paths]
        elif self.variant != "synthetic":
            key["files"] = {
                split: source.checksum for split, source in sources.published(self.variant).items()
            }
        name = "mind" if found else f"mind-{self.variant}"

        def build(writer: StoreWriter, scratch: Path) -> None:
            prepare(writer, found or self._fetch(scratch), options)

        return Recipe(name, key, inputs, build)

    def _fetch(self, scratch: Path) -> dict[str, sources.SplitFiles]:
        if self.variant == "synthetic":
            synthetic.write_corpus(scratch, extra_columns=True)
            return sources.find_splits(scratch, self.variant)
        folder, published = self.cache / "downloads" / "mind", sources.published(self.variant)
        return {split: sources.split_files(download(source, folder)) for split, source in published.items()}

    def split(self, stage: Stage) -> Split:
        name, store = self._split_name(stage), self.store
        extra = {
            kind: ExtraHistory(store, f"{name}.{kind}", self.extra_history_length, self.title_length)
            for kind in self.histories
        }
        users = Users(store, name, self.history_length, extra)
        if stage != "train":
            impressions = ImpressionGather(store, name, users, self._news())
            return Split(self.fixed_plan(stage, len(impressions)), impressions)
        if self.random_articles and self.sizes["category"] == 1:
            raise DataError("random_articles needs categories, and no training article has one.")
        clicks = ClickGather(store, users, self._news(), self.negatives, self.random_articles, self.seed)
        return Split(self.fixed_plan(stage, len(clicks)), clicks)

    def _split_name(self, stage: Stage) -> str:
        if stage in ("train", "val"):
            return stage if stage == "train" else "last_day" if self.hold_out_last_day else "dev"
        if ("test.labels" if stage == "test" else "test.candidates") in self.store:
            return "test"
        lacking = "labelled test split" if stage == "test" else "test split"
        if "dev.labels" not in self.store:
            raise DataError(
                f"{self.root} has no {lacking} and no dev split, so {stage} has nothing to score."
            )
        reused = "" if self.hold_out_last_day else ", which validation uses too (see hold_out_last_day)"
        say(f"There is no {lacking}, so {stage} scores dev{reused}.")
        return "dev"

    def _news(self) -> NewsGather:
        widths = {"title": self.title_length, "abstract": self.abstract_length, "body": self.body_length}
        texts = {field: width for field, width in widths.items() if field in self.fields}
        if texts and min(texts.values()) <= sum(self.store.meta["tokenizer"]["added"]):
            raise DataError(f"The lengths {texts} leave no room beside the tokeniser's special tokens.")
        return NewsGather(self.store, texts, [field for field in LABEL_FIELDS if field in self.fields])
