"""Runs every benchmark, each in its own process, and writes `results.md` and `results.png`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import HEADER, RESULTS_VARIABLE, WORK, Result

TITLES = {
    "mind": "MIND",
    "criteo": "Criteo",
    "lm": "Language models",
    "table": "Tables",
    "dialog": "Dialogue",
    "interfaces": "Interfaces",
}


def measure(name: str, sections: list[str]) -> list[Result]:
    with tempfile.NamedTemporaryFile("r") as file:
        command = [sys.executable, "-m", f"benchmarks.{name}", *sections]
        status = subprocess.call(command, env=os.environ | {RESULTS_VARIABLE: file.name})
        failure = [Result("the rest", f"failed with status {status}")] if status else []
        return [Result(*json.loads(line)) for line in file] + failure


def write_table(results: dict[str, list[Result]], path: Path) -> None:
    parts = ["# Results", "Written by `python -m benchmarks`. [Benchmarks](benchmarks.md) has the method."]
    parts.append(f"![Each ratio to its peer]({path.stem}.png)")
    for title, own in results.items():
        parts += [f"## {title}", "\n".join([HEADER, *map(Result.row, own)])]
    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def draw(results: dict[str, list[Result]], path: Path) -> None:
    figure = Figure(
        figsize=(9, 1.2 + 0.27 * sum(bool(r.ratio) for own in results.values() for r in own)),
        layout="constrained",
    )
    axes = figure.add_subplot(xscale="log", xlabel="times as fast as the peer (a black mark is the target)")
    for title, own in results.items():
        if raced := [result for result in own if result.ratio]:
            names = [f"{title}: {result.job.replace('`', '')}" for result in raced]
            bars = axes.barh(names, [(result.ratio or 1) - 1 for result in raced], left=1)
            axes.plot([float(result.target[:-1]) for result in raced], names, "k|", markersize=13)
            for bar, result in zip(bars, raced, strict=True):
                end = 1.06 * max(result.ratio or 1, float(result.target[:-1]))
                axes.text(end, bar.get_center()[1], f"{result.ratio:.1f}x", va="center", fontsize=9)
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.01)
    axes.invert_yaxis()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--all", action="store_true", help="Add the slow sections: full sizes and training.")
    parser.add_argument("--output", type=Path, default=WORK, help="The folder to write in.")
    options = parser.parse_args()
    found = {title: measure(name, ["all"] * options.all) for name, title in TITLES.items()}
    options.output.mkdir(parents=True, exist_ok=True)
    write_table(found, options.output / "results.md")
    draw(found, options.output / "results.png")
    print(f"Wrote results.md and results.png in {options.output}")
    sys.exit(any(result.ours.startswith("failed") for own in found.values() for result in own))
