"""DailyDialog's format: a dialogue on each line, and files with a label for each turn."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import quote
from datamodules.core.formats.blocks import Count
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.ragged import Ragged
from datamodules.core.text.vocabulary import split_distinct
from datamodules.dialog.dialogues import LABELS, NO_LABEL, Dialogues
from datamodules.dialog.lines import END_OF_TURN, Lines

_SPEAKERS = pa.array(["user0", "user1"])


def read_daily(
    file: RawFile, label_files: Mapping[str, RawFile], count: Count, to_predict: bool
) -> Dialogues:
    """Two speakers take turns. A line to predict on may be a single turn, which needs no mark."""
    lines = Lines.read(file)
    texts, lengths = lines.turns()
    unmarked = pc.index(pc.match_substring(lines.texts, END_OF_TURN), False).as_py()
    if unmarked >= 0 and lines.texts[unmarked].as_py().startswith(('{"', "[{")):
        raise lines.error(unmarked, "this is JSON. Give a file of chat records the ending .jsonl or .json.")
    if unmarked >= 0 and not to_predict:
        raise lines.error(unmarked, f"there is no {END_OF_TURN}, which should end each turn.")
    places = Ragged.ranges(np.zeros_like(lengths), lengths).values
    dialogues = Dialogues.one_per_record(texts.combine_chunks(), _SPEAKERS.take(places % 2), lengths)
    for kind, label_file in label_files.items():
        dialogues.labels[kind] = _labels(kind, Lines.read(label_file), lines, lengths, count)
    return dialogues


def _labels(kind: str, own: Lines, dialogues: Lines, lengths: np.ndarray, count: Count) -> np.ndarray:
    rows = dialogues.partners(own)
    known = LABELS[kind]
    spaced = pc.replace_substring_regex(own.texts.combine_chunks(), "[,;]", " ")
    spellings, found = split_distinct(pc.utf8_split_whitespace(spaced))
    places = pc.index_in(spellings, pa.array(map(str, known))).fill_null(-1).to_numpy().take(found.values)
    wrong = np.flatnonzero(places < 0)
    if len(wrong):
        label = quote(spellings[found.values[wrong[0]]])
        raise own.error(
            found.rows_of(wrong[0]), f"{label} is not one of the {kind}, {known[0]} to {known[-1]}."
        )
    fits = np.append(found.lengths, -1)[rows] == lengths
    misfits = np.flatnonzero(~fits)
    if len(misfits):
        first = f"{dialogues.file.name}, line {dialogues.numbers[misfits[0]]}"
        count(
            f"dialogues whose {kind} do not match their turns, and are masked (first: {first})", len(misfits)
        )
    labels = np.full(lengths.sum(), NO_LABEL, np.int8)
    labels[fits.repeat(lengths)] = found.with_values(places + known.start).take(rows[fits]).values
    return labels
