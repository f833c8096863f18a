import pytest

import daskforest
from daskforest.runs.reading import read_summary
from tests.helpers import make_table


def test_the_pointer_is_followed_from_its_file_or_folder(tmp_path):
    runs = {name: daskforest.train(make_table(), "y", n_estimators=name) for name in (1, 2)}
    for name, run in runs.items():
        run.save(tmp_path / str(name))
    for name, run in runs.items():
        (tmp_path / "latest").write_text(f"{name}\n")
        for given in (tmp_path, tmp_path / "latest", tmp_path.as_uri()):
            assert daskforest.load(given).fingerprint == run.forest.fingerprint
            assert read_summary(given)["trees"] == name


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "should hold"), ("..", "should hold"), ("../a", "should hold"), ("a", "no such folder")],
)
def test_a_bad_pointer(tmp_path, text, cause):
    (tmp_path / "latest").write_text(text)
    with pytest.raises(daskforest.InputError, match=cause):
        daskforest.load(tmp_path)
