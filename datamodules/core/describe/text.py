"""Puts any corpus's statistics into words."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from torch import Tensor

from datamodules.core.describe.statistics import Statistics
from datamodules.core.errors import DataError, printable
from datamodules.core.runtime.loader import Loader
from datamodules.core.sources.variants import Variant
from datamodules.core.storage.inventory import size_on_disk, spell_size
from datamodules.core.storage.store import Store

_BATCHES_FOR_PADDING = 1000
_MAX_LISTED = 8
_WIDTH = 100


def typical_batch(loader: Loader) -> Any:
    """The second, because batches grouped by length start with the longest."""
    batches = list(islice(loader, 2))
    if not batches:
        raise DataError("drop_last leaves no training batch to describe. Use a smaller batch_size.")
    return batches[-1]


def about(variant: Variant, stores: Sequence[Store]) -> dict[str, Any]:
    folders = list(dict.fromkeys(store.folder for store in stores if store.folder))
    return {
        "licence": "none: the files are generated" if variant.generate else variant.licence,
        "citation": variant.citation,
        "stores": folders[0].parent,
        "size on disk": spell_size(sum(map(size_on_disk, folders))),
    }


def describe(
    title: str,
    facts: Mapping[str, Any],
    sizes: Mapping[str, Any],
    report: Mapping[str, int],
    loaders: Mapping[str, Loader],
    batch: Any,
    statistics: Statistics,
) -> str:
    _add_padding(statistics, loaders["train"])
    totals = {
        "examples": {split: len(loader.dataset) for split, loader in loaders.items()},
        "batches": {split: len(loader) for split, loader in loaders.items()},
    }
    shapes = {
        name: f"{list(tensor.shape)} {str(tensor.dtype).removeprefix('torch.')}"
        for name, tensor in _tensors(batch)
    }
    sections = {
        title: _by_name(facts),
        "Splits": _by_split(totals | statistics.totals, ","),
        "Sizes": _by_name({name: _shortened(size) for name, size in sizes.items()}),
        "Shares": _by_split(statistics.shares, ".2%"),
        "Labels": _by_name({what: _balance(counts) for what, counts in statistics.labels.items()}),
        "Left out or unknown": [f"{count:>11,}  {_ends(what)}" for what, count in report.items()]
        or ["nothing"],
        "A training batch": _by_name(shapes),
        "Its first row": _by_name({name: _ends(text) for name, text in statistics.decoded.items()}),
    }
    blocks = ("\n  ".join([heading, *lines]) for heading, lines in sections.items() if lines)
    return printable("\n\n".join(blocks))


def _add_padding(statistics: Statistics, loader: Loader) -> None:
    padding: Counter[str] = Counter()
    places: Counter[str] = Counter()
    for batch in islice(loader, _BATCHES_FOR_PADDING):
        for name, tensor in _tensors(batch):
            if name.endswith("mask"):
                places[name] += tensor.numel()
                padding[name] += tensor.numel() - int(tensor.count_nonzero())
    for name in places:
        statistics.add_share(f"padding, by {name}", "train", padding[name], places[name])


def _tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif hasattr(value, "_asdict"):
        yield from _tensors(value._asdict(), name)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors(item, f"{name}.{key}" if name else key)


def _by_split(numbers: Mapping[str, Mapping[str, float]], form: str) -> list[str]:
    """A table with a column for each split."""
    splits = list(dict.fromkeys(split for by_split in numbers.values() for split in by_split))
    if not splits:
        return []
    rows = [["", *splits]]
    for what, by_split in numbers.items():
        rows.append([what, *(format(by_split[split], form) if split in by_split else "" for split in splits)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for what, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        lines.append("   ".join([what.ljust(widths[0]), *aligned]).rstrip())
    return lines


def _by_name(values: Mapping[str, Any]) -> list[str]:
    """Each value after its name, wrapped."""
    indent = max(map(len, values), default=0) + 2
    lines = []
    for name, value in values.items():
        width = max(_WIDTH - indent, 40)
        wrapped = textwrap.wrap(str(value), width, break_long_words=False, break_on_hyphens=False)
        for number, line in enumerate(wrapped):
            margin = name if number == 0 else ""
            lines.append(margin.ljust(indent) + line)
    return lines


def _listed(items: Iterable[str], count: int) -> str:
    more = f", and {count - _MAX_LISTED:,} more" if count > _MAX_LISTED else ""
    return ", ".join(islice(items, _MAX_LISTED)) + more


def _shortened(size: Any) -> str:
    if isinstance(size, Mapping):
        return _listed((f"{name} {_shortened(value)}" for name, value in size.items()), len(size))
    if isinstance(size, list):
        return _listed(map(_shortened, size), len(size))
    if isinstance(size, float):
        return f"{size:.4g}"
    return f"{size:,}" if type(size) is int else str(size)


def _balance(counts: Mapping[str, int]) -> str:
    total = sum(counts.values())
    shares = [f"{name} {count / total:.1%}" for name, count in Counter(counts).most_common() if count]
    rarest = f", down to {shares[-1]}" if len(shares) > _MAX_LISTED else ""
    return _listed(shares, len(shares)) + rarest


def _ends(text: str) -> str:
    text = text.replace("\n", "\\n")
    if len(text) > 400:
        return f"{text[:200]} [...] {text[-200:]}"
    return text or "(empty)"
