import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from datamodules import DataError
from datamodules.core.sampling.plan import FixedPlan, Shard, require_trainable
from datamodules.core.sampling.randomness import Permutation, derive_key, random_bits, sample_distinct

plans = st.builds(
    FixedPlan, st.integers(1, 400), st.integers(1, 40), st.booleans(), st.booleans(), st.integers(0, 2**40)
)
worlds, epochs = st.integers(1, 8), st.integers(0, 1000)


def by_rank(plan, epoch, world, start=0):
    return [[ids.tolist() for ids in plan.batches(epoch, Shard(rank, world), start)] for rank in range(world)]


def global_batches(plan, epoch, world):
    return [list(itertools.chain(*step)) for step in zip(*by_rank(plan, epoch, world), strict=True)]


@given(plans, worlds, epochs)
def test_ranks_share_every_example_once_in_equal_steps(plan, world, epoch):
    ranks, size = by_rank(plan, epoch, world), plan.batch_size * world
    assert {len(batches) for batches in ranks} == {plan.steps(world)}
    seen = [number for batches in ranks for ids in batches for number in ids]
    assert len(seen) == len(set(seen)) == plan.examples - (plan.examples % size if plan.drop_last else 0)
    assert set(seen) <= set(range(plan.examples))
    for step in zip(*ranks, strict=True):
        sizes = [len(ids) for ids in step]
        assert max(sizes) - min(sizes) <= 1
        assert max(sizes) <= max(plan.batch_size, 2)
        assert min(sizes) >= (plan.batch_size if plan.drop_last else plan.examples >= world)


@given(plans, worlds, epochs)
def test_global_batches_depend_only_on_the_global_size(plan, world, epoch):
    assume(plan.batch_size > 1 or plan.examples % world == 0)
    alone = FixedPlan(plan.examples, plan.batch_size * world, plan.shuffle, plan.drop_last, plan.seed)
    assert global_batches(plan, epoch, world) == global_batches(alone, epoch, 1)
    assert plan.identity(world) == alone.identity(1)


@given(plans, worlds, epochs, st.integers(0, 60))
def test_any_resume_point_gives_the_rest_of_the_epoch(plan, world, epoch, start):
    assert by_rank(plan, epoch, world, start) == [batches[start:] for batches in by_rank(plan, epoch, world)]


def test_a_short_last_batch_is_evened_out_with_the_one_before():
    assert global_batches(FixedPlan(9, 4), 0, 1) == [[0, 1, 2, 3], [4, 5, 6], [7, 8]]
    assert by_rank(FixedPlan(9, 2), 0, 2) == [[[0, 1], [4, 5], [7]], [[2, 3], [6], [8]]]
    assert by_rank(FixedPlan(5, 1), 0, 2) == [[[0], [2, 3]], [[1], [4]]]


def test_the_order_is_pinned():
    """Checkpoints depend on it. If this fails, stored runs would resume on other examples."""
    plan = FixedPlan(10, 5, shuffle=True, seed=0)
    assert global_batches(plan, 0, 1) + global_batches(plan, 1, 1) == [
        [8, 4, 0, 3, 2],
        [6, 9, 7, 5, 1],
        [9, 8, 2, 0, 7],
        [6, 5, 3, 1, 4],
    ]
    assert next(FixedPlan(10**6, 4, shuffle=True, seed=3).batches(2, Shard())).tolist() == [
        188332,
        34605,
        310012,
        651461,
    ]


def test_random_bits_are_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # its outputs for 1234567
    assert random_bits(1234567, np.arange(1, 4)).tolist() == published


def test_a_long_epoch_is_whole_across_the_blocks_that_it_is_computed_in():
    ids = np.concatenate(list(FixedPlan(100_003, 7, shuffle=True).batches(0, Shard())))
    assert np.array_equal(np.sort(ids), np.arange(100_003))
    assert abs(np.corrcoef(ids[1:], ids[:-1])[0, 1]) < 0.02
    assert abs(np.corrcoef(ids, np.arange(len(ids)))[0, 1]) < 0.02


def test_seeking_into_billions_of_examples_holds_no_permutation():
    plan = FixedPlan(4_000_000_000, 2048, shuffle=True)
    (last,) = plan.batches(3, Shard(5, 8), start=plan.steps(8) - 1)
    assert len(set(last.tolist())) == len(last) > 0
    assert 2**31 < last.max() < plan.examples


def test_small_shuffles_are_uniform():
    orders = Counter(tuple(Permutation(derive_key(seed), 3)(np.arange(3))) for seed in range(1200))
    assert len(orders) == 6
    assert all(150 < count < 250 for count in orders.values())


def test_samples_are_distinct_and_uniform():
    picks = sample_distinct(5, np.arange(6000), np.full(6000, 5), 2)
    pairs = Counter(frozenset(pair) for pair in picks.tolist())
    assert set(pairs) == {frozenset(pair) for pair in itertools.combinations(range(5), 2)}
    assert all(520 < count < 680 for count in pairs.values())


def test_dropping_every_example_is_an_error():
    with pytest.raises(DataError, match="drop_last leaves no training example"):
        require_trainable(FixedPlan(5, 4, drop_last=True), 2)


@given(st.integers(1, 1500), st.integers(20, 700), st.integers(1, 50), epochs)
def test_a_windowed_shuffle_has_every_example_once_on_any_number_of_ranks(examples, window, size, epoch):
    whole = global_batches(FixedPlan(examples, 4 * size, shuffle=True, window=window), epoch, 1)
    assert sorted(itertools.chain(*whole)) == list(range(examples))
    assert global_batches(FixedPlan(examples, 2 * size, shuffle=True, window=window), epoch, 2) == whole


def test_a_window_reads_long_runs_from_all_over_the_data_and_mixes_them():
    plan = FixedPlan(1_000_003, 64_000, shuffle=True, window=64_000)
    first, other_epoch = (next(plan.batches(epoch, Shard())) for epoch in (0, 1))
    assert np.count_nonzero(np.diff(np.sort(first)) != 1) <= 64
    assert np.ptp(first[:200]) > 800_000
    assert np.count_nonzero(np.diff(first) == 1) < 20
    assert len(np.intersect1d(first, other_epoch)) < 16_000
