"""Data, run folders and scored output on an S3 server that listens on the loopback address."""

# The fixtures are imported, and then named as arguments.
# ruff: noqa: F811

import io
from contextlib import closing

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import s3fs

import daskforest
from daskforest.errors import RunError
from daskforest.runs import locks
from daskforest.runs.folder import RunFolder
from daskforest.runs.reading import read_summary
from daskforest.sources.files import list_files
from daskforest.sources.formats import parquet
from tests.rig import MODEL_OPTIONS, Cluster, before_steps, leave_checkpoint
from tests.s3_server import SECRET, bucket, s3, settings, use_settings  # noqa: F401


@pytest.fixture
def quick_locks(monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.1)


def names(s3, url):
    return [path.removeprefix(url.removeprefix("s3://") + "/") for path in s3.find(url)]


def test_data_run_and_scores_with_a_worker_killed(job, settings, s3, bucket, tmp_path):
    s3.pipe_file(f"{bucket}/data/part.8.parquet", b"last night's")
    with closing(Cluster(tmp_path)) as cluster:
        cluster.add(2)
        cluster.client.run(use_settings, settings)
        # An earlier job leaves its listing on the workers.
        cluster.client.run(lambda: fsspec.filesystem("s3").ls(f"{bucket}/data"))
        s3.put(f"{job.data}/", f"{bucket}/data", recursive=True)
        job.check_run(job.train(cluster, data=f"{bucket}/data", out=f"{bucket}/run"))
        places = {"data": f"{bucket}/data/*.parquet", "run": f"{bucket}/run", "partition_rows": 200}
        with before_steps({"scoring": lambda: cluster.doom(cluster.living[0])}):
            job.score(cluster, f"{bucket}/scored", **places)
        assert len(cluster.living) == 1
    assert names(s3, f"{bucket}/run") == sorted(path.name for path in job.model.iterdir())
    assert daskforest.load(f"{bucket}/run/model.forest").fingerprint == job.fingerprint
    assert SECRET not in str(read_summary(f"{bucket}/run"))
    _, summary, *parts = map(s3.cat_file, s3.find(f"{bucket}/scored"))
    assert job.fingerprint in summary.decode() and SECRET not in summary.decode()
    job.check_scored(map(io.BytesIO, parts))


def test_resuming_adding_trees_and_reporting(job, s3, bucket, cli):
    out = f"{bucket}/runs/first [a]"
    leave_checkpoint(job.frame, out=out, n_estimators=2)
    options = MODEL_OPTIONS | {"out": out, "n_estimators": 4}
    assert daskforest.train(job.frame, **options).summary["trees_kept"] == 2
    with pytest.raises(daskforest.InputError, match="already holds a finished run"):
        daskforest.train(job.frame, **options)
    daskforest.train(job.frame, out=out, warm_start=True, **MODEL_OPTIONS)
    s3.pipe_file(f"{bucket}/runs/latest", b"first [a]\n")
    assert read_summary(f"{bucket}/runs")["trees_kept"] == 4
    assert daskforest.load(f"{bucket}/runs/latest").fingerprint == job.fingerprint
    assert "Variable" in cli("report", f"{bucket}/runs").out


def test_foreign_objects_are_left_alone(job, s3, bucket):
    s3.pipe_file(f"{bucket}/notes.txt", b"mine")
    with pytest.raises(daskforest.InputError, match="other files, such as notes"):
        job.expected.save(bucket)
    job.expected.save(bucket, overwrite=True)
    assert s3.cat_file(f"{bucket}/notes.txt") == b"mine"
    assert daskforest.load(bucket).fingerprint == job.fingerprint


def test_a_missing_bucket_is_named_and_not_made(job, s3):
    with pytest.raises(daskforest.InputError, match=r"Cannot write to s3://absent/run: .*bucket"):
        job.expected.save("s3://absent/run")
    assert not s3.exists("absent")
    with pytest.raises(daskforest.InputError, match="no such run"):
        daskforest.load("s3://absent/run")


def test_a_second_run_is_refused(job, s3, bucket, quick_locks):
    with (
        RunFolder(bucket, False).claimed(),
        pytest.raises(daskforest.InputError, match="Another run is writing"),
    ):
        job.expected.save(bucket)
    assert not s3.find(bucket)


def test_a_store_that_rejects_conditional_writes(job, bucket, quick_locks, monkeypatch):
    from moto.server import DomainDispatcherApplication as Application

    def rejecting(application, request, respond):
        if "HTTP_IF_NONE_MATCH" not in request:
            return answer(application, request, respond)
        rejected.append(request["PATH_INFO"])
        respond("501 Not Implemented", [("Content-Type", "application/xml")])
        return [b"<Error><Code>NotImplemented</Code><Message>A header.</Message></Error>"]

    answer, rejected = Application.__call__, []
    monkeypatch.setattr(Application, "__call__", rejecting)
    with RunFolder(bucket, False).claimed(), pytest.raises(daskforest.InputError, match="Another"):
        job.expected.save(bucket)
    job.expected.save(bucket)
    assert rejected
    assert daskforest.load(bucket).fingerprint == job.fingerprint


def test_a_run_that_stood_still_is_superseded_and_writes_nothing(job, bucket, monkeypatch):
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.2)
    monkeypatch.setattr(locks.RemoteLock, "_renew", lambda _: None)
    with RunFolder(bucket, False).claimed() as stalled:
        job.expected.save(bucket)
        with pytest.raises(RunError, match="Another run took over"):
            stalled.write(job.expected)
    assert daskforest.load(bucket).fingerprint == job.fingerprint


@pytest.mark.parametrize("room", [1 << 30, 1 << 20], ids=["whole groups", "in runs"])
def test_only_the_columns_in_use_are_fetched(s3, bucket, room, monkeypatch):
    def counted(file, start, stop):
        fetched.append(len(data := fetch(file, start, stop)))
        return data

    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 20))).add_prefix("x")
    frame["y"] = frame["x0"] > 0
    s3.pipe_file(f"{bucket}/rows.parquet", content := frame.to_parquet())
    (file,) = list_files(f"{bucket}/rows.parquet")
    fetched, fetch = [], s3fs.S3File._fetch_range
    monkeypatch.setattr(s3fs.S3File, "_fetch_range", counted)
    monkeypatch.setattr(parquet, "_FETCHED_BYTES", room)
    part = parquet.Footers().inspect(file)
    tables = part.format_reader.tables(file, part.columns[::4], 0, part.rows, 1000)
    pd.testing.assert_frame_equal(pa.concat_tables(tables).to_pandas(), frame.iloc[:, ::4])
    assert sum(fetched) < 0.3 * len(content)
    assert len(fetched) < 40
