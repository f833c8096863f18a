"""`daskforest tree`."""

import datetime as dt
import json
import re

import numpy as np
import pandas as pd
import pytest

import daskforest
from tests.helpers import make_table
from tests.reference import class_loss

CART = {"n_estimators": 1, "max_samples": 1.0, "max_features": "all"}
NODE = re.compile(r"((?:[│ ]  )*[├└]─ |(?=all rows))(.*?)  (n=.*)")


@pytest.fixture
def printed(cli, tmp_path):
    """The lines for a tree that is grown on a frame."""

    def tree(frame, **options):
        daskforest.train(frame, "y", out=tmp_path / "run", **CART | options)
        done = cli("tree", tmp_path / "run")
        assert (done.status, done.err) == (0, "")
        return done.out.splitlines()

    return tree


def nodes(lines):
    """The depth, condition and figures of each node."""
    return [(len(m[1]) // 3, m[2], m[3]) for line in lines if (m := NODE.fullmatch(line))]


def figure(name, text):
    return float(re.search(rf"(?:^| ){name}=(\S+)", text)[1])


def meets(frame, condition):
    """Which rows a person who reads the condition would take it to mean."""
    name, test = condition.split(" ", 1)
    column, plain = frame[name], test.removesuffix(" or missing")
    if test.startswith("is "):
        return column.isna() == (test == "is missing")
    if plain[0] in "≤>":
        chosen = (column <= float(plain[2:])) == (plain[0] == "≤")
    else:
        levels = json.loads(f"[{plain[plain.index('{') + 1 : -1]}]")
        spelt = column.map({True: "true", False: "false"}) if column.dtype == bool else column
        chosen = spelt.isin(levels) != plain.startswith("not")
    return np.where(column.isna(), plain != test, chosen)


def test_the_worked_example_of_the_docs(printed):
    counts = {(0, "a"): 40, (0, "b"): 10, (0, "c"): 10, (1, "a"): 10, (1, "b"): 30, (1, "c"): 20}
    rows = [row for row, count in counts.items() for _ in range(count)]
    lines = printed(pd.DataFrame(rows, columns=["x", "y"]))
    assert lines[5:8] == [
        "all rows  n=120 (50, 40, 30)  Gini=78.33333  SNM=4.166667  ΔGini=11.66667  ΔSNM=12.5",
        "├─ x ≤ 0.5 or missing  n=60 (40, 10, 10)  Gini=30  SNM=-10  → a",
        "└─ x > 0.5  n=60 (10, 30, 20)  Gini=36.66667  SNM=1.666667  → b",
    ]
    assert lines[-1] == "x  NRules=1  Gini=0.09722222  Margin=0.1041667"


@pytest.mark.filterwarnings("ignore:.*too many categories")
@pytest.mark.parametrize("classes", [0, 3])
def test_the_rules_select_the_rows_that_the_figures_describe(printed, classes):
    random = np.random.default_rng(0)
    frame = make_table(900, classes).assign(w=random.choice([0.5, 2], 900))
    # Three common codes follow the target, and hundreds of rare ones are pooled.
    common = "k" + pd.qcut(frame["y"].rank(method="first"), 3, labels=False).astype(str)
    frame["code"] = common.where(random.random(900) < 0.4, [f"r{i}" for i in range(900)])
    found = nodes(printed(frame, weight="w", max_depth=7, min_samples_leaf=4, level_means=False))
    conditions = "\n".join(condition for _, condition, _ in found)
    for form in ("code not in", "colour in", " or missing", "x ≤", "x >"):
        assert form in conditions

    def losses(rows):
        if not classes:
            return {"SSE": rows.w @ (rows.y - np.average(rows.y, weights=rows.w)) ** 2}
        counts = [rows.w[rows.y == f"c{label}"].sum() for label in range(classes)]
        return {"Gini": class_loss("gini", counts), "SNM": class_loss("margin", counts)}

    path, falls = [], []
    for depth, condition, text in found:
        del path[depth:]
        rows = path[-1][0][meets(path[-1][0], condition)] if depth else frame
        assert figure("n", text) == rows.w.sum(), condition
        own = losses(rows)
        if classes:
            assert {name: figure(name, text) for name in own} == pytest.approx(own, abs=1e-4)
        else:
            assert figure("mean", text) == pytest.approx(np.average(rows.y, weights=rows.w))
        for name, loss in own.items() if depth else ():
            path[-1][1][name] -= loss
        path.append((rows, own))
        falls += [(text, own)] * ("Δ" in text)
    assert len(falls) == len(found) // 2
    for text, fall in falls:
        shown = {name: figure(f"Δ{name}", text) for name in fall}
        assert shown == pytest.approx(fall, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(
    ("low", "high", "threshold"),
    [
        (0.1, 0.2, "0.15"),
        (2**50, 2**50 + 1, "1125899906842624.5"),
        (1.0, np.inf, "1"),
        (-np.inf, 1.0, "-inf"),
        (dt.date(2024, 2, 29), dt.date(2024, 3, 1), "2024-02-29"),
        (dt.date(1960, 1, 1), dt.date(1960, 1, 2), "1960-01-01"),
        (dt.datetime(2024, 5, 1, 9), dt.datetime(2024, 5, 1, 9, 0, 1), "2024-05-01 09:00:00.5"),
        (dt.time(9), dt.time(10), "09:30:00"),
        (dt.timedelta(days=-2), dt.timedelta(days=-1), "-1d 12:00:00"),
    ],
)
def test_thresholds_are_in_the_values_of_the_data(printed, low, high, threshold):
    found = nodes(printed(pd.DataFrame({"x": [low, high, None], "y": ["a", "b", "b"]})))
    assert [node[1] for node in found[1:]] == [f"x ≤ {threshold}", f"x > {threshold} or missing"]


@pytest.mark.parametrize("values", [[1, 2], ["p", "q"]])
def test_missing_against_the_rest(printed, values):
    found = nodes(printed(pd.DataFrame({"x": [*values, None], "y": ["a", "a", "b"]})))
    assert {text[-1]: rule for _, rule, text in found[1:]} == {
        "a": "x is not missing",
        "b": "x is missing",
    }


def test_any_tree_adds_up_to_its_row_of_the_importances(cli, tmp_path):
    run = daskforest.train(make_table(classes=3), "y", n_estimators=3, out=tmp_path)
    lines = cli("tree", tmp_path / "model.forest", "--index", 2).out.splitlines()
    totals = {line.split()[0]: line for line in lines if "NRules=" in line}
    expected = run.tree_importance.query("Tree == 2 and NRules > 0").set_index("Variable")
    assert set(totals) == set(expected.index)
    for column in ("NRules", "Gini", "Margin"):
        found = [figure(column, totals[name]) for name in expected.index]
        np.testing.assert_allclose(found, expected[column], rtol=1e-6, atol=1e-12)
    for index in (3, -1):
        done = cli("tree", tmp_path, "--index", index)
        assert (done.status, done.out) == (2, "")
        assert "--index from 0 to 2" in done.err


def test_names_are_literal_and_cannot_steer_the_terminal(printed):
    frame = pd.DataFrame({"[bold]年齢": ["<script>", "a|b\x1b[2J"], "y": ["=1+1", "two\nlines"]})
    assert [(rule, text.split("→ ")[1]) for _, rule, text in nodes(printed(frame))[1:]] == [
        ('[bold]年齢 in {"<script>"} or missing', "=1+1"),
        ('[bold]年齢 in {"a|b\\x1b[2J"}', "two\\nlines"),
    ]


def test_means_keep_the_digits_in_which_they_differ(printed):
    frame = pd.DataFrame({"x": [0, 1] * 10, "y": [1e12 + 0.25, 1e12 + 0.75] * 10})
    means = [figure("mean", text) - 1e12 for _, _, text in nodes(printed(frame))]
    assert means == [0.5, 0.25, 0.75]
