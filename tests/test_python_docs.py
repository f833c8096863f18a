"""docs/options.md is current, and the examples of docs/python.md run."""

import re
import shlex

import pytest

from tests import option_reference
from tests.helpers import ROOT


def test_the_option_reference_is_current():
    page = option_reference.PAGE.read_text(encoding="utf-8")
    assert page == option_reference.page(), "run `make options`"
    for model in option_reference.MODELS.values():
        assert [name for name in model.model_fields if f"\n| `{name}` |" not in page] == []


@pytest.mark.filterwarnings("ignore:.*has drifted", "ignore:.*training never saw")
def test_the_python_examples_run(cli, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime", reason="it has no build for this Python")
    page = ROOT / "docs" / "python.md"
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "sh":
            assert cli(*shlex.split(code)[1:]).status == 0
        else:
            exec(compile(code, page, "exec"), names)
    assert (names["onnx_labels"] == names["labels"]).all()
