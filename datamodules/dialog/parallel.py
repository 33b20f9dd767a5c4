"""Parallel files: a context on each line of one, and its reply on the same line of the other.

They spell a turn out again for every later reply, so lines that continue each other become one dialogue.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import quote
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.ragged import Ragged
from datamodules.dialog.dialogues import Dialogues
from datamodules.dialog.lines import END_OF_TURN, Lines

_SPEAKER = r"(?:user|speaker|assistant|system)\d*"
_TAG = rf"(?i)^<(?P<speaker>{_SPEAKER})>"


class _TaggedTurns(NamedTuple):
    """The turns of a file, or of a pair of files one after the other."""

    texts: pa.Array
    """Of each distinct turn."""
    speakers: pa.Array
    codes: np.ndarray
    """Which distinct turn each one is."""


def read_parallel(source: RawFile, target: RawFile) -> Dialogues:
    contexts = Lines.read(source)
    replies = Lines.read(target)
    lone = np.flatnonzero(contexts.partners(replies) < 0)
    if len(lone):
        raise contexts.error(lone[0], f"the same line of {target} is blank.")
    said, lengths = contexts.turns()
    answers, counts = replies.turns()
    several = np.flatnonzero(counts > 1)
    if len(several):
        raise replies.error(several[0], f"a reply is one turn, and this line has {counts[several[0]]}.")
    tagged = _tagged(said.chunks + answers.chunks, [(contexts, lengths), (replies, counts)])

    codes = np.insert(tagged.codes[: len(said)], np.cumsum(lengths), tagged.codes[len(said) :])
    lines = Ragged.from_lengths(codes, lengths + 1)
    longest, dialogue_of_line = np.unique(_longest_continuations(lines), return_inverse=True)
    kept = lines.take(longest)
    return Dialogues(
        texts=tagged.texts.take(kept.values),
        speakers=tagged.speakers.take(kept.values),
        turns=kept.with_values(np.arange(len(kept.values))),
        openings=kept.offsets[:-1] + 1,
        replies=kept.offsets[dialogue_of_line] + lengths,
        records=np.arange(len(lines)),
        record_turns=lengths,
    )


def read_contexts(source: RawFile) -> Dialogues:
    """A file of contexts that have no replies yet."""
    contexts = Lines.read(source)
    said, lengths = contexts.turns()
    tagged = _tagged(said.chunks, [(contexts, lengths)])
    texts = tagged.texts.take(tagged.codes)
    speakers = tagged.speakers.take(tagged.codes)
    return Dialogues.one_per_record(texts, speakers, lengths, is_context=np.ones(len(texts), bool))


def _tagged(turns: list[pa.Array], files: list[tuple[Lines, np.ndarray]]) -> _TaggedTurns:
    """`files` has the lines that `turns` come from, and how many turns each line has."""
    encoded = pa.chunked_array(turns, pa.string()).dictionary_encode().combine_chunks()
    distinct = encoded.dictionary
    codes = encoded.indices.to_numpy()
    speakers = pc.ascii_lower(pc.struct_field(pc.extract_regex(distinct, _TAG), "speaker"))
    texts = pc.utf8_ltrim_whitespace(pc.replace_substring_regex(distinct, "^<[^>]*>", "", max_replacements=1))
    has_second_tag = pc.match_substring_regex(texts, r"(?i)<(?:user|speaker)\d+>")
    faults = {
        "does not start with a speaker tag such as <user0>": speakers.is_null(),
        f"has a second speaker tag, with no {END_OF_TURN} before it": has_second_tag,
    }
    for cause, is_faulty in faults.items():
        start = 0
        for lines, lengths in files:
            own = Ragged.from_lengths(codes[start : start + lengths.sum()], lengths)
            bad = np.flatnonzero(np.asarray(is_faulty)[own.values])
            if len(bad):
                turn = quote(distinct[own.values[bad[0]]])
                raise lines.error(own.rows_of(bad[0]), f"the turn {turn} {cause}.")
            start += len(own.values)
    return _TaggedTurns(texts=texts, speakers=speakers, codes=codes)


def _longest_continuations(lines: Ragged) -> np.ndarray:
    """For each line of turns, the last line of its dialogue.

    A line is continued by one that has its turns as the context. That is the next line if it can be.
    """
    data = lines.values.tobytes()
    size = lines.values.itemsize
    keys = [data[start:stop] for start, stop in pairwise((lines.offsets * size).tolist())]
    adjacent = [False, *(later[:-size] == key for key, later in pairwise(keys)), False]
    last = list(range(len(keys)))
    waiting: dict[bytes, list[int]] = {}
    for line in np.argsort(-lines.lengths, kind="stable").tolist():
        if adjacent[line + 1]:
            last[line] = last[line + 1]
        elif waiting.get(keys[line]):
            last[line] = last[waiting[keys[line]].pop()]
        if not adjacent[line]:
            waiting.setdefault(keys[line][:-size], []).append(line)
    return np.array(last, np.int64)
