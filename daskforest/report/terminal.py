"""The forest report as tables on standard output."""

from collections.abc import Mapping, Sequence

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskforest.evaluation.drift.measures import Drift
from daskforest.report import choices, decisions, intervals, tables
from daskforest.report.drift import drift_table, rounded
from daskforest.report.drift_words import drift_summary
from daskforest.report.evaluated import Evaluated
from daskforest.report.tables import (
    cell_text,
    headline_fit,
    model_information,
    some_tree_counts,
)
from daskforest.runs.summary import Summary, event_of

_MOST_INPUTS = 50
_MOST_CLASSES = 10
_MOST_MOVES = 10
_MOST_WARNINGS = 5
_MOST_LINES = 200


def print_report(summary: Summary, importance: pd.DataFrame, fit: pd.DataFrame) -> None:
    _print("Model information", model_information(summary), header=False)
    notes = filter(None, [tables.headline_rows(summary), tables.optimism(summary)])
    _print("Fit against the baseline", headline_fit(summary), " ".join(notes))
    print_warnings(summary["warnings"])
    if summary["classes"] and len(summary["classes"]) <= _MOST_CLASSES:
        for rows, figures in tables.held_out(summary).items():
            matrix = tables.confusion_matrix(summary["classes"], figures)
            _print(f"Confusion matrix, {rows.lower()}", matrix)
    if cutoffs := decisions.leading_cutoffs(summary):
        event = cell_text(f"{summary['target']} = {event_of(summary)}")
        _print(f"Cutoffs for {event}, {cutoffs[0]}", cutoffs[1], decisions.CUTOFFS)
    if coverage := summary.get("intervals"):
        _print(intervals.TITLE, intervals.by_level(coverage), intervals.caveat(coverage))
    if "pruning" in summary:
        _print("Pruning", tables.alpha_path(summary["pruning"]))
    _print(
        "Fit statistics", tables.aligned(some_tree_counts(fit)), decisions.before_decision(summary)
    )
    note = (
        "Trust Unbiased: in-bag columns flatter inputs with many values, and OOB ones punish them."
    )
    if importance["Unbiased"].isna().all():
        note = "No row was out of bag, so the OOB and Unbiased columns are empty."
    if caveat := tables.old_formula(summary):
        note += f"\n{caveat}"
    if len(importance) > _MOST_INPUTS:
        note += f"\nThese are the first {_MOST_INPUTS} of {len(importance):,}; see importance.csv."
    top = tables.aligned(importance.head(_MOST_INPUTS))
    # SAS's order, unless the table goes on below and would leave Unbiased for later.
    console = Console()
    if console.is_terminal and sum(_widths(_texts(top))) > console.width:
        top = unbiased_first(top)
    _print("Loss reduction variable importance", top, note)
    _print_choices(summary)
    if changes := summary.get("changes"):
        _print(
            f"Changes since {cell_text(changes['previous'])}",
            tables.changed_fit(changes),
            cell_text(changes.get("fit_rows")),
        )
        if changes["importance"]:
            moves = tables.changed_importance(changes).head(_MOST_MOVES)
            _print(
                "Largest moves in Unbiased",
                moves,
                tables.moves_note(changes) if "importance_rule" in changes else "",
            )


def _print_choices(summary: Summary) -> None:
    if "selection" in summary:
        _print("Selection", choices.selection_steps(summary["selection"]))
    if "tuning" in summary:
        note = f"These lead among the {len(summary['tuning']['candidates'])} in tuning.csv."
        _print("Tuning", choices.leading_candidates(summary["tuning"]), note)
    if paste := choices.to_paste(summary):
        lead, lines = paste
        Console(soft_wrap=True).print(Text.assemble((lead, "bold"), "\n".join(["", *lines, ""])))


def unbiased_first(importance: pd.DataFrame) -> pd.DataFrame:
    first = ["Variable", "Unbiased", "UnbiasedSE"] if importance["Unbiased"].notna().any() else []
    return importance[list(dict.fromkeys([*first, *importance]))]


def print_evaluation(evaluated: Evaluated) -> None:
    table = evaluated.table
    notes = [*tables.verdicts(table), *evaluated.notes]
    shown = tables.evaluation_table(table.head(_MOST_LINES))
    if len(table) > _MOST_LINES:
        notes = [*notes, f"These are the first {_MOST_LINES} of {len(table):,} lines."]
    _print("Fit on these rows", shown, "\n".join(map(cell_text, notes)))
    for title, cutoffs in evaluated.cutoffs.items():
        _print(cell_text(title), cutoffs, decisions.CUTOFFS)


def print_drift(by_model: Mapping[str, Drift | None]) -> None:
    for name, drift in by_model.items():
        if drift is not None:
            table, note = drift_table(drift), cell_text(drift_summary(drift))
            if len(table) > _MOST_MOVES:
                note += (
                    f"\nThese are the first {_MOST_MOVES}: any that drifted, then by importance."
                )
            title = f"Drift for {cell_text(name)}" if len(by_model) > 1 else "Drift"
            _print(title, rounded(table.head(_MOST_MOVES)), note)


def print_warnings(warnings: Sequence[str]) -> None:
    console = Console(soft_wrap=True)
    for warning in warnings[:_MOST_WARNINGS]:
        console.print(Text.assemble(("Warning: ", "yellow"), cell_text(warning)))
    if more := len(warnings[_MOST_WARNINGS:]):
        console.print(f"The page and summary.json have {more:,} more.", highlight=False)
    if warnings:
        console.print()


def _texts(frame: pd.DataFrame) -> list[list[Text]]:
    # Headings can be classes, so they too are Text, in which brackets are no markup.
    return [
        [Text(cell_text(value)) for value in (name, *cells.tolist())]
        for name, cells in frame.items()
    ]


def _widths(columns: list[list[Text]]) -> list[int]:
    return [2 + max(text.cell_len for text in column) for column in columns]


def _print(title: str, frame: pd.DataFrame, note: str = "", header: bool = True) -> None:
    console, columns = Console(soft_wrap=True), _texts(frame)
    widths = _widths(columns)
    # A table that is wider than the terminal goes on below, as in SAS, so that no digit is cut.
    panels = [[0]]
    for place in range(1, len(columns)):
        too_wide = sum(widths[shown] for shown in (*panels[-1], place)) > console.width
        if console.is_terminal and too_wide and len(panels[-1]) > 1:
            panels.append([0])
        panels[-1].append(place)
    console = Console(width=max(console.width, sum(widths) + len(widths)))
    console.print(Text(title, "bold"), soft_wrap=True)
    for panel in panels:
        table = Table(
            box=box.SIMPLE_HEAD, show_header=header, show_edge=False, padding=(0, 0, 0, 1)
        )
        for place in panel:
            table.add_column(columns[place][0], justify="right" if place else "left", no_wrap=True)
        for row in zip(*(columns[place][1:] for place in panel), strict=True):
            table.add_row(*row)
        console.print(table)
    console.print(Text(f"{note}\n" if note else "", "dim"))
