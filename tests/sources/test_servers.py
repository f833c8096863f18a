"""Data behind FTP and web servers and in archives, which worker processes read."""

import logging
import shutil
import traceback

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import daskforest
from daskforest.errors import RunError
from daskforest.sources.files import check_unchanged, list_files
from tests.helpers import NO_TRIAL
from tests.rig import before_steps
from tests.sources.servers import PASSWORD, SERVERS

pytestmark = pytest.mark.filterwarnings("ignore:.*are also training rows")

OPTIONS = NO_TRIAL | {"target": "y", "id": "key", "n_estimators": 2, "max_depth": 5}


@pytest.fixture
def _on_threads():
    """Takes the place of the folder's fixture, which would keep these tests off the workers."""


@pytest.fixture(scope="module")
def frame():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(16_000, 4))).add_prefix("x")
    month = frame.index // 8000 + 9
    return frame.assign(key=frame.index, y=frame["x0"] + month > 9.5, month=month)


@pytest.fixture(scope="module")
def expected(frame):
    return daskforest.train(frame, **OPTIONS).forest


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    """Its Parquet files are too large to be fetched in one piece."""
    folder = tmp_path_factory.mktemp("served")
    for format in ("parquet", "csv"):
        for month, rows in frame.groupby("month"):
            (path := folder / format / f"month={month}" / f"http log.{format}").parent.mkdir(
                parents=True
            )
            getattr(rows.drop(columns="month"), f"to_{format}")(path, index=False)
        (folder / format / "_SUCCESS").touch()
        shutil.make_archive(folder / format, "zip", folder / format)
    assert all(path.stat().st_size > 1 << 18 for path in folder.rglob("*.parquet"))
    frame.to_parquet(folder / "whole.parquet")
    return folder


@pytest.mark.parametrize(
    ("server", "data"),
    [
        ("ftp", "{}/parquet"),
        ("ftp", "{}/csv/month=*/*.csv"),
        ("ftp", "zip://*/*.parquet::{}/parquet.zip"),
        ("ranges", "{}/parquet/month=*/*.parquet"),
        ("ranges", "{}/csv"),
        ("ranges", "zip::{}/csv.zip"),
        ("no ranges", "{}/whole.parquet?token=" + PASSWORD),
        ("no ranges", "simplecache::{}/csv/**/*.csv"),
        ("no ranges", "zip://month=*::simplecache::{}/parquet.zip"),
        ("no sizes", "{}/parquet/"),
        ("no sizes", "zip::parquet.zip"),
    ],
)
def test_training_and_scoring(
    scheduler, folder, frame, expected, cli, tmp_path, caplog, monkeypatch, server, data
):
    monkeypatch.chdir(folder)
    caplog.set_level(logging.DEBUG, "daskforest")
    run, scored = tmp_path / "run", tmp_path / "scored"
    options = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    with SERVERS[server](folder) as url:
        flags = ["--data", data.format(url), "--scheduler", scheduler, "--no-prefect"]
        flags += ["--partition-rows", 5000]
        trained = cli("train", "--out", run, *options, *flags)
        assert trained.status == 0, trained.err
        done = cli("score", run, "--out", scored, *flags)
        assert done.status == 0, done.err
    assert daskforest.load(run).fingerprint == expected.fingerprint
    found = pd.read_parquet(scored)
    assert found["key"].tolist() == frame["key"].tolist()
    assert found.filter(like="P_y").to_numpy().tolist() == expected.predict_proba(frame).tolist()
    assert PASSWORD not in f"{trained}{done}{caplog.text}"
    assert not [path for path in run.iterdir() if PASSWORD.encode() in path.read_bytes()]


