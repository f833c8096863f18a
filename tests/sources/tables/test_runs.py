"""Training, scoring and evaluating on tables, beside the same rows as plain Parquet."""

import json
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake

import daskforest
from daskforest.config import PromotionOptions, TrainOptions
from daskforest.errors import InputError
from daskforest.jobs.retrain import RetrainJob
from daskforest.jobs.train import TrainJob
from daskforest.monitor import Monitor, run_stages
from daskforest.runs.checkpoint import Checkpoint
from tests.helpers import NO_TRIAL, assert_same_table, make_table
from tests.lakehouse import VECTORS, DeltaLog, delete_positions, iceberg_files

pytestmark = pytest.mark.filterwarnings("ignore:.*nearly every row has a value")

ROWS = pa.Table.from_pandas(
    make_table(900).assign(
        n=range(900),
        month=np.arange(900) // 300 + 9,
        customer=np.arange(900) * 7 % 101,
        day=[date(2031, 1, 1) + timedelta(n // 9) for n in range(900)],
    )
).replace_schema_metadata()
DELETED = [*range(40, 130), *range(131, 300, 3)]  # of the first month
LIVE = ROWS.take(sorted(set(range(600)) - set(DELETED)))


class Delta:
    def __init__(self, folder, catalog):
        self.url = str(folder / "delta")
        self.append(ROWS[:300], configuration=VECTORS | {"delta.columnMapping.mode": "name"})
        self.append(ROWS[300:600])
        DeltaLog(self.url).delete({0: DELETED})

    def append(self, rows, **settings):
        settings["writer_properties"] = WriterProperties(max_row_group_size=64)
        write_deltalake(self.url, rows, mode="append", partition_by="month", **settings)

    @property
    def version(self):
        return str(DeltaTable(self.url).version())


class Iceberg:
    url = "iceberg://lake/sales.rows"

    def __init__(self, folder, catalog):
        groups = {"write.parquet.row-group-limit": "64"}
        self._table = catalog.create_table("sales.rows", ROWS.schema, properties=groups)
        self.append(ROWS[:300])
        self.append(ROWS[300:600])
        delete_positions(self._table, {iceberg_files(self._table)[0].file_path: DELETED})

    def append(self, rows):
        self._table.append(rows)

    @property
    def version(self):
        return str(self._table.current_snapshot().snapshot_id)


@pytest.fixture(params=[Delta, Iceberg])
def table(request, tmp_path, catalog):
    """It holds LIVE."""
    return request.param(tmp_path, catalog)


@pytest.fixture
def delta(tmp_path):
    return Delta(tmp_path, None)


@pytest.fixture
def plain(tmp_path):
    pq.write_table(LIVE, path := tmp_path / "plain.parquet")
    return path


@pytest.mark.filterwarnings("ignore:.*no better than the baseline", "ignore:.*training never saw")
@pytest.mark.parametrize(
    "options",
    [
        {"holdout": 0.3},
        {"group": "customer", "holdout": 0.3, "filters": "n > 100"},
        {"time": "day", "holdout": "10 days"},
    ],
)
def test_the_forest_is_that_of_plain_parquet(table, plain, fit, options):
    options = {"id": "n", "oob_predictions": True, **options}
    expected = fit(plain, **options)
    assert expected.summary["data_version"] is None
    for rows in (None, 37):
        run = fit(table.url, partition_rows=rows, **options)
        assert run.summary["data_version"] == table.version
        for key in ("fingerprint", "rows_read", "validation_rows", "warnings"):
            assert run.summary[key] == expected.summary[key]
        assert_same_table(run.fit_statistics, expected.fit_statistics)
        assert run.oob_predictions.equals(expected.oob_predictions)


@pytest.mark.filterwarnings("ignore:.*are also training rows")
def test_worker_processes_read_a_table_as_data_and_as_validation(table, plain, fit, scheduler):
    expected = fit(plain, validation=plain).summary
    found = fit(table.url, validation=table.url, scheduler=scheduler, partition_rows=90).summary
    assert found["fingerprint"] == expected["fingerprint"]
    assert found["validation"]["confusion"] == expected["validation"]["confusion"]
    assert found["validation_version"] == table.version


@pytest.mark.filterwarnings("ignore:.*are also training rows")
def test_a_commit_during_a_run_changes_nothing_and_the_run_can_be_repeated(table, plain, fit):
    version = table.version
    options = TrainOptions(
        data=table.url, validation=table.url, target="y", n_estimators=2, **NO_TRIAL
    )
    with TrainJob(options, Monitor()) as training:
        for _, stage in training.stages:
            table.append(ROWS[600:610])
            stage()
    summary = training.run.summary
    assert (summary["data_version"], summary["validation_rows"]) == (version, len(LIVE))
    assert summary["fingerprint"] == fit(plain, validation=plain).forest.fingerprint
    then = fit(table.url, data_version=int(version), validation=plain)
    assert summary["fingerprint"] == then.forest.fingerprint
    assert summary["fingerprint"] != fit(table.url, validation=plain).forest.fingerprint


@pytest.mark.filterwarnings("ignore:.*has trained on")
def test_scores_and_evaluations_say_their_version(table, plain, fit, score, tmp_path):
    run, version = fit(table.url, id="n", out=tmp_path / "run"), table.version
    assert f">{version}<" in (tmp_path / "run" / "report.html").read_text()
    table.append(ROWS[600:])
    scores, _ = score(run, table.url, "--data-version", version)
    summary = json.loads(next(tmp_path.glob("*/out/_summary.json")).read_text())
    assert summary["data_version"] == summary["training"]["data_version"] == version
    assert scores == score(run, plain)[0]
    assert score(run, table.url)[0]["n"] == LIVE["n"].to_pylist() + list(range(600, 900))
    out = tmp_path / "evaluation"
    found = daskforest.evaluate(run, table.url, "month", data_version=version, out=out)
    assert found.equals(daskforest.evaluate(run, plain, "month"))
    assert f"version {version} of the table" in (out / "report.html").read_text()


def test_a_warm_start_never_mixes_versions(table, fit, tmp_path):
    version, out = table.version, tmp_path / "run"
    whole = fit(table.url, n_estimators=3)
    fit(table.url, out=out)
    table.append(ROWS[600:])
    with pytest.raises(InputError, match=rf"at version {version} \(option data_version\)"):
        fit(table.url, out=out, warm_start=True, n_estimators=3)
    run = fit(table.url, out=out, warm_start=True, n_estimators=3, data_version=version)
    assert (run.summary["trees_kept"], run.forest.fingerprint) == (2, whole.forest.fingerprint)


@pytest.mark.parametrize(("version", "kept"), [(None, 0), ("2", 1)])
def test_a_checkpoint_serves_only_its_own_rows(delta, fit, tmp_path, monkeypatch, version, kept):
    def add_and_stop(*arguments, add=Checkpoint.add):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "add", add_and_stop)
        fit(delta.url, out=tmp_path / "run", batch_trees=1)
    # As many rows as before, in the same files.
    DeltaLog(delta.url).delete({2: [0, *DELETED[1:]]})
    run = fit(delta.url, out=tmp_path / "run", data_version=version)
    assert run.summary["trees_kept"] == kept
    assert run.forest.fingerprint == fit(delta.url, data_version=version).forest.fingerprint


def test_a_version_needs_a_table(plain, delta, fit, score, tmp_path):
    for data, named in [(plain, "plain.parquet"), (LIVE, "a frame")]:
        with pytest.raises(InputError, match=f"data_version is for a Delta.*{named} is neither"):
            fit(data, data_version=0)
    with pytest.raises(InputError, match="no such file"):
        fit(tmp_path / "absent", data_version=0)
    for version in ("latest", 1.5, True):
        with pytest.raises(InputError, match=r"data_version.*should be a Delta version"):
            fit(delta.url, data_version=version)
    assert "is neither" in score(fit(plain), plain, "--data-version", 0)[1]


def test_a_table_whose_rows_are_all_deleted(delta, fit):
    DeltaLog(delta.url).delete({2: range(300), 1: range(300)})
    with pytest.raises(InputError, match="no rows"):
        fit(delta.url)


@pytest.fixture
def night(tmp_path):
    """The stages of a scheduled run, and its verdict."""

    def night(data, promotion=None, **options):
        options = {"target": "y", "n_estimators": 2, "out": str(tmp_path / "nightly"), **options}
        gate, names = PromotionOptions(**promotion or {}), []
        with RetrainJob(TrainOptions(data=data, **options), gate, Monitor()) as run:
            run_stages(names.append(name) or (name, stage) for name, stage in run.stages)
        return "unread" if names == ["compare", "promote"] else "read", run.verdict

    return night


def test_a_schedule_reads_no_rows_until_the_table_changes(table, night):
    assert night(table.url, holdout=0.2) == ("read", "Completed")
    assert night(table.url, holdout=0.2, workers=3) == ("unread", "Unchanged")
    table.append(ROWS[600:])
    assert night(table.url, holdout=0.2) == ("read", "Completed")
    assert night(table.url, holdout=0.2) == ("unread", "Unchanged")


def test_a_schedule_sees_options_dates_deletions_and_validation_rows(
    delta, night, tmp_path, monkeypatch
):
    class Calendar(date):
        today = staticmethod(lambda: date(2031, 3, 1))

    monkeypatch.setattr("daskforest.sources.source.date", Calendar)
    write_deltalake(held_out := tmp_path / "held out", ROWS[600:700])
    options = {"filters": "day >= today - 30 days", "validation": str(held_out), "n_estimators": 20}
    assert night(delta.url, **options) == ("read", "Completed")
    for change in (
        lambda: setattr(Calendar, "today", staticmethod(lambda: date(2031, 3, 2))),
        lambda: options.update(max_depth=3),
        lambda: write_deltalake(held_out, ROWS[700:], mode="append"),
        lambda: DeltaLog(delta.url).delete({1: [5]}),
    ):
        change()
        assert night(delta.url, **options) == ("read", "Completed")
    # New rows that the filter leaves out are read once.
    delta.append(ROWS[:5])
    assert night(delta.url, **options) == ("read", "Unchanged")
    assert night(delta.url, **options) == ("unread", "Unchanged")


def test_a_rejected_run_is_judged_again_without_its_rows(delta, night):
    night(delta.url, holdout=0.2, n_estimators=30)
    worse = {"holdout": 0.2, "n_estimators": 30, "max_depth": 1}
    assert night(delta.url, {"max_error_increase": 0}, **worse)[1] == "Rejected"
    for increase, verdict in [(0, "Rejected"), (100, "Completed")]:
        gate = {"max_error_increase": increase}
        assert night(delta.url, gate, **worse) == ("unread", verdict)


@pytest.mark.filterwarnings("ignore:.*has type .* is left out")
def test_nested_and_binary_columns_are_left_out(catalog, tmp_path, fit):
    others = {"tags": [["a"]], "place": [{"x": 1.5}], "raw": [b"\xff"]}
    rows = pa.table(LIVE.to_pydict() | {name: one * len(LIVE) for name, one in others.items()})
    write_deltalake(tmp_path / "t", rows, configuration={"delta.columnMapping.mode": "name"})
    catalog.create_table("sales.rows", rows.schema).append(rows)
    expected = fit(rows).summary
    for location in (tmp_path / "t", Iceberg.url):
        found = fit(location).summary
        assert found["fingerprint"] == expected["fingerprint"]
        assert all(f'"{name}"' in str(found["warnings"]) for name in others)
    with pytest.raises(InputError, match=r'"place".*Nested fields are not matched'):
        fit(tmp_path / "t", id="place", oob_predictions=True)


def test_a_wide_table_is_read_in_several_streams(delta, plain, fit, monkeypatch):
    expected = fit(plain).forest.fingerprint
    monkeypatch.setattr("daskforest.sources.source._COLUMNS_AT_ONCE", (1, 1))
    assert fit(delta.url, partition_rows=50).forest.fingerprint == expected
