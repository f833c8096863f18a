"""The pages that a finished run shows in the Prefect UI, as Markdown."""

import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from daskforest.config import ScoreOptions
from daskforest.report.summary import Changes
from daskforest.report.tables import (
    MEASURES,
    cell_text,
    changed_fit,
    changed_importance,
    evaluation_table,
    headline_fit,
    headline_rows,
    model_information,
    moves_note,
    old_formula,
    some_tree_counts,
    verdicts,
)
from daskforest.runs.files import FIT_STATISTICS, IMPORTANCE
from daskforest.runs.reading import read_file, read_summary

_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_MOST_ROWS = 200
_PANEL_COLUMNS = 5


class Artifact(NamedTuple):
    key: str
    description: str
    markdown: str


def escaped(value: Any) -> str:
    """Artifacts render Markdown and HTML, so all punctuation is escaped."""
    return _PUNCTUATION.sub(r"\\\g<0>", cell_text(value))


def card(*lines: str) -> str:
    """A description. Its card cuts lines short, and does not wrap them."""
    return "  \n".join(filter(None, lines))


def markdown_table(frame: pd.DataFrame) -> str:
    """A wide table goes on below, since the UI would print it over the text beside it."""
    first, *others = [
        [escaped(cell) for cell in (name, *frame[name].head(_MOST_ROWS).tolist())] for name in frame
    ]
    panels = []
    for start in range(0, len(others), _PANEL_COLUMNS):
        columns = others[start : start + _PANEL_COLUMNS]
        rows = list(zip(first, *columns, strict=True))
        rows.insert(1, ("---", *["---:"] * len(columns)))
        panels.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    if len(frame) > _MOST_ROWS:
        panels.append(f"These are the first {_MOST_ROWS} of {len(frame):,}.")
    return "\n\n".join(panels)


def _page(key: str, description: str, *parts: str | pd.DataFrame) -> Artifact:
    blocks = [part if isinstance(part, str) else markdown_table(part) for part in parts]
    return Artifact(key, description, "\n\n".join(filter(None, blocks)))


def run_artifacts(folder: str, outcome: str) -> list[Artifact]:
    # Matplotlib takes a second to import, which scoring and `serve` need not pay.
    from daskforest.flows.charts import fit_chart, importance_chart

    summary = read_summary(folder)
    importance, fit = read_file(folder, IMPORTANCE), read_file(folder, FIT_STATISTICS)
    where = card(escaped(outcome), "Run folder:", escaped(folder))
    warnings = [f"**Warning:** {escaped(warning)}" for warning in summary["warnings"]]
    leaders = map(escaped, importance["Variable"].head(3))
    held_out = summary["validation"] or summary["oob"] or {}
    figures = [
        f"{title} {held_out[key]:.4g}"
        for key, title in MEASURES.items()
        if held_out.get(key) is not None
    ]
    rows = "On validation rows" if summary["validation"] else "Out of bag"
    pages = [
        _page("run", where, *warnings, model_information(summary)),
        _page(
            "importance",
            card("Most important:", *leaders),
            importance_chart(importance),
            importance,
            escaped(old_formula(summary)),
        ),
        _page(
            "fit",
            card(f"{rows}:", *figures) if figures else "Fit statistics",
            fit_chart(fit),
            headline_fit(summary),
            escaped(headline_rows(summary)),
            some_tree_counts(fit),
        ),
    ]
    if "changes" in summary:
        pages.append(_changes(summary["changes"]))
    return pages


def _changes(changes: Changes) -> Artifact:
    before, now = changes["rows"]
    moved = [escaped(move["name"]) for move in changes["importance"]]
    return _page(
        "changes",
        card(
            f"Since {escaped(changes['previous'])}",
            f"{now - before:+,} rows",
            f"Moved most: {moved[0]}"
            if moved
            else "No importance moved"
            if "importance_rule" in changes
            else "",
        ),
        changed_fit(changes),
        escaped(changes.get("fit_rows")),
        changed_importance(changes) if moved else "",
        escaped(moves_note(changes)),
    )


def scoring_artifacts(options: ScoreOptions, rows: int) -> list[Artifact]:
    facts = {"Model": options.run, "Data": options.data, "Output": options.out, "Rows": rows}
    table = pd.DataFrame(facts.items(), columns=["Item", "Value"], dtype=object)
    return [_page("scored", f"Scored {rows:,} rows", table)]


def evaluation_artifacts(table: pd.DataFrame, notes: Sequence[str]) -> list[Artifact]:
    description = f"Evaluated on {table['rows'].iloc[0]:,} rows"
    return [
        _page(
            "evaluation",
            description,
            *map(escaped, [*verdicts(table), *notes]),
            evaluation_table(table),
        )
    ]
