"""Which model options are tried, with how many trees, and which of them win.

The first round changes one option at a time, for as long as the error falls. Two more rounds give
more trees to the best. Bag sizes come last, since a large bag leaves few rows to judge by.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from daskforest.config import ModelOptions
from daskforest.search.trial_error import Estimate

# Takes the options to change, a number of trees and the trial's stretch of the search's progress.
# Gives the trees that it took, and their errors.
Judge = Callable[[dict[str, Any], int, tuple[float, float]], tuple[int, list[Estimate]]]

SEARCHED = (
    *("max_features", "min_samples_leaf", "max_depth"),
    *("criterion", "max_samples", "min_level_rows"),
)
NO_LIMIT = 2**30
DEPTHS = (20, 16, 12, 9, 6)
_LEAVES = (2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200, 300, 500, 800, 1200, 2000)
_LEVEL_ROWS = (None, 5, 10, 20, 50, 100, 200, 500, 1000)
_BAGS = (0.1, 0.2, 0.4, 0.6, 0.8, 0.9)
_FEWEST_VOTERS = 20
_BOOTSTRAP_BAGS = (0.1, 0.25, 0.5, 1.0)
# The trees of each round, from so many rows on. Many rows make up for few trees.
_TREES = {
    800_000: (4, 6, 10),
    400_000: (6, 10, 16),
    150_000: (10, 20, 40),
    50_000: (16, 32, 64),
    15_000: (24, 48, 96),
    0: (32, 64, 128),
}
# With fewer in the first round, scatter would swamp the ranking error and favour large leaves.
TREES_TO_RANK = 32
_SURVIVORS = (4, 2)
# For each round, where its progress ends, and the share of what is left that a trial takes.
_PROGRESS = {1: (0.45, 0.1), 2: (0.55, 0.35), 3: (1.0, 0.25)}


@dataclass(frozen=True)
class OptionGrid:
    """The values of an option, in order."""

    values: Sequence[Any]
    default: Any
    patience: int = 0  # steps that may fail before a longer walk ends

    def from_value(self, default: int) -> "OptionGrid":
        """The same grid of counts, with another place to start from."""
        values = sorted({*self.values, default}, key=lambda count: count or 0)
        return OptionGrid(values, default, self.patience)


@dataclass(frozen=True)
class Candidate:
    options: dict[str, Any]  # all that are searched
    default: bool
    round: int
    trees: int
    estimate: Estimate

    @property
    def rank(self) -> tuple[Fraction, Fraction, bool, Fraction, bool]:
        """A tie goes to the lower square error, the defaults, and then the smaller model."""
        size, cut = Fraction(self.estimate.leaves, self.trees), self.options.get("max_depth", 20)
        return self.estimate.loss, self.estimate.error, not self.default, size, cut != 20


def unset(options: ModelOptions) -> list[str]:
    fields = ModelOptions.model_fields
    return [name for name in SEARCHED if getattr(options, name) == fields[name].default]


def trees_by_round(rows: int, whole: int) -> list[int]:
    """Fewer if the `whole` forest has few."""
    usual = next(trees for least, trees in _TREES.items() if rows >= least)
    return [min(trees, max(8, whole // 3) << number) for number, trees in enumerate(usual)]


def trees_for(count: int, options: ModelOptions, out_of_bag: bool) -> int:
    """More than `count` if the bags leave fewer rows out than usual."""
    if not out_of_bag or options.bootstrap or (options.max_samples or 0) <= 0.6:
        return count
    return round(count * min(8, math.sqrt(0.4 / (1 - (options.max_samples or 0)))))


def option_grids(
    options: ModelOptions,
    rows: int,
    inputs: int,
    classes: bool,
    many_levels: bool,
    out_of_bag: bool,
) -> dict[str, OptionGrid]:
    """The grids of the options that are unset and have a choice on such a table."""
    root = round(math.sqrt(inputs))
    counts = {max(1, min(inputs, round(root * math.sqrt(2**step)))) for step in range(-4, 7)}
    bags = OptionGrid(_BOOTSTRAP_BAGS, 1.0) if options.bootstrap else OptionGrid(_BAGS, 0.6)
    if out_of_bag and not options.bootstrap:
        # A larger bag would leave too few trees to vote on a row, in the report and the gate.
        most = max(bags.default, 1 - _FEWEST_VOTERS / options.n_estimators)
        bags = OptionGrid([share for share in _BAGS if share <= most], bags.default)
    # Smaller leaves would change nothing, unless the classes' weights are uneven.
    even = not (options.class_weight or options.balanced_bags)
    bag = (options.max_samples or bags.default) * rows
    least = math.ceil(options.min_weight_fraction_leaf * bag) if even else 0
    # No depth may need much more memory than the default does.
    bounded = rows <= 2**20 or options.min_weight_fraction_leaf >= 2**-20
    found = {
        "max_features": OptionGrid(sorted(counts), root),
        "min_samples_leaf": OptionGrid([1, *(n for n in _LEAVES if least < n <= rows / 20)], 1, 1),
        "max_depth": OptionGrid(["none", *DEPTHS] if bounded else DEPTHS, 20),
        "criterion": OptionGrid(["gini", "entropy"] if classes else ["gini"], "gini"),
        "max_samples": bags,
        "min_level_rows": OptionGrid(_LEVEL_ROWS if many_levels else [None], None, 1),
    }
    return {
        name: option_grid
        for name, option_grid in found.items()
        if name in unset(options) and len(option_grid.values) > 1
    }


@dataclass
class Search:
    grids: dict[str, OptionGrid]
    judge: Judge
    trees: Sequence[int]  # by round
    # Whether one forest is judged at every depth. Otherwise each depth is grown.
    cuts_depth: bool
    _judged: dict[tuple[Any, ...], list[Candidate]] = field(default_factory=dict)
    _done: float = 0

    def run(self) -> list[Candidate]:
        """All candidates, by the round that they reached and then by error. The first wins."""
        grown = [name for name in self.grids if name != "max_depth" or not self.cuts_depth]
        best = defaults = {name: self.grids[name].default for name in grown}
        self._best(defaults, 1)
        for stride, name in itertools.product((2, 1), grown):
            if name != "max_samples":
                best = self._walk(best, name, stride, 1)
        tried = [dict(zip(grown, key, strict=True)) for key in self._judged]
        for number, survivors in enumerate(_SURVIVORS, 2):
            tried = self._ranked(tried, number - 1)[:survivors]
        last = len(_SURVIVORS) + 1
        best = self._ranked([*tried, defaults], last)[0]
        if "max_samples" in grown:
            self._walk(best, "max_samples", 1, last)
        every = itertools.chain.from_iterable(self._judged.values())
        return sorted(every, key=lambda candidate: (-candidate.round, candidate.rank))

    def _ranked(self, some: list[dict[str, Any]], number: int) -> list[dict[str, Any]]:
        return sorted(some, key=lambda options: self._best(options, number).rank)

    def _walk(self, start: dict[str, Any], name: str, stride: int, number: int) -> dict[str, Any]:
        """Step up the option's values while the error falls, or else down."""
        values = self.grids[name].values
        patience = self.grids[name].patience if stride > 1 else 0
        best = start
        for step in (stride, -stride):
            place = values.index(start[name])
            failures = 0
            while failures <= patience:
                next_place = max(0, min(len(values) - 1, place + step))
                if next_place == place:
                    break
                place = next_place
                other = start | {name: values[place]}
                best = self._ranked([best, other], number)[0]
                failures = 0 if best is other else failures + 1
            if best is not start:
                break
        return best

    def _best(self, options: dict[str, Any], number: int) -> Candidate:
        """At its best depth, with the trees of that round."""
        key = tuple(options.values())
        if key not in self._judged or self._judged[key][0].round < number:
            self._judged[key] = self._judge(options, number)
        return min(self._judged[key], key=lambda candidate: candidate.rank)

    def _judge(self, options: dict[str, Any], number: int) -> list[Candidate]:
        start, (end, share) = self._done, _PROGRESS[number]
        self._done += share * (end - start)
        trees, estimates = self.judge(options, self.trees[number - 1], (start, self._done))
        found = []
        for estimate in estimates:
            depth = {"max_depth": "none" if estimate.setting == NO_LIMIT else estimate.setting}
            own = {name: (depth | options)[name] for name in self.grids}
            default = all(
                own[name] == option_grid.default for name, option_grid in self.grids.items()
            )
            found.append(Candidate(own, default, number, trees, estimate))
        return found
