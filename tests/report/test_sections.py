"""The terminal, the page and Prefect's artifacts show one list of sections."""

import pandas as pd
import pytest

import daskforest
from daskforest.flows.artifacts import run_artifacts
from daskforest.report import sections
from tests.helpers import make_table


@pytest.mark.filterwarnings("ignore:Column .* constant")
def test_a_new_section_appears_in_all_three_as_text(cli, tmp_path, monkeypatch):
    frame = pd.DataFrame({"Period": ["<b>May</b>"], "Rows": [1234]})
    table = sections.Table("periods-table", "By period", frame, "A [note].")
    added = sections.Section("periods", "Periods", "Later periods", "fit", [table])
    monkeypatch.setattr(sections, "_pruning", lambda _: added)
    daskforest.train(make_table(), "y", n_estimators=20, out=tmp_path)

    printed = " ".join(cli("report", tmp_path).out.split())
    assert "By period" in printed and "<b>May</b> 1,234 A [note]." in printed
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert '<a href="#periods">Periods</a>' in page and "<h2>Later periods</h2>" in page
    assert "&lt;b&gt;May&lt;/b&gt;<td>1,234" in page
    artifacts = {artifact.key: artifact.markdown for artifact in run_artifacts(str(tmp_path))}
    assert "### By period" in artifacts["fit"] and r"\<b\>May" in artifacts["fit"]
    _chart, shown, *_ = artifacts["importance"].split("\n\n")
    assert shown.startswith("| Variable | Unbiased | UnbiasedSE | NRules | Gini | GiniOOB |")
