"""Opens what was stored in format 1, where one store held the vocabularies and all splits.

Nothing is rewritten: the fitted state and each split are views of that store's arrays. A checkpoint of format
1 holds only digests, so its fitted state and its hold-out are those of the store that it was trained on.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.core.errors import DataError
from datamodules.core.prepare.preparation import FITTED, Preparation
from datamodules.core.sources.published import Pending
from datamodules.core.storage.cache import cache_folder, open_checked
from datamodules.core.storage.fitted import SavedState
from datamodules.core.storage.store import MANIFEST, DamagedStore, Store, StoreWriter, digest_of
from datamodules.core.text.choice import save_tokenizer

Options = Mapping[str, Any]

_ORIGIN = "format_1_store"
"""In a migrated state's `meta`: the store that its splits come from."""
_CORPORA = ("mind", "criteo", "lm", "dialog", "table")
_SPLIT_NAMES = {"mind": {"val": "dev"}, "criteo": {"test": "unlabelled", "held_out_test": "test"}}
_RULE_FOR_HOLD_OUTS_CHANGED = ("table", "dialog", "lm")
_TOKENIZER_SUFFIXES = (".json", ".txt", ".model", ".tiktoken")


class _Format1Store:
    def __init__(self, folder: Path, corpus: str) -> None:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != 1:
            raise DamagedStore(f"{folder} has another format")
        self.folder = folder
        self.corpus = corpus
        self.options: dict[str, Any] = manifest["key"]["options"]
        self.inputs: list[str] = manifest["key"]["inputs"]
        self.store = Store.open(folder)

    def has_options(self, options: Options) -> bool:
        """Whether it was built with `options`, as far as its key lists them."""
        now = dict(options)
        if self.corpus == "mind":
            now["fields"] = sorted({*options["fields"], "category"})
            now["histories"] = sorted(set(options["histories"]))
        elif self.corpus == "table":
            text = options["text"] or "text"
            now["text"] = [text] if isinstance(text, str) else text
            now["transform"] = options["transform"] and self.options["transform"]
        elif self.corpus == "dialog":
            del now["edges"]  # the key lists the edge files under this name
        elif self.corpus == "lm":
            now["min_count"] = options["min_count"] or (3 if options["variant"] == "lm1b" else 1)
            now["own_words"] = bool(options["lowercase"] or options["min_count"] or options["max_vocabulary"])
        if self.options.get("tokenizer") == "folder":
            now["tokenizer"] = "folder"
        shared = self.options.keys() & now.keys()
        return "binary_dense" not in self.options and all(self.options[name] == now[name] for name in shared)

    def input_digests(self) -> dict[str, list[str]]:
        """Of the user's files, by split. The digests of a tokeniser's folder are under `tokenizer`."""
        files = self.options["files"]
        if self.corpus == "criteo":
            if not self.inputs or any(files[0]):  # downloaded, or all in one archive
                return dict.fromkeys(["train", "unlabelled"], self.inputs) if self.inputs else {}
            counts = {"train": sum(map(len, files[:-1])), "unlabelled": len(files[-1])}
        elif self.corpus == "mind":
            counts = {split: count for split, count in files.items() if isinstance(count, int)}
        elif self.corpus == "dialog":
            counts = {split: sum(map(len, listed)) for split, listed in files.items()}
            counts |= {f"edges.{split}": 1 for split, _ in self.options["edges"]}
        else:
            counts = {split: len(listed) for split, listed in files.items()}
        has_tokenizer_files = self.options.get("tokenizer") == "folder"
        start = len(self.inputs) - sum(counts.values()) if has_tokenizer_files else 0
        digests = {"tokenizer": self.inputs[:start]}
        for split, count in counts.items():
            digests[split] = self.inputs[start : start + count]
            start += count
        return digests

    def has_files(self, preparation: Preparation, role: str, options: Options) -> bool:
        """Whether the files of a split are those that it was built from."""
        sources = preparation.finder.sources(role)
        before = self.input_digests().get(self._name_of(role), [])
        if any(isinstance(source, Pending) for source in sources):
            packed_tar = self.corpus == "lm" and preparation.finder.root
            return not before and not packed_tar and self._has_edition(options)
        now = [source.digest(preparation.cache) for source in sources]
        if self.corpus == "mind":
            return set(now) == set(before)
        return list(dict.fromkeys(now)) == list(dict.fromkeys(before))

    def _has_edition(self, options: Options) -> bool:
        if not self.folder.name.startswith(f"{self.corpus}-{options['variant']}-"):
            return False
        if self.corpus != "criteo" or self.options["files"] == "published":
            return True
        days = sorted(set(options["days"] or range(24)))
        return self.options["files"] in (
            days,
            [options["synthetic_rows"], options["synthetic_cardinalities"]],
        )

    def _name_of(self, split: str) -> str:
        return _SPLIT_NAMES.get(self.corpus, {}).get(split, split)

    def has_hold_out(self, preparation: Preparation) -> bool:
        """Whether the same splits were taken from its training files."""
        had_files = self.input_digests()
        if self.corpus == "criteo":
            return preparation.held_out == ["val", "held_out_test"]
        if any(had_files.get(self._name_of(split)) for split in preparation.held_out):
            return False
        return self.corpus == "mind" or self.took_hold_out == bool(preparation.held_out)

    @property
    def took_hold_out(self) -> bool:
        report = self.store.meta["report"]
        return any("held out for validation" in what or "taken from the end" in what for what in report)

    def fitted(self, origin: Mapping[str, Any]) -> Store:
        meta = self.store.meta
        names = self.store.group("vocabulary").digests()
        special: dict[str, Any] = {name: {"unknown": 0} for name in names}
        fitted_meta: dict[str, Any] = {
            "report": meta["report"],
            "sizes": meta["sizes"],
            _ORIGIN: dict(origin),
        }
        is_words = self.options.get("tokenizer") == "word"
        if self.corpus == "mind":
            special["tokens"] = {"pad": meta["tokenizer"]["pad"], "unknown": 1 if is_words else None}
            fitted_meta["added_tokens"] = meta["tokenizer"]["added"]
        elif self.corpus == "table":
            special["tokens"] = {"pad": meta["pad"], "unknown": 1 if is_words else None}
        elif self.corpus == "lm":
            special["tokens"] = {role.replace("open", "start"): id_ for role, id_ in meta["special"].items()}
        elif self.corpus == "dialog":
            special = dict.fromkeys(names, meta["sizes"]["special"])
            special["speakers"] = {"unknown": meta["sizes"]["speakers"] - 1}
            fitted_meta["own_edges"] = "train.edges" in self.store
        arrays = {name: array for name, array in self.store.arrays.items() if name.startswith("vocabulary.")}
        if self.corpus == "mind":
            ids = self.store.group("news.id").arrays
            arrays |= {f"article_ids.{name}": array for name, array in ids.items()}
        return Store(fitted_meta | {"special": special}, arrays, self.folder).keep_mapped()

    def split(self, split: str) -> Store | None:
        view = self.store.group(self._name_of(split))
        if not view.arrays:
            return None
        is_unlabelled = self.corpus in ("mind", "table") and "labels" not in view and split != "train"
        view.meta = {"report": {}, "unlabelled": is_unlabelled or self._name_of(split) == "unlabelled"}
        if self.corpus == "mind":
            view.arrays |= {
                name: array for name, array in self.store.arrays.items() if name.startswith("news.")
            }
        return view.keep_mapped()

    @property
    def training_digest(self) -> str:
        return digest_of(self.store.group("train").digests())


