"""The symbols of a word or character corpus: learnt from the training tokens, or read from a file."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.sources.files import RawFile, numbered_lines
from datamodules.core.text.vocabulary import Vocabulary


def learn_symbols(
    counts: Iterable[tuple[pa.Array, np.ndarray]],
    special: Mapping[str, str],
    min_count: int,
    most: int | None,
) -> pa.Array:
    """The special symbols, then the others by falling count, as an adaptive softmax wants them."""
    first, entries = (
        pa.array(special.values(), pa.string()),
        Vocabulary.fit(counts, min_count=min_count).entries,
    )
    return pa.concat_arrays([first, entries.filter(pc.invert(pc.is_in(entries, first)))])[:most]


def read_symbols(file: RawFile, special: Mapping[str, str]) -> pa.Array:
    """The first word of each line, in the file's order, then any special symbol that it lacks."""
    lines: dict[str, int] = {}
    for number, line in numbered_lines(file):
        for word in line.split()[:1]:
            if lines.setdefault(word, number) != number:
                raise bad_line(file, number, f"{quote(word)} is also on line {lines[word]}.")
    if not lines:
        raise DataError(f"{file} is empty.")
    return pa.array([*lines, *(symbol for symbol in special.values() if symbol not in lines)], pa.string())
