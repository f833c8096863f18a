"""The two ways of giving work to a pool."""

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