def _stores(cache: Path, corpus: str) -> Iterator[_Format1Store]:
    if corpus not in _CORPORA:  # what another corpus put in its keys is not known
        return
    for folder in sorted(cache.glob(f"stores/{corpus}-*")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            yield _Format1Store(folder, corpus)


def _is_intact(store: _Format1Store) -> bool:
    try:
        open_checked(store.folder, cache=store.folder.parents[1])
    except DamagedStore:
        return False
    return True


def reuse_store(preparation: Preparation, corpus: str, options: Options) -> None:
    """Use a store of format 1 in place of preparing, unless the files are at hand and are now read better."""
    for store in _stores(preparation.cache, corpus):
        if (
            store.has_options(options)
            and _is_read_alike(store, preparation, options)
            and _has_tokenizer(store, preparation)
            and _has_training(store, preparation, options)
            and _is_intact(store)
        ):
            _use(preparation, store.fitted(_origin(store, preparation)), corpus, options)
            return


def _is_read_alike(store: _Format1Store, preparation: Preparation, options: Options) -> bool:
    if options["encoding"] != "utf-8" or options.get("delimiter") or options.get("transform"):
        return False
    if options.get("minus_one"):
        return False
    training = preparation.finder.sources("train")
    if store.corpus in ("mind", "criteo"):
        return True
    if isinstance(training[0], Pending):
        downloads = preparation.cache / "downloads" / options["variant"]
        names = [file.name.rpartition("/")[2] for file in preparation.finder.variant.downloads]
        is_downloaded = bool(names) and all(any(downloads.rglob(name)) for name in names)
        return store.corpus == "lm" or not is_downloaded
    if store.corpus != "lm" or options["variant"] == "wiki":
        return False
    every_source = [
        source for role in preparation.finder.all_sources for source in preparation.finder.sources(role)
    ]
    has_tables = any(".csv" in source.name or ".tsv" in source.name for source in every_source)
    return not has_tables and (len(training) == 1 or not preparation.held_out)


def _has_tokenizer(store: _Format1Store, preparation: Preparation) -> bool:
    choice = preparation.tokenizer_choice
    if choice is None or store.options["tokenizer"] != "folder":
        return choice is None or choice.value == store.options["tokenizer"]
    if choice.folder is None:
        return False
    files = choice.key(preparation.cache)
    keyed = [files[name] for name in sorted(files) if name.endswith(_TOKENIZER_SUFFIXES) and "/" not in name]
    has_unkeyed_rules = any(name.endswith((".codes", ".spm")) for name in files)
    return keyed == store.input_digests()["tokenizer"] and not has_unkeyed_rules


def _has_training(store: _Format1Store, preparation: Preparation, options: Options) -> bool:
    has_files = all(store.has_files(preparation, role, options) for role in preparation.inputs(FITTED))
    return has_files and store.has_hold_out(preparation)


def _origin(store: _Format1Store, preparation: Preparation) -> dict[str, Any]:
    held_out_rows = store.corpus in _RULE_FOR_HOLD_OUTS_CHANGED and store.took_hold_out
    return {"folder": str(store.folder), "options": dict(preparation.options), "held_out": held_out_rows}


def use_saved_state(preparation: Preparation, saved: SavedState, corpus: str, options: Options) -> None:
    """Give `preparation` the fitted state of a checkpoint of any format."""
    fitted = saved.fitted or _from_its_store(preparation, saved, corpus, options)
    if fitted:
        _use(preparation, fitted, corpus, options)
    else:
        _learn_again(preparation, saved, corpus)


def _from_its_store(
    preparation: Preparation, saved: SavedState, corpus: str, options: Options
) -> Store | None:
    caches = dict.fromkeys([preparation.cache, cache_folder(saved.options.get("cache_dir"))])
    stores = [
        store
        for cache in caches
        for store in _stores(cache, corpus)
        if store.store.group("vocabulary").digests() == saved.vocabularies
        and saved.training_digest in (None, store.training_digest)
        and store.has_options(options)
    ]
    # Stores with one vocabulary may differ in their training rows, and so in their hold-out and statistics.
    with suppress(DataError):  # the files may be gone
        stores = [store for store in stores if _has_training(store, preparation, options)] or stores
    if len({store.training_digest for store in stores}) > 1 and corpus == "table":
        return None
    store = next(filter(_is_intact, stores), None)
    return store.fitted(_origin(store, preparation)) if store else None


def _learn_again(preparation: Preparation, saved: SavedState, corpus: str) -> None:
    """The store is gone. The training files serve in its place if they give the very same state."""
    advice = (
        "The checkpoint is from datamodules 0.2 or earlier, and holds no vocabulary. Put the store "
        "that it was trained on in the cache, or make that again with that release's prepare command."
    )
    try:
        preparation.prepare(["train"])
    except DataError as error:
        raise DataError(f"{advice} Its training files cannot stand in for the store: {error}") from error
    assert preparation.fitted
    if preparation.fitted.group("vocabulary").digests() != saved.vocabularies:
        raise DataError(f"These files and options give another vocabulary than the checkpoint's. {advice}")
    has_same_rows = digest_of(preparation.stores["train"].digests()) == saved.training_digest
    if corpus in _RULE_FOR_HOLD_OUTS_CHANGED and preparation.held_out and not has_same_rows:
        raise DataError(f"These files give another hold-out than the checkpoint was trained with. {advice}")


def _use(preparation: Preparation, fitted: Store, corpus: str, options: Options) -> None:
    preparation.fitted = fitted
    if _ORIGIN in fitted.meta:
        preparation.migrated = partial(_migrated_split, preparation, fitted.meta[_ORIGIN], corpus, options)


def _migrated_split(
    preparation: Preparation, origin: Mapping[str, Any], corpus: str, options: Options, split: str
) -> Store | None:
    """A split as the store of format 1 has it. None if it is to be encoded from its files."""
    if split == "predict":
        return None
    store = _open_origin(preparation.cache, Path(origin["folder"]), corpus)
    is_from_training = preparation.origin(split) == "train"
    inputs = preparation.inputs(split)
    if store and all(
        preparation.options.get(name, value) == value for name, value in origin["options"].items()
    ):
        if is_from_training and _has_training(store, preparation, options):
            return store.split(split)
        if not is_from_training and all(store.has_files(preparation, role, options) for role in inputs):
            is_read_better_now = corpus == "table" and not isinstance(
                preparation.finder.sources(split)[0], Pending
            )
            return None if is_read_better_now else store.split(split)
    if is_from_training and origin["held_out"] and preparation.held_out:
        raise DataError(
            f"The checkpoint's hold-out is in the store {origin['folder']}, which is gone or was made from "
            "other files or options. A new hold-out could score the model on its training rows. Name one "
            "with val."
        )
    return None


def _open_origin(cache: Path, folder: Path, corpus: str) -> _Format1Store | None:
    for place in (cache / "stores" / folder.name, folder):
        with suppress(OSError, ValueError, KeyError, TypeError):
            store = _Format1Store(place, corpus)
            if _is_intact(store):
                return store
    return None


def with_tokenizer_files(preparation: Preparation) -> Store:
    """The fitted state to save. A store of format 1 has no tokeniser's files, and a checkpoint needs them."""
    fitted = preparation.fitted
    assert fitted
    if _ORIGIN not in fitted.meta or "tokenizer_files" in fitted.meta or not preparation.tokenizer_choice:
        return fitted
    writer = StoreWriter()
    writer.meta = {}
    with suppress(DataError):  # it is then loaded by its name when a new file needs it
        save_tokenizer(writer, preparation.tokenizer())
    files = writer.in_memory()
    return Store(fitted.meta | files.meta, fitted.arrays | files.arrays)
