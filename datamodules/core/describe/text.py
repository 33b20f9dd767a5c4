"""Words and draws any corpus's figures."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from datamodules.core.describe.statistics import Figures
from datamodules.core.errors import DataError, printable
from datamodules.core.runtime.loader import Loader
from datamodules.core.storage.inventory import size_on_disk, spell_size

_BATCHES = 1000
"""The padding is counted over at most this many."""
_MOST_LISTED, _WIDTH = 8, 100


def typical_batch(loader: Loader) -> Any:
    """The second, because batches grouped by length start with the longest."""
    if not (batches := list(islice(loader, 2))):
        raise DataError("drop_last leaves no training batch to describe. Use a smaller batch_size.")
    return batches[-1]


def describe(data: Any, loaders: Mapping[str, Loader], batch: Any, figures: Figures) -> str:
    masks: dict[str, Counter[bool]] = {}
    for some in islice(loaders["train"], _BATCHES):
        for name, tensor in _tensors(some):
            if name.endswith("mask"):
                real = int(tensor.count_nonzero())
                masks.setdefault(name, Counter()).update({True: real, False: tensor.numel() - real})
    for name, counts in masks.items():
        figures.share(f"padding, by {name}", "train", counts[False], counts.total())

    totals = {
        "examples": {split: len(loader.dataset) for split, loader in loaders.items()},
        "batches": {split: len(loader) for split, loader in loaders.items()},
    }
    about = {"licence": figures.licence, "citation": figures.citation, "store": data.store.folder}
    about["size on disk"] = spell_size(size_on_disk(data.store.folder))
    shapes = {n: f"{list(t.shape)} {str(t.dtype).removeprefix('torch.')}" for n, t in _tensors(batch)}
    sections = {
        type(data).__name__: _named(about),
        "Splits": _by_split(totals | figures.totals, ","),
        "Sizes": _named({name: _short(size) for name, size in data.sizes.items()}),
        "Shares": _by_split(figures.shares, ".2%"),
        "Labels": _named({what: _balance(counts) for what, counts in figures.labels.items()}),
        "Left out or unknown": [f"{n:>11,}  {what}" for what, n in data.report.items()] or ["nothing"],
        "A training batch": _named(shapes),
        "Its first row": _named({name: _ends(text) for name, text in figures.decoded.items()}),
    }
    blocks = ("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)
    return printable("\n\n".join(blocks))


def _tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping) or hasattr(value, "_asdict"):
        for key, item in (value if isinstance(value, Mapping) else value._asdict()).items():
            yield from _tensors(item, f"{name}.{key}" if name else key)


def _by_split(numbers: Mapping[str, Mapping[str, float]], form: str) -> list[str]:
    if not (splits := list(dict.fromkeys(split for own in numbers.values() for split in own))):
        return []
    rows = [["", *splits]]
    rows += [
        [what, *(format(own[s], form) if s in own else "" for s in splits)] for what, own in numbers.items()
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["   ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]


def _named(values: Mapping[str, Any]) -> list[str]:
    indent, lines = max(map(len, values), default=0) + 2, []
    for name, value in values.items():
        wrapped = textwrap.wrap(
            str(value), max(_WIDTH - indent, 40), break_long_words=False, break_on_hyphens=False
        )
        lines += [("" if number else name).ljust(indent) + line for number, line in enumerate(wrapped)]
    return lines


def _listed(items: Iterable[str], count: int) -> str:
    more = f", and {count - _MOST_LISTED:,} more" if count > _MOST_LISTED else ""
    return ", ".join(islice(items, _MOST_LISTED)) + more


def _short(size: Any) -> str:
    if isinstance(size, Mapping):
        return _listed((f"{name} {_short(value)}" for name, value in size.items()), len(size))
    if isinstance(size, list):
        return _listed(map(_short, size), len(size))
    return f"{size:,}" if type(size) is int else f"{size:.4g}" if isinstance(size, float) else str(size)


def _balance(counts: Mapping[str, int]) -> str:
    ranked, total = [item for item in Counter(counts).most_common() if item[1]], sum(counts.values())
    shares = [f"{name} {count / total:.1%}" for name, count in ranked]
    return _listed(shares, len(shares)) + (f", down to {shares[-1]}" if len(shares) > _MOST_LISTED else "")


def _ends(text: str) -> str:
    text = text.replace("\n", "\\n")
    return (text if len(text) <= 400 else f"{text[:200]} [...] {text[-200:]}") or "(empty)"


def plot(figures: Figures, path: str | Path) -> None:
    """A histogram of each length, and each frequency by its rank."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise DataError("A plot needs matplotlib. Install this project with its plot extra.") from None
    panels = [(_draw_lengths, *item) for item in figures.lengths.items() if item[1].any()]
    panels += [(_draw_frequencies, *item) for item in figures.frequencies.items() if item[1].any()]
    if not panels:
        raise DataError("This corpus gives no lengths or frequencies to plot.")
    columns = len(panels) if len(panels) < 4 else 2 if len(panels) == 4 else 3
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(4.4 * columns, 3.3 * rows), layout="constrained")
    for number, (draw, name, counts) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes, name, counts)
    try:
        figure.savefig(Path(path).expanduser(), dpi=110)
    except (OSError, ValueError) as error:
        raise DataError(f"Could not write {path}: {error}") from error


def _draw_lengths(axes: Any, name: str, counts: np.ndarray) -> None:
    """The longest half percent would squeeze the rest, so the title tells of them."""
    median, shown, longest = np.searchsorted(np.cumsum(counts), counts.sum() * np.array([0.5, 0.995, 1]))
    step = shown // 80 + 1
    edges = np.arange(np.flatnonzero(counts)[0] // step * step, shown + step + 1, step)
    heights = np.add.reduceat(np.append(counts[: edges[-1]], 0), edges[:-1])
    axes.stairs(heights, edges - 0.5, fill=True)
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1, nbins=6)
    axes.set(title=f"median {median:,}, largest {longest:,}", xlabel=name, ylabel="count")


def _draw_frequencies(axes: Any, name: str, counts: np.ndarray) -> None:
    ranked = np.sort(counts[counts > 0])[::-1]
    ranks = np.unique(np.geomspace(1, len(ranked), 400).round().astype(int))
    axes.plot(ranks, ranked[ranks - 1], ".-", markersize=3, color="C1")
    if len(ranked) > 100:
        axes.set(xscale="log", yscale="log")
    else:
        axes.set_ylim(bottom=0)
    axes.set(title=f"{len(ranked):,} distinct", xlabel=f"{name}, by rank", ylabel="occurrences")
