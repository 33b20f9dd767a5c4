"""A user's own graphs: one JSON record for each line of a split's dialogues or contexts."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.formats.json_files import json_records
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.ragged import Ragged

_HEAVIEST = float(np.finfo(np.float32).max)


class _Graph(NamedTuple):
    sources: list[int]
    targets: list[int]
    weights: list[float]


def edges_role(split: str) -> str:
    """What the finder calls a split's edge files."""
    return f"edges.{split}"


def read_edges(files: Sequence[RawFile], record_turns: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """Each record's [edges, 2] turns, and the weights of all edges."""
    ends = [np.empty((0, 2), np.int32)]
    weights = [np.empty(0, np.float32)]
    lengths: list[int] = []
    for file in files:
        for line_numbers, records in json_records(file):
            block = _Graph(sources=[], targets=[], weights=[])
            for number, record in zip(line_numbers, records, strict=True):
                if len(lengths) == len(record_turns):
                    raise bad_line(file, number, f"the split has only {len(lengths):,} lines of dialogue.")
                try:
                    graph = _checked(record, int(record_turns[len(lengths)]))
                except ValueError as error:
                    raise bad_line(file, number, f"{error}.") from None
                block.sources.extend(graph.sources)
                block.targets.extend(graph.targets)
                block.weights.extend(graph.weights)
                lengths.append(len(graph.sources))
            ends.append(np.array([block.sources, block.targets], np.int32).T)
            weights.append(np.array(block.weights, np.float32))
    if len(lengths) < len(record_turns):
        names = " with ".join(map(str, files))
        raise DataError(f"{names} has {len(lengths):,} graphs, for {len(record_turns):,} lines of dialogue.")
    return Ragged.from_lengths(np.concatenate(ends), np.array(lengths)), np.concatenate(weights)


def _checked(record: dict[str, Any], turns: int) -> _Graph:
    """A graph on `turns` turns. A ValueError says what is wrong."""
    match record.get("edge_index"):
        case [list(sources), list(targets)] if len(sources) == len(targets):
            weights = record.get("edge_weight", [1] * len(sources))
        case _:
            raise ValueError('"edge_index" must be two lists of one length: the sources and the targets')
    for turn in sources + targets:
        is_whole_number = type(turn) in (int, float) and turn % 1 == 0
        if not is_whole_number:
            raise ValueError(f'{quote(json.dumps(turn))} in "edge_index" is not a whole number')
        if not 0 <= turn < turns:
            raise ValueError(f"an edge names turn {quote(turn)}, and the {turns} turns are numbered from 0")
    one_for_each_edge = isinstance(weights, list) and len(weights) == len(sources)
    if not one_for_each_edge or not all(map(_is_weight, weights)):
        raise ValueError('"edge_weight" must be one finite number for each edge')
    return _Graph(sources=sources, targets=targets, weights=weights)


def _is_weight(value: Any) -> bool:
    """Whether `value` is a finite number that float32 can hold. `isinstance` would let a bool pass."""
    return type(value) in (int, float) and abs(value) <= _HEAVIEST
