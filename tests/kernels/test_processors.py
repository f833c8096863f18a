"""One forest on every processor."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import run_python
from tests.kernels.forests import fingerprints
from tests.model.tree_effects import effect_digests
from tests.processors import GENERIC, HASWELL, can_run


@pytest.mark.slow
@pytest.mark.timeout(1800)  # It compiles the kernels anew.
def test_other_processors_grow_the_same_forests_and_explain_alike():
    with ThreadPoolExecutor() as threads:  # Each spends its time compiling.
        runs = [
            threads.submit(run_python, "-m", "tests.kernels.test_processors", **processor)
            for processor in filter(can_run, [GENERIC, HASWELL])
        ]
        # Here some cases grow level by level, in part or in whole, which changes no forest either.
        expected = [*fingerprints([None, 100, 0, None, 100, 0, None]), *effect_digests()]
    for done in (run.result() for run in runs):
        assert done.stdout.split() == expected, done.stderr


if __name__ == "__main__":
    print(*fingerprints(), *effect_digests())
