import shutil

import numpy as np
import pandas as pd
import pytest

import daskforest

AWKWARD = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "<b>R&amp;D</b>",
    "a|b",
    "[bold]",
    "=1+1",
    "年齢",
    "%{x} {{7*7}}",
    "007",
    "NA",
    "'quoted",
    "@SUM(A1)",
]
CHANGES = {
    "previous": "<i>[red]last night",
    "rows": [1000, 1200],
    "fit": {"misclassification": [0.25, 0.125], "auc": [None, 0.75]},
    "importance": [
        {"name": "<b>[bold]gone", "before": 0.5, "now": None},
        {"name": "a|b", "before": 0.125, "now": 0.25},
    ],
}


@pytest.fixture(scope="session")
def awkward_names():
    return AWKWARD


@pytest.fixture(scope="session")
def awkward_run(tmp_path_factory):
    """The folder of a run whose inputs, levels, classes and target all have awkward names."""
    random, rows = np.random.default_rng(0), 400
    frame = pd.DataFrame({name: random.integers(8, size=rows) for name in AWKWARD})
    frame["<u>[/y]"] = np.array(AWKWARD)[frame["a|b"]]
    frame["a|b"] = np.array(AWKWARD)[frame["a|b"]]
    frame.loc[:2, "<u>[/y]"] = None
    with pytest.warns(UserWarning):
        run = daskforest.train(frame, "<u>[/y]", n_estimators=5, ccp_alpha="auto")
    run.summary["changes"] = CHANGES
    run.summary["warnings"].append(f'Column "{AWKWARD[1]}" is odd.')
    folder = tmp_path_factory.mktemp("awkward")
    run.save(folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
