"""What `daskforest.train` shows: in a log, on a terminal and in a notebook."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import nbformat
import pytest
from nbclient import NotebookClient

import daskforest
from tests.helpers import ROOT, make_table

SETUP = """
import daskforest, numpy as np, pandas as pd
frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(60, 2)), columns=["x", "z"])
frame["<b>y"] = frame["x"] & frame["z"]
"""
TRAIN = "run = daskforest.train(frame, '<b>y', n_estimators=3)"
SEARCH = """
from sklearn.model_selection import GridSearchCV
search = GridSearchCV(daskforest.ForestClassifier(2), {"max_depth": [1, 2]}, cv=2)
search = search.fit(frame[["x", "z"]], frame["<b>y"])
"""


def test_a_log_stays_quiet_and_warnings_point_at_the_caller(capfd):
    frame = make_table(classes=3)[["x", "gappy", "y"]]
    with pytest.warns(UserWarning) as caught:
        daskforest.train(frame.mask(frame == "c0"), "y", n_estimators=9, max_depth=2)
        estimator = daskforest.ForestClassifier(9, criterion="margin", max_depth=2)
        estimator.fit(frame[["x"]], frame["y"])
    assert [(str(found.message)[:23], found.filename) for found in caught] == [
        ("100 rows have no target", __file__),
        ("With three or more clas", __file__),
    ]
    assert capfd.readouterr() == ("", "")


def test_a_local_cluster_keeps_its_routine_out_of_an_applications_log():
    before = "import logging; logging.basicConfig()"
    train = "daskforest.train(frame, '<b>y', n_estimators=1, workers=1)"
    after = "logging.getLogger('distributed.scheduler').info('as before')"
    command = [sys.executable, "-c", "\n".join([before, SETUP, train, after])]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert [line for line in done.stderr.splitlines() if line.startswith("INFO")] == [
        "INFO:distributed.scheduler:as before"
    ]


def test_a_terminal_shows_the_progress_of_train_but_not_of_a_search():
    ours, theirs = pty.openpty()
    script = "\n".join([SETUP, TRAIN, "import os; os.write(2, b'END')", SEARCH])
    command, environment = [sys.executable, "-c", script], os.environ | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0, shown
    assert shown.count(b"Task: classification") == 1
    assert b"100%" in shown
    assert shown.endswith(b"END")


def test_a_notebook_shows_progress_once_and_then_the_report():
    failing = "try: daskforest.train(frame, 'absent')\nexcept daskforest.InputError: pass"
    cells = [nbformat.v4.new_code_cell(code) for code in (SETUP, TRAIN, SEARCH, failing, "run")]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": ROOT}}).execute()
    _, [progress], search, [stopped], [report] = (cell.outputs for cell in notebook.cells)
    assert progress.output_type == "display_data"
    page = progress.data["text/html"]
    assert page.count("<progress") == 1 and "Done in" in page
    assert "&lt;b&gt;y" in page and "<b>" not in page
    assert search == []
    assert "Stopped after" in stopped.data["text/plain"]
    assert "Unbiased" in report.data["text/html"]
