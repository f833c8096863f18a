"""The steps of docs/rare-events.md run, and give the figures that it quotes."""

import re
import shlex

import pandas as pd

from tests.helpers import ROOT


def test_the_page_holds(cli, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "rare-events.md").read_text(encoding="utf-8")
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    printed = []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            status, out, err = cli(*shlex.split(line)[1:])
            assert status == 0, err
            printed += map(str.split, out.splitlines())
    cutoffs = [line.replace("|", "").split() for line in page.splitlines() if line[:4] == "| 0."]
    assert len(cutoffs) == 3 and all(line in printed for line in cutoffs)
    for row in pd.read_csv("runs/judged/evaluation.csv").itertuples():
        figures = f"{row.average_precision:.3f} | {row.auc:.3f} | {row.ks:.3f} | {row.log_loss:.4f}"
        assert f"| {figures} |" in page
    scores = pd.read_parquet("runs/flagged")
    assert f"| {scores['P_delayedtrue'].mean():.2%} |" in page
    assert f"flags {scores['I_delayed'].sum():,} of these rows" in page
