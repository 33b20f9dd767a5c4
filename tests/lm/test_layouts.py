from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from datamodules import DataError, LanguageModelDataModule
from datamodules.core.sampling.plan import FixedPlan, Shard
from datamodules.lm.batches import SentenceGather, StreamGather, Text
from datamodules.lm.streams import StreamPlan
from tests.lm.files import by_row, write, write_layout

START = 0
lengths = st.lists(st.integers(1, 9), min_size=1, max_size=30)
small = st.integers(1, 4)


def numbered(sentences, length, context=0):
    """Token i is the number i + 1, so each shows its place."""
    ends = np.cumsum(sentences)
    return Text(np.arange(1, ends[-1] + 1), ends, START, None, length, context, documents=False)


def epoch_of(layout, text, rows, world, epoch, training=True):
    """Each rank's batches."""
    if layout == "shuffled":
        plan = FixedPlan(-(-len(text.tokens) // text.length), rows, shuffle=training)
        gather = text.windows
    else:
        ends = text.ends if layout == "sentences" else None
        assume(not training or len(text.tokens if ends is None else ends) >= rows * world)
        plan = StreamPlan(len(text.tokens), ends, text.length, rows, training, shuffle=training)
        gather = (StreamGather if ends is None else SentenceGather)(text, plan, 0, Shard(0, world))
    ranks = [[gather(ids, epoch) for ids in plan.batches(epoch, Shard(rank, world))] for rank in range(world)]
    assert {len(batches) for batches in ranks} == {plan.steps(world)}
    return ranks


@pytest.mark.parametrize("layout", ["contiguous", "shuffled", "sentences"])
@given(lengths, st.integers(1, 7), st.integers(0, 9), small, small, st.integers(0, 2), st.booleans())
def test_every_token_is_a_target_once(layout, sentences, length, context, rows, world, epoch, training):
    text = numbered(sentences, length, context)
    batches = [batch for rank in epoch_of(layout, text, rows, world, epoch, training) for batch in rank]
    inputs, targets = (
        torch.cat([getattr(batch, field) for batch in batches]) for field in ("inputs", "targets")
    )
    scored = targets != -100
    assert sorted(targets[scored].tolist()) == text.tokens.tolist()
    assert inputs.shape[1] == context + length
    assert not scored[:, :context].any()
    if layout == "sentences":
        scored &= ~torch.isin(targets, torch.from_numpy(text.ends + 1))
    assert torch.equal(inputs[scored], targets[scored] - 1)


@pytest.mark.parametrize("layout", ["contiguous", "sentences"])
@given(lengths, st.integers(1, 7), small, small, st.integers(0, 2))
def test_each_row_continues_the_last_batchs(layout, sentences, length, rows, world, epoch):
    text = numbered(sentences, length)
    for batches in epoch_of(layout, text, rows, world, epoch):
        assert [batch.reset.tolist() for batch in batches] == [
            [not step] * rows for step in range(len(batches))
        ]
        for inputs, targets in zip(by_row(batches, "inputs"), by_row(batches, "targets"), strict=True):
            count = int((targets != -100).sum())
            assert (targets[count:] == -100).all()
            assert (inputs[1:count] == targets[: count - 1])[targets[1:count] != 1].all()
            if layout == "sentences":  # whole sentences only
                found, place, whole = (
                    targets[:count].tolist(),
                    0,
                    dict(zip(accumulate([1, *sentences]), sentences, strict=False)),
                )
                while place < count:
                    first = found[place]
                    assert found[place : place + whole[first]] == list(range(first, first + whole[first]))
                    place += whole[first]


@pytest.mark.parametrize("layout", ["contiguous", "sentences"])
@given(lengths, st.integers(1, 7), small, small)
def test_evaluation_streams_do_not_depend_on_the_devices(layout, sentences, length, rows, world):
    text = numbered(sentences, length)
    (alone,), ranks = (epoch_of(layout, text, rows, count, 0, training=False) for count in (1, world))
    assert torch.equal(torch.cat([by_row(batches, "inputs") for batches in ranks]), by_row(alone, "inputs"))


def letters(text="a b c\nd e\nf g h i\n", **options):
    defaults = {
        "batch_size": 2,
        "sequence_length": 4,
        "vocabulary_file": write("words", "\n".join(["<eos>", *"abcdefghi"])),
    }
    return LanguageModelDataModule(
        train=write("train.txt", text), val=write("valid.txt", "a"), **(defaults | options)
    )


def test_contiguous_by_hand():
    first, second = letters().train_dataloader()
    assert (first.inputs.tolist(), first.targets.tolist()) == (
        [[0, 1, 2, 3], [5, 0, 6, 7]],
        [[1, 2, 3, 0], [0, 6, 7, 8]],
    )
    assert second.targets.tolist() == [[4, 5, -100, -100], [9, 0, -100, -100]]
    assert len(letters(drop_last=True).train_dataloader()) == 1
    _, second = letters(context_length=2).train_dataloader()
    assert (second.inputs[0].tolist(), second.targets[0].tolist()) == (
        [2, 3, 0, 4, 0, 0],
        [-100, -100, 4, 5, -100, -100],
    )


def test_an_offset_starts_there_and_wraps_round():
    targets = by_row(list(letters(offset=2, batch_size=1).train_dataloader()), "targets")
    assert targets.tolist() == [[3, 0, 4, 5, 0, 6, 7, 8, 9, 0, 1, 2]]


def test_documents_and_positions_by_hand():
    (batch,) = letters(
        layout="shuffled", shuffle=False, sequence_length=7, document_ids=True
    ).train_dataloader()
    assert batch.document.tolist() == [[0, 0, 0, 0, 1, 1, 1], [2, 2, 2, 2, 2, -1, -1]]
    assert batch.position.tolist() == [[0, 1, 2, 3, 0, 1, 2], [0, 1, 2, 3, 4, 0, 1]]
    assert batch.reset.all()


def test_lm1b_never_scores_its_start_symbol_and_shuffles_sentences(tmp_path):
    data = LanguageModelDataModule(variant="lm1b", root=write_layout("lm1b", tmp_path / "raw"), batch_size=3)
    start = data.vocabulary().index("<S>")
    epochs = [by_row(list(data.train_dataloader()), "targets") for _ in range(2)]
    for targets in epochs:
        assert sorted(targets[targets != -100].tolist()) == sorted(
            data.tokens()[data.tokens() != start].tolist()
        )
    assert {tuple(row) for row in epochs[0].tolist()}.isdisjoint(tuple(row) for row in epochs[1].tolist())


def test_layouts_share_one_store_and_too_many_rows_are_refused():
    data = letters()
    assert (
        replace(data, layout="sentences", sequence_length=9, context_length=1).store("train").folder
        == data.store("train").folder
    )
    with pytest.raises(DataError, match="3 documents, fewer than the 4 rows"):
        len(replace(data, layout="sentences", batch_size=4).train_dataloader())
