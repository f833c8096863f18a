"""The README's examples run, and the manual's links lead somewhere."""

import re
import shlex

import pandas as pd
import pytest

from tests.helpers import ROOT, write_parts

README = (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:.*training never saw")
def test_the_examples_run(cli, tmp_path, monkeypatch):
    # The examples name January and December. A tenth of their flights shows as much as all.
    flights = 0
    for month in ("month=1", "month=12"):
        rows = pd.read_parquet(ROOT / "data" / "flights" / month)[::10]
        write_parts(rows, tmp_path / "data" / "flights" / month)
        flights += len(rows)
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", README, re.DOTALL):
        if language == "python":
            exec(compile(code, "README.md", "exec"), names)
        else:
            assert [cli(*shlex.split(line)[1:]).status for line in code.splitlines()] == [0] * 4
    scores = pd.read_parquet("runs/scores")
    assert list(scores)[:5] == ["date", "carrier", "P_delayedfalse", "P_delayedtrue", "I_delayed"]
    assert list(scores)[5:] == ["Reason1", "ReasonValue1", "ReasonEffect1"]
    assert len(scores) == flights
    assert names["run"].summary["rows_read"] == len(names["january"])


def test_every_page_is_listed_and_every_link_exists():
    pages = sorted((ROOT / "docs").glob("*.md"))
    assert [page.name for page in pages if f"](docs/{page.name})" not in README] == []
    for page in [ROOT / "README.md", *pages]:
        links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
        assert [link for link in links if not (page.parent / link).exists()] == [], page.name
