"""Reads word vectors in GloVe's format: on each line, a word and its numbers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from datamodules.core.errors import DataError, bad_line
from datamodules.core.formats.lines import read_blocks
from datamodules.core.sources.files import RawFile


def read_glove(path: str | Path, words: Sequence[str], width: int) -> dict[int, list[float]]:
    """The vector of each of `words` that the file has, by the word's id.

    A word takes its own spelling's vector, or else that of the first spelling in another letter case.
    """
    file = RawFile(Path(path).expanduser())
    ids = {word: number for number, word in enumerate(words)}
    vectors: dict[int, list[float]] = {}
    width_is_checked = False
    for line_number, word, numbers in _entries(file):
        word_id = ids.get(word, ids.get(word.lower()))
        if width_is_checked:
            is_wanted = word_id is not None and (word in ids or word_id not in vectors)
            if not is_wanted:
                continue
            if len(numbers.split()) > width:
                continue  # a phrase with spaces in it, as glove.840B has
        elif word.isdigit() and numbers.strip().isdigit():
            continue  # word2vec's header

        vector = _parse_vector(numbers, width, file, line_number)
        width_is_checked = True
        if word_id is not None:
            vectors[word_id] = vector
    if not vectors:
        raise DataError(f"{file} has no vector for any word of the vocabulary.")
    return vectors


def _entries(file: RawFile) -> Iterator[tuple[int, str, str]]:
    """The number, the word and the rest of each line that has more than a word."""
    for block in read_blocks(file):
        lines = block.decode().split("\n")
        for line_number, line in enumerate(lines, start=block.first_line):
            spaced = line.strip(" \t").replace("\t", " ", 1)
            word, _, numbers = spaced.partition(" ")
            if numbers:
                yield line_number, word, numbers


def _parse_vector(numbers: str, width: int, file: RawFile, line_number: int) -> list[float]:
    values = numbers.split()
    if len(values) != width:
        raise bad_line(file, line_number, f"the vector has {len(values)} values, and embedding is {width}.")
    try:
        return [float(value) for value in values]
    except ValueError:
        raise bad_line(file, line_number, "the vector holds something that is not a number.") from None
