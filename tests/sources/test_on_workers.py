"""Layouts, evidence and conditions must survive the way to worker processes and back."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pyarrow as pa
import pyreadstat
import pytest
from distributed import Client

import daskforest
from daskforest.config import ReadOptions
from daskforest.sources.files import list_files
from daskforest.sources.formats.inspection import inspect_files
from tests.helpers import make_table


@pytest.fixture
def _on_threads():
    """Takes the place of the folder's fixture, which would keep these tests off the workers."""


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_filtered_files_on_worker_processes(scheduler, tmp_path, suffix):
    frame = make_table().drop(columns="colour")
    frame.loc[:99, "city"] = None
    for k, rows in enumerate([frame[:100].assign(city=np.nan), frame[100:200], frame[200:]]):
        (tmp_path / f"k={k}").mkdir()
        getattr(rows, f"to_{suffix}")(tmp_path / f"k={k}" / f"0.{suffix}", index=False)
    options = {"filters": "k < 2 and count > 0", "drop": "k", "scheduler": scheduler}
    run = daskforest.train(tmp_path, "y", n_estimators=2, partition_rows=60, **options)
    expected = daskforest.train(frame[:200].query("count > 0"), "y", n_estimators=2)
    assert run.forest.fingerprint == expected.forest.fingerprint


@pytest.mark.parametrize(
    ("name", "content", "message", "cause"),
    [
        ("t.csv", b"x,y\n" + b"1,a\n" * 300 + b"2,\xe9\n", "not valid UTF-8", UnicodeDecodeError),
        ("t.csv", b"\x1f\x8b" + bytes(20), "cannot be read", OSError),
        ("t.parquet", b"PAR1" + bytes(20), "cannot be read as Parquet", pa.ArrowInvalid),
        ("t.sas7bdat", bytes(2000), "cannot be read as a SAS", pyreadstat.ReadstatError),
    ],
    ids=["encoding", "gzip", "Parquet", "SAS"],
)
def test_errors_reach_the_driver_with_their_cause(
    scheduler, tmp_path, name, content, message, cause
):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(daskforest.InputError, match=message) as caught:
        daskforest.train(tmp_path / name, "y", scheduler=scheduler)
    assert isinstance(caught.value.__cause__, cause)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_an_error_whose_cause_cannot_be_pickled_reaches_the_driver(scheduler, tmp_path, name):
    pytest.importorskip("aiohttp")  # Its errors hold the response's headers.
    (tmp_path / name).write_bytes(b"x,y\n1,a\n")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, Client(scheduler) as client:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            files = list_files(f"http://127.0.0.1:{server.server_port}/{name}")
            (tmp_path / name).unlink()
            with pytest.raises(daskforest.InputError, match="Every worker must be able to read"):
                client.submit(inspect_files, files, ReadOptions()).result()
        finally:
            server.shutdown()
