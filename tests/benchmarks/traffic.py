"""What a run asks of the network, the scheduler and the driver, as rows and workers grow.

The scheduler runs on a thread of this process and the driver on the main one, so each has a clock
of its own. With more workers than cores, wall time says nothing and is left out. Bytes are
all that cross the loopback interface, so nothing else should be using it.
"""

import logging
import math
import time
from dataclasses import replace
from itertools import cycle, islice
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
from distributed import Client, LocalCluster, SchedulerPlugin

import daskforest
from daskforest.cluster.connection import connect
from daskforest.cluster.pool import Worker
from daskforest.config import ClusterOptions
from daskforest.growth.rounds import Round
from daskforest.growth.settings import most_leaves
from daskforest.monitor import Monitor
from daskforest.resident import prepared
from daskforest.resident.budget import plan_growth
from daskforest.stages.grow import Grower
from tests.benchmarks import tables
from tests.benchmarks.measure import heading, row
from tests.helpers import CLASSIC

TREES = 6  # So few that the table is not copied to every worker, as a large one never is.
# By workers and their threads: millions of rows, partitions, and local_rows. A low one gives a
# small table the many histograms of a large one.
CASES = {
    (4, 1): [(1, 16, None), (2, 16, None), (2, 128, None), (2, 16, 10_000)],
    (16, 1): [(2, 16, None), (2, 16, 10_000)],
    (8, 16): [(2, 128, None)],
}
BURST = 1000
LARGE_ROWS, LARGE_TREES, LARGE_MEMORY, BAG = 10**9, 100, 4 * 10**9, 0.6


class Tasks(SchedulerPlugin):
    def __init__(self):
        self.count = 0

    def transition(self, key, start, finish, *_, **__):
        self.count += (start, finish) == ("processing", "memory")


def traffic(scratch, scale):
    heading(
        f"Traffic of {TREES} trees, on workers of 1 GB and 250 MB for each further thread",
        *("Rows", "Partitions", "`local_rows`", "Workers × threads", "Tasks", "Moved, MB"),
        *("In rounds, MB", "Driver, CPU s", "Scheduler, CPU s"),
    )
    costs = []
    for (workers, threads), shapes in CASES.items():
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            memory_limit=f"{750 + 250 * threads}MB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        )
        with cluster, Client(cluster) as client:
            for millions, partitions, local_rows in shapes:
                count = int(millions * 1e6 * scale)
                data = tables.synthetic(scratch, "dense", count)
                layout = {"partition_rows": -(-count // partitions), "local_rows": local_rows}
                shape = f"{count:,}", partitions, f"{local_rows:,}" if local_rows else "default"
                row(*shape, f"{workers} × {threads}", *_measure(cluster, client, data, layout))
            costs.append(f"{1000 * task_seconds(client):.1f} ms with {workers} × {threads}")
    print(f"\nIn a burst of {BURST:,}, a task costs the scheduler {', '.join(costs)}.")
    heading(
        f"Each of {LARGE_TREES} trees on {LARGE_ROWS:,} rows, on workers of 1 thread and 4 GB",
        *("Workers", "Nodes in rounds", "Rounds", "Waves", "Tasks"),
        *("Counts a worker, MB", "Rows a worker, MB", "Requests a worker"),
    )
    for workers in (100, 300, 1000):
        row(f"{workers:,}", *projection(workers, int(LARGE_ROWS * scale) // workers))


def _moved():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent / 1e6


def _measure(cluster, client, data, layout):
    def clocks():
        scheduler = client.run_on_scheduler(time.thread_time)
        return np.array([_moved(), time.thread_time(), scheduler])

    def watched(*arguments):
        before = _moved()
        decisions = run_round(*arguments)
        rounds.append(_moved() - before)
        return decisions

    tasks, rounds, run_round = Tasks(), [], Grower._round
    cluster.scheduler.add_plugin(tasks, name="tasks")
    start = clocks()
    with mock.patch.object(Grower, "_round", watched):
        daskforest.train(data, "y", n_estimators=TREES, **CLASSIC | layout)
    moved, driver, scheduler = clocks() - start
    cluster.scheduler.remove_plugin("tasks")
    megabytes = f"{moved:.0f}", f"{sum(rounds):.0f}"
    return f"{tasks.count:,}", *megabytes, f"{driver:.2f}", f"{scheduler:.2f}"


def task_seconds(client):
    """Many tasks at once, as in a round on a large cluster, so that heartbeats count for little."""
    options = ClusterOptions(scheduler=client.scheduler.address)
    with connect(options, Monitor(), in_memory=False) as pool:
        job, before = pool.broadcast(0), client.run_on_scheduler(time.thread_time)
        turns = islice(cycle(pool.threads), BURST)
        pool.gather([pool.submit(worker, abs, job) for worker in turns])
        return (client.run_on_scheduler(time.thread_time) - before) / BURST


def projection(workers, own_rows):
    """One worker's rows grow a tree, and are counted as if each node had every worker's too."""
    plans, levels, count = [], [], Round.count

    def planned(budget, growth, options, *rest):
        cluster = tuple(Worker(str(name), 1, LARGE_MEMORY) for name in range(workers))
        large = replace(budget, workers=cluster, rows=own_rows * workers)
        whole = replace(growth, table_sums=growth.table_sums * workers)
        least = math.ceil(options.min_weight_fraction_leaf * BAG * large.rows)
        whole = replace(whole, kernel=growth.kernel._replace(min_weight=least))
        leaves = most_leaves(whole, large.rows, BAG)
        plans.append((plan := plan_growth(large, whole, options, LARGE_TREES, leaves), large))
        own = plan_growth(budget, growth, options, *rest)
        return replace(own, local_rows=plan.local_rows // workers)

    def counted(work, blocks):
        blocks = list(blocks)
        large = replace(work, batch=replace(work.batch, rows=work.batch.rows * workers))
        levels.append((large, len(count(large, blocks).data)))
        return count(work, blocks)

    with (
        mock.patch.object(prepared, "plan_growth", planned),
        mock.patch.object(Round, "count", counted),
    ):
        share = pa.concat_tables(tables.parts("dense", own_rows))
        daskforest.train(share, "y", n_estimators=1, threads=1, max_samples=BAG, **CLASSIC)

    plan, budget = plans[0]
    trees = min(plan.batch_trees, LARGE_TREES)
    rounds = 0
    for work, _ in levels:
        nodes = (np.tile(column, trees) for column in (work.batch.rows, work.batch.find_constants))
        rounds += (len(plan.rounds.cuts(work.form, *nodes)) + 1) / trees
    wave_bytes = plan.waves.kept_bytes + plan.waves.spilled_bytes
    waves = math.ceil(trees * BAG * own_rows * budget.row_bytes / wave_bytes) / trees
    return (
        f"{sum(len(work.batch) for work, _ in levels):,}",
        f"{rounds:.2f}",
        f"{waves:.2f}",
        f"{2 * workers * (rounds + waves):,.0f}",
        f"{sum(size for _, size in levels) / 1e6:.1f}",
        f"{BAG * own_rows * budget.row_bytes / 1e6:.0f}",
        f"{workers * (rounds + waves):,.0f}",
    )
