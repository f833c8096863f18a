"""Nothing about the cluster or the files may change the forest."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.resident import prepared as training
from tests.helpers import assert_same_table, local_cluster, make_table, write_parts

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*rows have no target", "ignore:.*too many categories"
)

ROWS = 1500
TREES = 4
HUGE = 10**9
# Seven files, of which the third is empty and the last has the table's last 20 rows.
CUTS = [1, 400, 400, 777, 1100, ROWS - 20]


class Case:
    """A table sorted by its target, with more values and levels than there are bins."""

    def __init__(self, classes, folder):
        random = np.random.default_rng(3)
        frame = make_table(ROWS, classes).assign(
            fine=random.lognormal(size=ROWS), code=random.integers(400, size=ROWS).astype(str)
        )
        if not classes:
            frame["y"] += random.normal(size=ROWS) / 3
        frame = frame.sort_values("y", kind="stable", ignore_index=True)
        if classes:
            frame.loc[ROWS - 10 :, "y"] = "a class of the last file"
        frame.loc[5::97, "y"] = None
        self.frame = frame
        self.files = {
            1: write_parts(frame, folder / "one"),
            7: write_parts(frame, folder / "seven", CUTS),
        }
        self.expected = self.train(frame, threads=1)
        # What the trial chose. It grows in a layout of its own, so not every layout repeats it.
        self.chosen = self.expected.summary["chosen"]

    def train(self, data, **options):
        with pytest.warns(UserWarning, match="16 rows have no target"):
            return daskforest.train(data, "y", **{"n_estimators": TREES, "max_depth": 9} | options)

    def check(self, data, **options):
        run = self.train(data, **options)
        assert run.forest.fingerprint == self.expected.forest.fingerprint
        assert_same_table(run.fit_statistics, self.expected.fit_statistics)
        assert_same_table(*(r.importance.set_index("Variable") for r in (run, self.expected)))
        assert (run.summary["rows_read"], run.summary["rows_used"]) == (ROWS, ROWS - 16)
        return run


@pytest.fixture(scope="module", params=[2, 0], ids=["classes", "regression"])
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def schedulers(scheduler):
    with local_cluster(1) as single:
        yield {1: single, 3: scheduler}


@pytest.mark.parametrize(
    ("workers", "files", "partition_rows", "local_rows"),
    [
        (1, 1, None, HUGE),
        (1, 7, 333, 0),
        (1, 7, None, 50),
        (3, 1, 200, 0),
        (3, 7, 97, 50),
        (3, 7, 10_000, HUGE),
    ],
)
def test_worker_processes(case, schedulers, workers, files, partition_rows, local_rows):
    splits = case.check(
        case.files[files],
        scheduler=schedulers[workers],
        partition_rows=partition_rows,
        local_rows=local_rows,
        **({} if local_rows == HUGE else case.chosen),
    ).summary["splits"]
    assert (splits["histogram"] > 0, splits["local"] > 0) == (local_rows < HUGE, local_rows > 0)
    assert sum(splits.values()) == case.expected.summary["leaves"] - TREES


@pytest.mark.parametrize("local_rows", [0, 1, 7, 300, HUGE])
@pytest.mark.parametrize(("partition_rows", "batch_trees"), [(61, None), (1024, 3)])
def test_threads(case, local_rows, partition_rows, batch_trees):
    options = {"partition_rows": partition_rows, "batch_trees": batch_trees}
    if local_rows < HUGE:
        options |= case.chosen
    case.check(case.frame, threads=2, local_rows=local_rows, **options)


def test_both_ways_of_finishing_small_nodes(case, scheduler, monkeypatch):
    plans, plan_growth = [], training.plan_growth

    def recorded(budget, growth, options, *rest):
        plan = plan_growth(budget, growth, options, *rest)
        if options.batch_trees:  # Stand-ins have batches of their own.
            plans.append(plan)
        return plan

    monkeypatch.setattr(training, "plan_growth", recorded)
    options = {"scheduler": scheduler, "local_rows": 100, "partition_rows": 300, "n_estimators": 8}
    options |= case.chosen
    runs = [case.train(case.files[7], batch_trees=size, **options) for size in (8, 2)]
    assert [plan.replicated for plan in dict.fromkeys(plans)] == [True, False]
    expected = case.train(case.frame, n_estimators=8).forest.fingerprint
    assert [run.forest.fingerprint for run in runs] == [expected, expected]


def test_a_dask_frame(case, scheduler):
    case.check(dd.from_pandas(case.frame, npartitions=5), scheduler=scheduler)


def test_the_fingerprint_follows_the_seed_and_the_rows(case):
    runs = [
        case.expected,
        case.train(case.frame, random_state=1),
        case.train(pd.concat([case.frame[1:], case.frame[:1]])),
    ]
    assert len({run.forest.fingerprint for run in runs}) == 3
