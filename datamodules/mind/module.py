"""The MIND DataModule."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

import pyarrow as pa

from datamodules.core.describe.statistics import Statistics
from datamodules.core.errors import DataError, require_at_least, require_names
from datamodules.core.module import CorpusDataModule, Split, Stage
from datamodules.core.options import Shapes, option
from datamodules.core.prepare.steps import Step
from datamodules.core.runtime.loader import Loader
from datamodules.core.sampling.plan import FixedPlan
from datamodules.core.storage.store import Store, StoreWriter, digest_of
from datamodules.core.text.choice import TokenizerOption
from datamodules.core.text.tokenizers import WORD
from datamodules.mind import prepare
from datamodules.mind.batches import (
    BatchBuilder,
    ClickGather,
    ExtraHistory,
    ImpressionGather,
    News,
    NewsGather,
    Padding,
)
from datamodules.mind.behaviors import EXTRA_COLUMNS
from datamodules.mind.catalogue import Catalogue
from datamodules.mind.days import split_off_last_day
from datamodules.mind.logs import Log, pair_files
from datamodules.mind.news import LABEL_FIELDS, TEXT_FIELDS
from datamodules.mind.statistics import count_shared_impressions, mind_statistics
from datamodules.mind.variants import VARIANTS


@dataclass(kw_only=True, eq=False)
class MindDataModule(CorpusDataModule):
    """News recommendation on MIND: one training example per click, one evaluation example per impression."""

    variant: Literal["demo", "small", "large", "synthetic"] = "small"
    """Which edition. synthetic generates small fake files."""
    history_length: int = option(50, Shapes.BATCHES)
    """How many of the newest clicks make the history."""
    title_length: int = option(24, Shapes.BATCHES)
    """Tokens kept of a title, a browsed title or a query."""
    negatives: int = option(4, Shapes.ORDER)
    """Unclicked candidates drawn for each click."""
    fields: Sequence[str] = option(("title", "category"), Shapes.FITTED)
    """Any of title, abstract, body, category, subcategory and domain."""
    tokenizer: TokenizerOption = option(WORD, Shapes.FITTED)
    """word, or a Hugging Face name or folder."""
    min_count: int = option(1, Shapes.FITTED)
    """Words seen fewer times in training are unknown."""
    abstract_length: int = option(50, Shapes.BATCHES)
    """Tokens kept of an abstract."""
    body_length: int = option(128, Shapes.BATCHES)
    """Tokens kept of a body."""
    histories: Sequence[str] = option((), Shapes.FITTED)
    """Any of browsing and search, for files with those extra columns."""
    extra_history_length: int = option(20, Shapes.BATCHES)
    """How many of the newest browsed titles or queries are kept."""
    random_articles: int = option(0, Shapes.BATCHES)
    """Random training articles for each example, with their categories, for an auxiliary loss."""
    hold_out_last_day: bool = option(False, Shapes.FITTED)
    """Validate on the last training day, so that dev is used by test alone."""

    corpus = "mind"
    variants = VARIANTS

    def check_options(self) -> None:
        super().check_options()
        require_names("fields", self.fields, TEXT_FIELDS + LABEL_FIELDS)
        require_names("histories", self.histories, EXTRA_COLUMNS)
        if not self.fields:
            raise DataError("fields is empty. Choose at least one, such as title.")
        require_at_least(0, negatives=self.negatives, random_articles=self.random_articles)
        require_at_least(
            1,
            history_length=self.history_length,
            title_length=self.title_length,
            abstract_length=self.abstract_length,
            body_length=self.body_length,
            extra_history_length=self.extra_history_length,
            min_count=self.min_count,
        )

    @property
    def sizes(self) -> dict[str, Any]:
        """The sizes of the vocabularies, and the names of the inputs that batches have."""
        return super().sizes | {
            "fields": list(dict.fromkeys(self.fields)),
            "histories": list(dict.fromkeys(self.histories)),
            "random_articles": self.random_articles,
            "tokenizer": self.setting("tokenizer"),
        }

    @property
    def news_ids(self) -> list[str]:
        """The raw id of each article."""
        self.cached("every split is numbered", self._whole_catalogue)
        catalogue = self._catalogue()
        return self.cached(f"the ids of {len(catalogue)} articles", catalogue.ids.to_pylist)

    def news_dataloader(self, batch_size: int = 1024) -> Loader[News]:
        """Every article in the order of its id, on every rank."""
        news = self._news(self._whole_catalogue())
        return Loader(FixedPlan(news.count, batch_size), news, prefetch=self.prefetch, sharded=False)

    def impression_ids(self) -> pa.Array | None:
        """The raw id of each impression that `predict` reads, if those are not numbers."""
        store = self.store(self.split_for("predict"))
        return store.string_array("impression_name") if "impression_name" in store else None

    def encode(self, records: Any) -> NoReturn:
        raise DataError("MIND's impressions need their news.tsv. Name a folder that has both with predict.")

    # Preparing

    @property
    def _stored_fields(self) -> list[str]:
        """`random_articles` may want the category at any time."""
        return sorted({*self.fields, "category"})

    def read_split(self, sources: Sequence[Any], step: Step) -> Log:
        return Log(step.split, pair_files(sources), self._stored_fields, step)

    def held_out_splits(self, sources: Mapping[str, Sequence[Any]]) -> list[str]:
        if self.hold_out_last_day:
            return ["last_day"]
        if "val" not in sources:
            raise DataError(
                f"The training files have no dev/, valid/ or MIND{self.variant}_dev beside them "
                "to validate on. "
                "Add one, name one with val, or set hold_out_last_day."
            )
        return []

    def hold_out(self, records: Log, splits: Sequence[str], step: Step) -> dict[str, Log]:
        if not splits:
            return {"train": records}
        earlier, last = split_off_last_day(records.behaviors)
        return {
            "train": replace(records, choose=earlier),
            "last_day": replace(records, split="last_day", choose=last),
        }

    def fit_state(self, records: Log, writer: StoreWriter, step: Step) -> None:
        prepare.fit(records, sorted(set(self.histories)), self.min_count, writer)

    def encode_split(self, records: Log, fitted: Store, writer: StoreWriter, step: Step) -> None:
        prepare.encode(records, sorted(set(self.histories)), fitted, writer)

    def count_shared(self, training: Store, held_out: Store) -> int:
        return count_shared_impressions(training, held_out)

    # Batches

    def splits_for(self, stage: Stage) -> list[str]:
        return ["last_day"] if stage == "val" and self.hold_out_last_day else super().splits_for(stage)

    def fallback_message(self, stage: Stage) -> str:
        lacking = "labelled test split" if stage == "test" else "test split"
        reused = "" if self.hold_out_last_day else ", which validation uses too (see hold_out_last_day)"
        return f"There is no {lacking}, so {stage} scores dev{reused}."

    def training_digests(self, store: Store) -> dict[str, str]:
        digests = store.digests()
        news = digests.pop("news")
        return {"the training data's digest": digest_of(digests), "the training articles' digest": news}

    def examples(self, store: Store, stage: Stage) -> Split:
        # The splits are numbered in one order, whichever is used first.
        catalogue = self._catalogue_of([store] if stage == "train" else self.open_stores().values())
        numbers = catalogue.add(store)
        extra_histories = {
            kind: ExtraHistory(store, kind, self.extra_history_length, self.title_length, self._padding)
            for kind in self.histories
        }
        build = BatchBuilder(store, self.history_length, extra_histories, self._news(catalogue), numbers)
        if stage != "train":
            impressions = ImpressionGather(store, build)
            return Split(self.fixed_plan(stage, len(impressions)), impressions)
        if self.random_articles and self.sizes["category"] == 1:
            raise DataError("random_articles needs categories, and no training article has one.")
        clicks = ClickGather(store, build, self.negatives, self.random_articles, self.seed)
        return Split(self.fixed_plan(stage, len(clicks)), clicks)

    def _catalogue(self) -> Catalogue:
        fitted = self.fitted_state
        return self.cached(
            "catalogue", lambda: Catalogue(fitted.string_array("article_ids"), self._stored_fields)
        )

    def _catalogue_of(self, stores: Iterable[Store]) -> Catalogue:
        catalogue = self._catalogue()
        for store in stores:
            catalogue.add(store)
        return catalogue

    def _whole_catalogue(self) -> Catalogue:
        return self._catalogue_of(self.stores_at_hand().values())

    @property
    def _padding(self) -> Padding:
        meta = self.fitted_state.meta
        return Padding(pad=meta["special"]["tokens"]["pad"], closing=meta["added_tokens"][1])

    @property
    def _widths(self) -> dict[str, int]:
        widths = {"title": self.title_length, "abstract": self.abstract_length, "body": self.body_length}
        return {field: width for field, width in widths.items() if field in self.fields}

    def _news(self, catalogue: Catalogue) -> NewsGather:
        widths = self._widths
        if widths and min(widths.values()) <= sum(self.fitted_state.meta["added_tokens"]):
            raise DataError(f"The lengths {widths} leave no room beside the tokeniser's special tokens.")
        labels = [field for field in LABEL_FIELDS if field in self.fields]
        return NewsGather(catalogue, widths, labels, self._padding)

    def statistics(self, batch: Any) -> Statistics:
        catalogue = self._whole_catalogue()
        return mind_statistics(
            self.fitted_state, self.stores_at_hand(), catalogue, self.history_length, self._widths, batch
        )
