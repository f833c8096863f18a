"""No public name, option, flag or column goes away."""

import pytest

from tests.compatibility.surface import facts, promised


@pytest.mark.filterwarnings(
    "ignore:.*These rows grew its trees",
    "ignore:.*almost perfectly",
    "ignore:.*are also training rows",
    "ignore:.*has trained on",
    "ignore:.*no better than the baseline",
)
def test_every_promise_still_holds(tmp_path):
    assert len(promised()) > 300
    assert sorted(promised() - facts(tmp_path)) == []
