"""The ways of giving work to a pool."""

from functools import partial

import pytest

from daskforest.cluster.connection import connect
from daskforest.config import ClusterOptions
from daskforest.monitor import Monitor


@pytest.fixture(params=["threads", "processes"])
def pool(request, scheduler):
    options = ClusterOptions(scheduler=scheduler if request.param == "processes" else None)
    with connect(options, Monitor(), in_memory=True) as pool:
        yield pool


def test_map_keeps_the_order(pool):
    assert pool.map("raising", partial(pow, 2), range(20)) == [2**k for k in range(20)]


@pytest.mark.parametrize("tasks", [0, 1, 4, 5, 17])
def test_map_reduce_takes_every_item_once(pool, tasks):
    class Tens:
        def place(self, pool):
            return [(pool.threads[k % len(pool.threads)], 10 * k) for k in range(tasks)]

        @staticmethod
        def read(store, start):
            return range(start, start + 10)

    total = pool.map_reduce("adding", Tens(), sum, sum, lambda parts: -sum(parts))
    assert total == -sum(range(10 * tasks))


@pytest.mark.parametrize("tasks", [1, 2, 7])
def test_map_exchange_brings_each_range_from_every_task(pool, tasks):
    class Numbers:
        def place(self, pool):
            return [(pool.threads[k % len(pool.threads)], k + 1) for k in range(tasks)]

        @staticmethod
        def read(store, number):
            return [number]

    class Multiples:
        def __init__(self, numbers):
            (self.number,) = numbers

        def part(self, start, stop):
            return [self.number * k for k in range(start, stop)]

    def divide(most):
        return [range(10 * k // most, 10 * (k + 1) // most) for k in range(most)]

    def add(parts):
        return [sum(column) for column in zip(*parts, strict=True)]

    ranges = pool.map_exchange("adding", Numbers(), Multiples, divide, add)
    assert [total for own in ranges for total in own] == [
        k * sum(range(tasks + 1)) for k in range(10)
    ]
