"""The printed report and the CSV tables."""

import csv

import pandas as pd
import pytest
from rich.text import Text

import daskforest
from daskforest.runs.files import IMPORTANCE
from daskforest.runs.reading import read_file
from tests.helpers import make_table


def lines_under(title, text):
    """The words of each line of one printed table."""
    block = next(block for block in text.split("\n\n") if block.startswith(title))
    return [line.split() for line in block.splitlines()[1:] if "─" not in line]


@pytest.mark.filterwarnings("ignore:.*almost perfectly", "ignore:.*rows have no target")
def test_names_are_printed_literally(cli, awkward_run, awkward_names):
    out = cli("report", awkward_run).out
    assert ["Target", "<u>[/y]"] in lines_under("Model information", out)
    heading = " ".join(lines_under("Confusion matrix", out)[0])
    assert heading == " ".join(["Actual \\ predicted", *sorted(awkward_names[:8])])
    for name in awkward_names:
        assert f"\n {name} " in out[out.index("Loss reduction") :]


@pytest.mark.parametrize(("width", "second"), [(60, "Unbiased"), (200, "NRules")])
def test_unbiased_is_in_the_first_part_of_the_table(cli, awkward_run, monkeypatch, width, second):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(width)}.items():
        monkeypatch.setenv(name, value)
    out = Text.from_ansi(cli("report", awkward_run).out).plain
    heading = lines_under("Loss reduction", out)[0]
    assert heading[1] == second and "Unbiased" in heading


def test_no_cell_of_a_csv_is_a_formula(awkward_run, awkward_names):
    with (awkward_run / IMPORTANCE).open(encoding="utf-8", newline="") as file:
        names = {row["Variable"] for row in csv.DictReader(file)}
    assert names - set(awkward_names) == {"'=1+1", "'@SUM(A1)", "''quoted"}
    assert sorted(read_file(awkward_run, IMPORTANCE)["Variable"]) == sorted(awkward_names)


def test_a_table_is_read_back_exactly(tmp_path):
    run = daskforest.train(make_table(), "y", n_estimators=3, out=tmp_path)
    pd.testing.assert_frame_equal(read_file(tmp_path, IMPORTANCE), run.importance, check_exact=True)


@pytest.mark.filterwarnings(
    "ignore:.*are also training rows", "ignore:The validation figures are mostly chance"
)
def test_the_confusion_matrix_has_actual_classes_in_its_rows(cli, tmp_path):
    training = pd.DataFrame({"x": [0, 1], "y": ["no", "yes"]})
    validation = pd.DataFrame({"x": [0, 1, 1, 1, 1, 1], "y": ["no"] * 3 + ["yes"] * 3})
    daskforest.train(training, "y", validation=validation, max_samples=1.0, out=tmp_path)
    printed = lines_under("Confusion matrix, validation", cli("report", tmp_path).out)
    assert printed[1:] == [["no", "1", "2"], ["yes", "0", "3"]]


def test_the_chosen_alpha_is_marked_and_qualified(cli, tmp_path):
    run = daskforest.train(make_table(), "y", n_estimators=3, ccp_alpha="auto", out=tmp_path)
    out = cli("report", tmp_path).out
    error = min(run.summary["pruning"]["path"]["average_square_error"])
    (chosen,) = [line for line in lines_under("Pruning", out) if line[-1] == "chosen"]
    assert chosen[1:3] == [str(run.summary["leaves"]), f"{error:.6f}"]
    caveat = "The out-of-bag rows chose α, so their score is slightly optimistic."
    assert caveat in " ".join(out.split())


def test_changes_since_the_previous_run(cli, awkward_run):
    out = cli("report", awkward_run).out
    assert lines_under("Changes since <i>[red]last night", out)[1:] == [
        ["Rows", "used", "1,000", "1,200", "200"],
        ["Misclassification", "rate", "0.250000", "0.125000", "-0.125000"],
        ["AUC", "0.750000"],
    ]
    assert lines_under("Largest moves", out)[1:3] == [
        ["<b>[bold]gone", "0.500000"],
        ["a|b", "0.125000", "0.250000", "0.125000"],
    ]