def test_validation_rows_and_the_run_folder_on_ftp(scheduler, folder, expected, tmp_path):
    with SERVERS["ftp"](folder) as data, SERVERS["ftp"](tmp_path) as out:
        places = {"validation": f"{data}/whole.parquet", "out": f"{out}/runs/first"}
        run = daskforest.train(f"{data}/parquet", scheduler=scheduler, **OPTIONS | places)
        assert daskforest.load(places["out"]).fingerprint == expected.fingerprint
    assert run.summary["validation_rows"] == 16_000
    assert PASSWORD not in (tmp_path / "runs" / "first" / "summary.json").read_text()


@pytest.mark.parametrize(
    ("server", "password", "path", "cause"),
    [
        ("ftp", f"{PASSWORD}!", "csv", "530"),
        ("ftp", f"{PASSWORD}/!", "csv", "Port could not"),
        ("ftp", PASSWORD, "absent", "no such file"),
        ("ranges", f"{PASSWORD}!", "csv", "401"),
        ("ranges", f"{PASSWORD}!", "csv/*/*.csv", "401"),
        ("ranges", PASSWORD, "absent", "404"),
        ("ranges", PASSWORD, "csv/*.txt", "no such file"),
    ],
)
def test_a_refusal_names_its_cause_and_no_password(folder, server, password, path, cause):
    with SERVERS[server](folder) as url, pytest.raises(daskforest.InputError) as caught:
        daskforest.train(f"{url.replace(PASSWORD, password)}/{path}", "y")
    assert cause in str(caught.value) and "***@127.0.0.1" in str(caught.value)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("server", ["ftp", "ranges"])
def test_a_file_that_goes_is_named_and_workers_log_no_password(scheduler, frame, tmp_path, server):
    frame.to_parquet(path := tmp_path / "rows.parquet")
    with (
        SERVERS[server](tmp_path) as url,
        before_steps({"counting rows": path.unlink}),
        pytest.raises(daskforest.InputError, match=r"rows\.parquet is gone") as caught,
    ):
        daskforest.train(f"{url}/rows.parquet", "y", scheduler=scheduler)
    with Client(scheduler, set_as_default=False) as client:
        logs = f"{client.get_worker_logs()}{client.get_scheduler_logs()}"
    assert "is gone" in logs
    assert PASSWORD not in logs + "".join(traceback.format_exception(caught.value))


def test_a_server_that_stops_is_not_blamed_on_the_file(folder):
    with SERVERS["ftp"](folder) as url:
        (file,) = list_files(f"{url}/whole.parquet")
    with pytest.raises(RunError, match=r"cannot reach .*whole\.parquet: Connection refused"):
        check_unchanged(file)


def test_an_index_has_other_links_too(tmp_path):
    links = ["?C=N;O=D", "/", "../", "#top", "mailto:a@b", "./a.csv", "/t/b%20c.csv", "a.csv"]
    (tmp_path / "t").mkdir()
    (tmp_path / "t" / "index.html").write_text("".join(f'<A HREF="{to}">x</A>' for to in links))
    for name in ("a.csv", "b c.csv"):
        (tmp_path / "t" / name).write_text("x,y\n")
    with SERVERS["ranges"](tmp_path) as url:
        files = list_files(f"{url}/t")
    assert [(file.name, file.size) for file in files] == [("t/a.csv", 4), ("t/b c.csv", 4)]


@pytest.mark.parametrize(("server", "warned"), [("ranges", False), ("no ranges", True)])
def test_large_files_without_ranges_draw_a_warning(folder, monkeypatch, server, warned):
    monkeypatch.setattr("daskforest.sources.files._QUICK_DOWNLOAD_BYTES", 1000)
    with SERVERS[server](folder) as url:
        (file,) = list_files(f"{url}/whole.parquet")
    assert ("no range requests" in str(file.warnings)) == warned


def test_an_archive_without_ranges_is_refused_with_a_remedy(folder):
    with (
        SERVERS["no ranges"](folder) as url,
        pytest.raises(daskforest.InputError, match=r"no range requests.*Download it first"),
    ):
        list_files(f"zip::{url}/parquet.zip")
