"""Validation rows are read before any tree grows, and share the training rows' memory."""

import pytest

import daskforest
from daskforest.cluster.store import Store
from daskforest.resident import budget
from tests.helpers import make_table
from tests.rig import training


def test_a_bad_validation_input_ends_the_run_before_growth(tmp_path):
    frame = make_table().assign(key=0)
    frame.assign(city="Qz!").to_parquet(path := tmp_path / "rows.parquet", compression=None)
    path.write_bytes(path.read_bytes().replace(b"Qz!", b"Q\xff!"))
    with training(frame, validation=path) as run:
        stages = dict(run.stages)
        stages["connect"]()
        with pytest.raises(daskforest.InputError, match='"city" holds text that is not UTF-8'):
            stages["prepare"]()


@pytest.mark.filterwarnings("ignore:.*are also training rows", "ignore:.*training never saw")
def test_levels_that_only_the_validation_rows_have_are_counted():
    frame = make_table()
    expected = '"city" has categories that training never saw, in 300 of its validation rows'
    with pytest.warns(UserWarning, match=expected):
        daskforest.train(frame, "y", n_estimators=1, validation=frame.assign(city="Atlantis"))


@pytest.mark.filterwarnings("ignore:.*are also training rows")
def test_two_tables_that_each_fit_stay_within_one_limit(monkeypatch):
    def most_held():
        def counting(store, *arguments):
            put(store, *arguments)
            items = [item for items in store._items.values() for item in items]
            held.append(sum(item.nbytes for item in items if hasattr(item, "bins")))

        held, put = [0], Store.put
        with monkeypatch.context() as patch:
            patch.setattr(Store, "put", counting)
            daskforest.train(frame, "y", n_estimators=1, validation=frame, threads=1)
        return max(held)

    frame, memory = make_table(5000), 10**9
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("", (), {"available": memory}))
    # A row takes 8 bytes of bins and 1 of target, and 60,000 bytes hold one table but not two.
    assert most_held() == 2 * 5000 * 9
    monkeypatch.setattr(budget, "TABLE_FRACTION", 60_000 / (0.72 * memory - (290 << 20)))
    assert most_held() == 5000 * 9


def test_rare_levels_that_a_holdout_took_draw_no_warning():
    frame = make_table(600).drop(columns="constant")
    frame.loc[:99, "city"] = [f"village {number}" for number in range(100)]
    run = daskforest.train(frame, "y", n_estimators=10, holdout=0.3)
    assert len(run.forest.schema.inputs[4].levels) < frame["city"].nunique()
    assert not any("never saw" in warning for warning in run.summary["warnings"])
