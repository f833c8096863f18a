import pytest

from daskforest import InputError
from daskforest.sources.formats import sas
from tests.helpers import shared_data


def test_hmeq_gives_the_forest_of_its_parquet(fit, monkeypatch):
    monkeypatch.setattr(sas, "_CHUNK_CELLS", 20_000)
    run = fit(shared_data("raw/hmeq.sas7bdat"), "BAD")
    expected = fit(shared_data("tables/hmeq.parquet"), "BAD")
    assert run.forest.fingerprint == expected.forest.fingerprint


@pytest.mark.parametrize("kept", [100, 300_000])
def test_a_truncated_data_set(fit, tmp_path, kept):
    (tmp_path / "cut.sas7bdat").write_bytes(shared_data("raw/hmeq.sas7bdat").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.sas7bdat.*Copy it again"):
        fit(tmp_path, "BAD")
