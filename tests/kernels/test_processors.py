"""One forest on every processor."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.compatibility.pins import CASES, FORMAT_1, train
from tests.helpers import run_python
from tests.processors import GENERIC, HASWELL, can_run


@pytest.mark.timeout(1800)  # It compiles the kernels anew.
def test_other_processors_grow_the_pinned_forests():
    pinned = json.loads((FORMAT_1 / "fingerprints.json").read_text(encoding="utf-8"))
    with ThreadPoolExecutor() as threads:  # Each spends its time compiling.
        runs = [
            threads.submit(run_python, "-m", "tests.kernels.test_processors", **processor)
            for processor in filter(can_run, [GENERIC, HASWELL])
        ]
    for done in (run.result() for run in runs):
        assert done.stdout.split() == [pinned[case] for case in CASES], done.stderr


if __name__ == "__main__":
    for options in CASES.values():
        print(train(**options).forest.fingerprint)
