"""Warnings that the fit is not what its reader will take it for."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskforest.evaluation.fit.curves import FitFigures
from daskforest.runs.summary import Summary

# Validation is much worse if its error, against its baseline, is this many times that out of bag.
_WORSE = 1.1
_LOWER_AUC = 0.05
_LEAST_GAIN = 0.01
_ERRORS = 3  # standard errors, each of them a rough upper bound


class _Fit(NamedTuple):
    figures: FitFigures
    ratio: float  # of its average square error to the baseline's
    class_rows: list[float]  # of the classes that it has, or all its rows

    @classmethod
    def of(
        cls, figures: FitFigures | None, baseline: FitFigures | None, rows: int
    ) -> "_Fit | None":
        if not figures or not baseline or not baseline["average_square_error"]:
            return None
        weights = np.sum(figures.get("confusion", [[1]]), axis=1)
        ratio = figures["average_square_error"] / baseline["average_square_error"]
        return cls(figures, ratio, (rows * weights[weights > 0] / weights.sum()).tolist())

    @property
    def telling_rows(self) -> float:
        """With rare events, it is they that decide an error."""
        return min(
            sum(self.class_rows), 2 * (sum(self.class_rows) - max(self.class_rows)) or math.inf
        )

    @property
    def tells_classes_apart(self) -> bool:
        """Class weights and small leaves can spoil the probabilities of a good ranking."""
        noise = math.sqrt(sum(1 / rows for rows in self.class_rows))
        if "auc" in self.figures:
            return self.figures["auc"] > 0.5 + _ERRORS * noise / math.sqrt(12)
        if (classes := len(self.class_rows)) < 2:
            return False
        confusion = np.array(self.figures["confusion"])
        totals = confusion.sum(axis=1)
        recall = float((confusion.diagonal()[totals > 0] / totals[totals > 0]).mean())
        return recall > (1 + _ERRORS * noise / 2) / classes


def _fits(summary: Summary) -> tuple[_Fit | None, _Fit | None]:
    validation = summary["validation"], summary["validation_baseline"]
    return (
        _Fit.of(summary["oob"], summary["baseline"], summary["rows_used"]),
        _Fit.of(*validation, summary.get("validation_rows", 0)),
    )


def worse_validation(summary: Summary) -> Iterator[str]:
    oob, valid = _fits(summary)
    if oob is None or valid is None:
        return
    if "auc" in oob.figures and "auc" in valid.figures:
        before, now = oob.figures["auc"], valid.figures["auc"]
        noise = math.sqrt(now * (1 - now) * sum(1 / min(fit.class_rows) for fit in (oob, valid)))
        if before - now > max(_LOWER_AUC, _ERRORS * noise):
            yield _worse(f"their AUC is {now:.3f}, against {before:.3f}")
            return
    noise = math.sqrt(valid.ratio * (1 / oob.telling_rows + 1 / valid.telling_rows))
    beyond = valid.ratio > max(_WORSE * oob.ratio, oob.ratio + _ERRORS * noise)
    if beyond and not _shifts_votes(summary):
        yield _worse(f"their error is {valid.ratio:.0%} of the baseline's, against {oob.ratio:.0%}")


def _shifts_votes(summary: Summary) -> bool:
    return bool(summary["options"]["class_weight"] or summary["options"]["balanced_bags"])


def _worse(figures: str) -> str:
    return (
        f"The validation rows fare much worse than those out of bag: {figures}. Trust the "
        "validation figures. Either the data has changed, or related rows flatter the others: "
        "name what they share with --group."
    )


def no_skill(summary: Summary) -> Iterator[str]:
    oob, valid = _fits(summary)
    if (fit := valid or oob) and fit.ratio > 1 - _LEAST_GAIN and not fit.tells_classes_apart:
        rows = "On the validation rows" if valid else "Out of bag"
        sign = f"its error is {fit.ratio:.0%} of the baseline's"
        if summary["options"]["balanced_bags"]:  # Its error is high with or without skill.
            sign = "it tells the classes apart no better than chance"
            sign += f" (AUC {fit.figures['auc']:.3f})" if "auc" in fit.figures else ""
        yield (
            f"{rows}, the model is no better than the baseline, which uses no input: {sign}. "
            "Check the target and the inputs, or try more trees and a larger min_samples_leaf."
        )


def balanced_votes(summary: Summary) -> Iterator[str]:
    """Why a forest that has skill shows a larger error than the baseline."""
    (oob, valid), options = _fits(summary), summary["options"]
    if not options["balanced_bags"] or options["calibrate"] is not False:
        return
    if (fit := valid or oob) and fit.ratio > 1 and fit.tells_classes_apart:
        yield (
            "With balanced_bags the votes rank the rows but are no probabilities: they overstate "
            f"rare classes, so the error is {fit.ratio:,.0%} of the baseline's. Pass "
            "--calibrate for probabilities."
        )
