"""The same options give the forests of the last release, whose runs take more trees."""

import json
import shutil

import pytest

from tests.compatibility.pins import CASES, FORMAT_1, train

PINNED = json.loads((FORMAT_1 / "fingerprints.json").read_text(encoding="utf-8"))
GROWING = {"target": "two", "max_depth": 5, "n_estimators": 6}


@pytest.mark.parametrize("case", CASES)
def test_a_pinned_fingerprint(case):
    # The cases take turns at growing level by level, in part and in whole.
    local_rows = [None, 100, 0][list(CASES).index(case) % 7 % 3]
    assert train(**CASES[case], local_rows=local_rows).forest.fingerprint == PINNED[case]


def test_a_finished_run_of_the_release_takes_more_trees(tmp_path):
    out = shutil.copytree(FORMAT_1 / "growing", tmp_path / "run")
    run = train(**GROWING, out=out, warm_start=True)
    assert (run.summary["trees_kept"], run.forest.fingerprint) == (2, PINNED["growing: 6 trees"])


def test_an_interrupted_run_of_the_release_resumes(tmp_path):
    shutil.copytree(FORMAT_1 / "checkpoint", tmp_path / ".daskforest" / "checkpoint")
    run = train(**GROWING, out=tmp_path)
    assert (run.summary["trees_kept"], run.forest.fingerprint) == (4, PINNED["growing: 6 trees"])
