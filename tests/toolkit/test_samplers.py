from collections.abc import Callable
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonargparse import ArgumentParser
from torch.utils.data import DataLoader

from datamodules import BucketSampler, DataError, KMeansSampler, LengthSampler, SortingSampler
from datamodules.core.sampling.grouping import GroupedPlan, kmeans_boundaries
from datamodules.core.sampling.plan import Shard, require_trainable
from tests.core.test_plan import by_rank, global_batches

KINDS = [SortingSampler, BucketSampler, KMeansSampler]
LENGTHS = np.random.default_rng(0).integers(1, 60, 1000)
lengths = st.lists(st.integers(0, 40) | st.integers(0, 900), min_size=1, max_size=120)
limits = st.tuples(st.integers(1, 20), st.none()) | st.tuples(
    st.none() | st.integers(1, 20), st.integers(1, 1500)
)


@pytest.mark.parametrize("kind", KINDS)
@given(lengths, limits, st.integers(1, 5), st.integers(0, 9), st.integers(0, 9))
def test_limits_are_hard_and_ranks_share_every_example_once(kind, lengths, limits, world, epoch, start):
    rows, tokens = limits
    plan = kind(lengths, batch_size=rows, max_tokens=tokens).plan
    ranks = by_rank(plan, epoch, world)
    assert {len(batches) for batches in ranks} == {plan.steps(world)}
    assert sorted(chain(*chain(*ranks))) == list(range(len(lengths)))
    for batch in filter(None, chain(*ranks)):
        assert len(batch) <= (rows or len(batch))
        assert len(batch) == 1 or not tokens or len(batch) * max(lengths[n] for n in batch) <= tokens
    assert by_rank(plan, epoch, world, start) == [batches[start:] for batches in ranks]
    if not all(
        chain(*ranks)
    ):  # a rank is left without a row only if it cannot be helped, and never in training
        assert plan.steps(world) * world > len(lengths)
        assert len(lengths) < world or rows == 1 or 2 * 1.02 * max(lengths) > tokens
        with pytest.raises(DataError, match="ranks"):
            require_trainable(plan, world)


@given(lengths, st.integers(2, 9), st.integers(1, 4), st.booleans())
def test_sorted_batches_of_a_fixed_size_do_not_depend_on_the_ranks(lengths, rows, world, drop_last):
    shared, alone = (
        GroupedPlan(np.array(lengths), n, shuffle=True, drop_last=drop_last) for n in (rows, rows * world)
    )
    batches = global_batches(alone, 1, 1)
    assert global_batches(shared, 1, world) == batches
    assert len(set(chain(*batches))) == len(lengths) - drop_last * (len(lengths) % (rows * world))


@pytest.mark.parametrize("kind", KINDS)
def test_members_and_order_change_each_epoch_and_the_length_does_not(kind):
    state = np.random.get_state()[1].tobytes()
    sampler = kind(LENGTHS, max_tokens=300)
    first, second = list(sampler), list(sampler)
    assert len(first) == len(second) == len(sampler)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 5
    widths = [[LENGTHS[batch].max() for batch in epoch] for epoch in (first, second)]
    assert widths[0] != widths[1] != sorted(widths[1], reverse=True)
    sampler.set_epoch(0)
    assert list(sampler) == first == list(kind(LENGTHS, max_tokens=300))
    assert np.random.get_state()[1].tobytes() == state


def test_the_longest_batch_is_first_and_ranks_have_similar_costs():
    plan = SortingSampler(LENGTHS, max_tokens=300).plan
    costs = np.array(
        [[len(ids) * LENGTHS[ids].max() for ids in plan.batches(0, Shard(r, 3))] for r in range(3)]
    )
    assert np.median(costs.min(0) / costs.max(0)) > 0.95
    assert LENGTHS[next(plan.batches(0, Shard()))].max() == 59


def test_drop_last_does_not_always_drop_the_shortest():
    plan = GroupedPlan(np.arange(10), 4, shuffle=True, drop_last=True)
    assert {n for epoch in range(9) for n in chain(*global_batches(plan, epoch, 1))} == set(range(10))


def test_by_hand():
    assert list(SortingSampler([3, 50, 1, 3, 2], max_tokens=6, shuffle=False)) == [[1], [0, 3], [4, 2]]
    assert list(BucketSampler([1, 9, 2, 5, 6], batch_size=9, buckets=[2, 5], shuffle=False)) == [
        [1, 4],
        [3],
        [0, 2],
    ]
    assert kmeans_boundaries(np.array([1, 1, 2, 2, 3, 3, 50, 52]), 2).tolist() == [26]


def test_accumulation_divides_the_budget_but_never_to_nothing():
    assert max(map(len, SortingSampler(LENGTHS, batch_size=32, accumulate=4))) == 8
    assert (
        max(len(b) * LENGTHS[b].max() for b in SortingSampler(LENGTHS, max_tokens=400, accumulate=4)) <= 100
    )
    assert set(map(len, SortingSampler(LENGTHS, batch_size=2, accumulate=8))) == {1}


def test_a_sampler_from_yaml_in_a_stock_dataloader():
    parser = ArgumentParser()
    parser.add_argument("--sampler", type=Callable[[list[int]], LengthSampler])
    text = "sampler: {class_path: datamodules.KMeansSampler, init_args: {max_tokens: 200, buckets: 3}}"
    sampler = parser.instantiate(parser.parse_string(text)).sampler(LENGTHS)
    batches = [batch.tolist() for batch in DataLoader(range(1000), batch_sampler=sampler)]
    assert batches == list(KMeansSampler(LENGTHS, max_tokens=200, buckets=3))


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([1], {}, "Set batch_size"),
        ([1.5], {"batch_size": 1}, "whole number"),
        ([-1], {"batch_size": 1}, "between 0"),
    ],
)
def test_bad_options(lengths, options, message):
    with pytest.raises(DataError, match=message):
        SortingSampler(lengths, **options)
