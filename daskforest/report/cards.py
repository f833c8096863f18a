"""The leading figures of a page, each with what a reader needs to judge it."""

from typing import NamedTuple

from daskforest.evaluation.fit.curves import FitFigures, Measure
from daskforest.evaluation.held_out import HeldOut
from daskforest.report import fit_warnings, tables
from daskforest.runs.summary import Summary, leading_rows

_MEANINGS: dict[Measure, str] = {
    "auc": "The chance that a row with the event scores above one without.",
    "r2": "The share of the target's variance that is explained.",
    "rmse": "The typical error, in the target's own units.",
    "mae": "The mean size of an error, which large ones sway less.",
    "misclassification": "The share of rows that are given the wrong class.",
    "average_square_error": "The mean square of the gap between prediction and truth.",
    "log_loss": "An error of probabilities that punishes confident mistakes most.",
}
_HIGHER_IS_BETTER = ("auc", "r2")
_BESIDE: dict[HeldOut, str] = {"backtest": "on later rows", "oob": "out of bag"}
_ROWS: dict[HeldOut, str] = {
    "validation": "the validation rows",
    "backtest": "later rows (the backtest)",
    "oob": "rows that its trees did not see (out of bag)",
}


class Card(NamedTuple):
    title: str
    value: str
    against: list[str]
    fault: str  # empty if the figure beats the baseline
    meaning: str


class Headline(NamedTuple):
    cards: list[Card]
    saving: float | None  # the share of the baseline's average square error that the forest removes
    guesses: bool


def rows_name(summary: Summary) -> str:
    """What the page calls the rows of its cards."""
    return "the held-out rows" if "holdout" in summary else _ROWS[leading_rows(summary)]


def headline(summary: Summary) -> Headline | None:
    """Of the leading rows, with the figures of the other held-out rows beside them."""
    leading = leading_rows(summary)
    if not (fit := summary[leading]):
        return None
    baseline = tables.held_out_baseline(summary, leading) or tables.training_baseline(summary)
    others = {"baseline": baseline}
    for rows, name in _BESIDE.items():
        if rows != leading and (figures := summary[rows]):
            others[name] = figures
    guesses = any(fit_warnings.no_skill(summary))
    cards = [
        _card(key, value, others, guesses)
        for key in _MEANINGS
        if (value := fit.get(key)) is not None
    ]
    if summary["options"]["threshold"] is not None:
        # A threshold buys found events with false alarms, on purpose.
        title = tables.MEASURES["misclassification"]
        cards = [c._replace(fault="") if c.title == title and not guesses else c for c in cards]
    plain = baseline["average_square_error"]
    return Headline(cards, 1 - fit["average_square_error"] / plain if plain else None, guesses)


def _card(key: Measure, value: float, others: dict[str, FitFigures], guesses: bool) -> Card:
    known = {name: figure for name, fit in others.items() if (figure := fit.get(key)) is not None}
    higher, text = key in _HIGHER_IS_BETTER, _short(key, value)
    fault = "No better than guessing" if guesses else ""
    if (plain := known.get("baseline")) is not None:
        if text == _short(key, plain):
            fault = "No better than guessing"
        elif (value > plain) != higher:
            fault = "Worse than guessing"
    against = [f"{name} {_short(key, figure)}" for name, figure in known.items()]
    meaning = f"{'Higher' if higher else 'Lower'} is better. {_MEANINGS[key]}"
    return Card(tables.MEASURES[key], text, against, fault, meaning)


def _short(key: str, value: float) -> str:
    if key == "misclassification":
        return f"{100 * value:.3g}%"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:#.3g}" if value else "0"
