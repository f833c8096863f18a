"""A Dask frame is computed once, in the columns that are used, and let go when it is binned."""

import dask.dataframe as dd
import numpy as np
import pytest

import daskforest
from tests.rig import LAYOUT, MODEL_OPTIONS, before_steps, until


def lazy(frame, rows_of=lambda part: part):
    def read(index, columns=None):
        return rows_of(frame[index * 300 : (index + 1) * 300][columns or list(frame)])

    return dd.from_map(read, range(4), meta=frame[:0])


def frames_held(cluster):
    def frames(dask_worker):
        return [list(value) for value in dask_worker.data.values() if hasattr(value, "iloc")]

    return [frame for held in cluster.client.run(frames).values() for frame in held]


def test_only_used_columns_are_computed_and_none_stays_for_growth(job, steady):
    held, options = [], MODEL_OPTIONS | {"scheduler": steady.address, "drop": "notes"}
    actions = {
        "counting rows": lambda: held.extend(frames_held(steady)),
        "finishing trees": lambda: until(lambda: not frames_held(steady), 10),
    }
    data = lazy(job.frame.assign(notes="long text"))
    with before_steps(actions):
        job.check_run(daskforest.train(data, **options))
    assert held
    assert not any("notes" in columns for columns in held)
    with pytest.raises(daskforest.InputError, match='Did you mean "notes"'):
        daskforest.train(data, **options | {"features": "note"})


@pytest.mark.parametrize("event", ["a worker is lost", "a worker joins"])
def test_a_frame_that_comes_in_another_order_each_time(job, cluster, event):
    def shuffled(part):
        return part.sample(frac=1, random_state=np.random.default_rng())

    name, _ = cluster.add(2)
    options = MODEL_OPTIONS | LAYOUT | {"scheduler": cluster.address}
    data = lazy(job.frame, shuffled)
    if event == "a worker joins":
        with before_steps({"counting histograms": cluster.add}):
            assert daskforest.train(data, **options).summary["trees"] == 6
        return
    with (
        before_steps({"counting histograms": lambda: cluster.kill(name)}),
        pytest.raises(daskforest.InputError, match="gave other rows or another order"),
    ):
        daskforest.train(data, **options)


def test_a_lost_partition_is_computed_again(job, cluster):
    name, _ = cluster.add(2)
    options = MODEL_OPTIONS | LAYOUT | {"scheduler": cluster.address}
    with before_steps({"counting histograms": lambda: cluster.kill(name)}):
        job.check_run(daskforest.train(lazy(job.frame), **options))
