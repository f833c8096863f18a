"""The driver is killed or interrupted, and its input or its disk fails it."""

import errno
import os
import shutil
import signal

import pytest

import daskforest
from daskforest.errors import RunError
from daskforest.runs.reading import read_summary
from tests.driver import have_ended, standing_driver
from tests.rig import MODEL_OPTIONS, before_steps, until


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_killed_driver_takes_its_cluster_along_and_is_resumed(job, tmp_path):
    out, scratch = tmp_path / "run", tmp_path / "scratch"
    again = {"out": out, "scratch": scratch} | MODEL_OPTIONS
    flags = job.flags(out=out, scratch=scratch, workers=1)
    with standing_driver("second batch", "train", *flags) as (driver, children):
        with pytest.raises(daskforest.InputError, match="Another run is writing"):
            daskforest.train(job.frame, **again)
        driver.kill()
        assert len(children) >= 2  # A worker, and the process that it was forked from.
        until(lambda: have_ended(children))
    assert list(scratch.iterdir())
    run = daskforest.train(job.frame, **again)
    job.check_run(run)
    assert run.summary["trees_kept"] == 2
    assert not list(scratch.iterdir())
    assert not (out / ".daskforest").exists()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["killed", "Ctrl-C"])
def test_a_borrowed_cluster_is_left_clean(job, steady, tmp_path, ending):
    scratch = tmp_path / "scratch"
    flags = job.flags(out=tmp_path / "run", scratch=scratch, scheduler=steady.address)
    with standing_driver("second batch", "train", *flags) as (driver, _):
        assert not steady.is_clean()
        assert list(scratch.iterdir())
        driver.send_signal(ending)
        assert driver.wait() != 0
    until(lambda: steady.is_clean() and not list(scratch.iterdir()))
    assert len(steady.living) == 2


def test_a_kill_while_replacing_a_run(job, steady, tmp_path):
    out = tmp_path / "run"
    old = daskforest.train(job.frame, out=out, random_state=1, **MODEL_OPTIONS)
    flags = job.flags(out=out, scheduler=steady.address)
    with standing_driver("model.forest", "train", *flags, "--overwrite"):
        pass
    assert daskforest.load(out).fingerprint == old.forest.fingerprint
    with pytest.raises(daskforest.InputError, match="being replaced"):
        read_summary(out)
    with pytest.raises(daskforest.InputError, match="already holds a finished run"):
        daskforest.train(job.frame, out=out, **MODEL_OPTIONS)
    daskforest.train(job.frame, out=out, overwrite=True, **MODEL_OPTIONS)
    assert read_summary(out)["trees_kept"] == 6
    assert daskforest.load(out).fingerprint == job.fingerprint


def test_a_failed_write_keeps_the_old_run_and_the_new_trees(job, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    daskforest.train(job.frame, out=tmp_path, random_state=1, **MODEL_OPTIONS)
    before = contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(RunError, match=r"No space left on device\. The trees are kept"):
            daskforest.train(job.frame, out=tmp_path, overwrite=True, **MODEL_OPTIONS)
    assert contents(tmp_path) == before
    run = daskforest.train(job.frame, out=tmp_path, overwrite=True, **MODEL_OPTIONS)
    assert (run.summary["trees_kept"], run.forest.fingerprint) == (6, job.fingerprint)


@pytest.mark.parametrize("doing", ["choosing bins", "binning"])
@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(50)], ids=["reordered", "shorter"])
def test_a_file_changes_during_the_run(job, steady, tmp_path, doing, rows):
    data, scratch = shutil.copytree(job.data, tmp_path / "data"), tmp_path / "scratch"
    with (
        before_steps({doing: lambda: job.frame[rows].to_parquet(data / "part.9.parquet")}),
        pytest.raises(daskforest.InputError, match=r"part\.9\.parquet changed during the run"),
    ):
        job.train(steady, data=data, out=tmp_path / "run", scratch=scratch)
    assert not (tmp_path / "run").exists()
    until(lambda: steady.is_clean() and not list(scratch.iterdir()))
