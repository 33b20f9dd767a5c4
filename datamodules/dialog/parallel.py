"""Parallel files: a context on each line of one, and its reply on the same line of the other.

They spell a turn out again for every later reply, so lines that continue each other become one dialogue.
"""

from itertools import pairwise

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


def read_parallel(source: RawFile, target: RawFile) -> Dialogues:
    contexts, replies = Lines.read(source), Lines.read(target)
    if len(lone := np.flatnonzero(contexts.partners(replies) < 0)):
        raise contexts.error(lone[0], f"the same line of {target} is blank.")
    (said, lengths), (answers, counts) = contexts.turns(), replies.turns()
    if len(several := np.flatnonzero(counts > 1)):
        raise replies.error(several[0], f"a reply is one turn, and this line has {counts[several[0]]}.")
    encoded = pa.chunked_array(said.chunks + answers.chunks, pa.string()).dictionary_encode().combine_chunks()
    distinct, codes = encoded.dictionary, encoded.indices.to_numpy()
    speakers = pc.ascii_lower(pc.struct_field(pc.extract_regex(distinct, _TAG), "speaker"))
    texts = pc.utf8_ltrim_whitespace(pc.replace_substring_regex(distinct, "^<[^>]*>", "", max_replacements=1))
    faults = {
        "does not start with a speaker tag such as <user0>": speakers.is_null(),
        f"has a second speaker tag, with no {END_OF_TURN} before it": pc.match_substring_regex(
            texts, r"(?i)<(?:user|speaker)\d+>"
        ),
    }
    context_codes = Ragged.from_lengths(codes[: len(said)], lengths)
    for cause, faulty in faults.items():
        if len(bad := np.flatnonzero(faulty.to_numpy(zero_copy_only=False)[codes])):
            message = f"the turn {quote(distinct[codes[bad[0]]])} {cause}."
            if bad[0] < len(said):
                raise contexts.error(context_codes.rows_of(bad[0]), message)
            raise replies.error(bad[0] - len(said), message)

    lines = Ragged.from_lengths(
        np.insert(context_codes.values, context_codes.offsets[1:], codes[len(said) :]), lengths + 1
    )
    longest, dialogue = np.unique(_longest_continuations(lines), return_inverse=True)
    kept = lines.take(longest)
    turns = kept.with_values(np.arange(len(kept.values)))
    return Dialogues(
        texts.take(kept.values),
        speakers.take(kept.values),
        turns,
        replies=turns.offsets[dialogue] + lengths,
        records=np.arange(len(lines)),
        record_turns=lengths,
    )


def _longest_continuations(lines: Ragged) -> np.ndarray:
    """For each line of turns, the last line of its dialogue.

    A line is continued by one that has its turns as the context. That is the next line if it can be.
    """
    data, size = lines.values.tobytes(), lines.values.itemsize
    keys = [data[start:stop] for start, stop in pairwise((lines.offsets * size).tolist())]
    adjacent = [False, *(later[:-size] == key for key, later in pairwise(keys)), False]
    last, waiting = list(range(len(keys))), dict[bytes, list[int]]()
    for line in np.argsort(-lines.lengths, kind="stable").tolist():
        if adjacent[line + 1]:
            last[line] = last[line + 1]
        elif elsewhere := waiting.get(keys[line]):
            last[line] = last[elsewhere.pop()]
        if not adjacent[line]:
            waiting.setdefault(keys[line][:-size], []).append(line)
    return np.array(last, np.int64)
