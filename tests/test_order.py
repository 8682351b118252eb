import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import readers
from readers.loading.hashing import key_of, mix
from readers.loading.order import Order, Schedule


def epoch(length, number=0, seed=0, block=None):
    return Order(length, True, seed, number, block).at(np.arange(length))


def assert_uniform(counts):
    """Chi-squared, within five standard deviations either way."""
    counts = np.ravel(counts)
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(statistic - len(counts)) < 5 * np.sqrt(2 * len(counts))


def test_the_hash_is_splitmix64():
    assert key_of(0) == mix(0, np.zeros(1, np.int64))[0] == 0xE220A8397B1DCDAF
    assert key_of(1234567) == 6457827717110365317


@given(st.integers(1, 3000), st.integers(-5, 2**70), st.none() | st.integers(1, 700))
def test_every_order_is_a_permutation_that_can_start_anywhere(length, seed, block):
    order = epoch(length, 1, seed, block)
    assert sorted(order) == list(range(length))
    assert Order(length, True, seed, 1, block).at(np.array([length // 2])) == order[length // 2]


def test_all_orders_of_a_few_samples_are_equally_likely():
    counts = Counter(tuple(epoch(4, number)) for number in range(4800))
    assert len(counts) == 24
    assert_uniform(list(counts.values()))


@pytest.mark.parametrize("length", [257, 1000])
def test_positions_and_neighbours_are_uniform(length):
    orders = np.stack([epoch(length, number) for number in range(1500)])
    positions = np.broadcast_to(np.arange(length), orders.shape)
    bins = np.histogram2d(positions[:, :250].ravel(), orders[:, :250].ravel(), [50, length], [[0, 250], [0, length]])[0]
    assert_uniform(bins)
    for step in (1, int(np.sqrt(length)) + 1):
        assert_uniform(np.bincount(((orders[:, step:] - orders[:, :-step]) % length).ravel())[1:])


def test_a_trillion_samples_need_no_memory():
    samples = Order(10**12, True, 0, 0).at(np.arange(100_000))
    assert len(set(samples.tolist())) == 100_000 and samples.max() < 10**12
    assert_uniform(np.bincount(samples // 10**10))


def test_blocks_stay_together():
    blocks = [(block, len(list(run))) for block, run in itertools.groupby(epoch(1030, block=100) // 100)]
    assert sorted(blocks) == [(n, 100) for n in range(10)] + [(10, 30)] != blocks
    assert len({tuple(epoch(1000, block=100)[first : first + 100] % 100) for first in range(0, 1000, 100)}) == 10


def test_ranks_take_equal_steps_and_each_sample_once():
    for length, size, world, drop in itertools.product(range(1, 30), (1, 2, 5), (1, 2, 3, 4), (False, True)):
        schedule, order = Schedule(length, 0, size, world, drop), Order(length, False, 0, 0)
        if not drop and not any(world * steps <= length <= world * steps * size for steps in range(1, length + 1)):
            with pytest.raises(readers.DatasetError, match="drop_last"):
                len(schedule)
            continue
        ranks = [
            [draw.indices.tolist() for draw in schedule.batches(order, rank, range(len(schedule)))]
            for rank in range(world)
        ]
        assert {len(batches) for batches in ranks} == {len(schedule)}
        assert all(len(batch) == size if drop else 0 < len(batch) <= size for batches in ranks for batch in batches)
        seen = sorted(index for batches in ranks for batch in batches for index in batch)
        assert seen == list(range(length - length % (size * world) if drop else length))
