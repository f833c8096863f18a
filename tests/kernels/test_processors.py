"""One forest on every processor."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.compatibility.pins import CASES, FORMAT_1, train
from tests.helpers import run_python
from tests.model.test_effects import effect_digests
from tests.processors import GENERIC, HASWELL, can_run


@pytest.mark.timeout(1800)  # It compiles the kernels anew.
def test_other_processors_grow_the_pinned_forests_and_explain_alike():
    pinned = json.loads((FORMAT_1 / "fingerprints.json").read_text(encoding="utf-8"))
    with ThreadPoolExecutor() as threads:  # Each spends its time compiling.
        runs = [
            threads.submit(run_python, "-m", "tests.kernels.test_processors", **processor)
            for processor in filter(can_run, [GENERIC, HASWELL])
        ]
    expected = [*(pinned[case] for case in CASES), *effect_digests()]
    for done in (run.result() for run in runs):
        assert done.stdout.split() == expected, done.stderr


if __name__ == "__main__":
    for options in CASES.values():
        print(train(**options).forest.fingerprint)
    print(*effect_digests())
