"""Layouts, evidence and conditions must survive the way to worker processes and back."""

import numpy as np
import pytest

import daskforest
from tests.helpers import make_table


@pytest.mark.filterwarnings("ignore::UserWarning")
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
