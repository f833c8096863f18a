import pytest

from tests.helpers import make_table, write_parts


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    """Each test works in a folder of its own, where `data` holds this table."""
    table = make_table().assign(key=[f"row {number}" for number in range(300)])
    write_parts(table, tmp_path / "data", [100, 100, 230])
    monkeypatch.chdir(tmp_path)
    return table


@pytest.fixture
def train(cli, scheduler):
    """`daskforest train` of three trees into `run`. Later flags override these."""
    usual = ["--data", "data", "--target", "y", "--out", "run", "--n-estimators", 3, "--id", "key"]
    usual += ["--max-features", "sqrt"]
    return lambda *flags: cli("train", *usual, "--scheduler", scheduler, *flags)
