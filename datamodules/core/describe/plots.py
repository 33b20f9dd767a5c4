"""Draws any corpus's lengths and frequencies."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.core.describe.statistics import Statistics
from datamodules.core.errors import DataError


def plot(statistics: Statistics, path: str | Path) -> None:
    """A histogram of each length, and each frequency by its rank."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise DataError("A plot needs matplotlib. Install this project with its plot extra.") from None
    panels = [(_draw_lengths, name, counts) for name, counts in statistics.lengths.items()]
    panels += [(_draw_frequencies, name, counts) for name, counts in statistics.frequencies.items()]
    panels = [(draw, name, counts) for draw, name, counts in panels if counts.any()]
    if not panels:
        raise DataError("This corpus gives no lengths or frequencies to plot.")

    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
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
    quantiles = counts.sum() * np.array([0.5, 0.995, 1])
    median, longest_shown, longest = np.searchsorted(np.cumsum(counts), quantiles)
    bin_width = longest_shown // 80 + 1
    first_edge = np.flatnonzero(counts)[0] // bin_width * bin_width
    edges = np.arange(first_edge, longest_shown + bin_width + 1, bin_width)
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
