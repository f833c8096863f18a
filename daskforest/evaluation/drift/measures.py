"""New rows against a model's training rows: how far each input has moved, and if beyond chance."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.schema import CategoricalInput, Input, Target
from daskforest.errors import InputError
from daskforest.evaluation.drift.bin_groups import (
    MISSING_GROUP,
    OTHER_GROUP,
    VALUE_GROUPS,
    BinGroups,
    GroupCounts,
)
from daskforest.kernels.layout import MISSING
from daskforest.model.record import Model
from daskforest.text import listed

LARGE_PSI = 0.25
FALSE_ALARMS = 0.001  # the chance that any input of a fresh sample is beyond chance
# A level is compared on its own if both samples should have this many of its rows. With fewer,
# chance alone would add much to the PSI.
_ROWS_A_GROUP = 20
_LUCK = 3  # standard deviations of a level's count
_MOST_STRAY_DATES = 0.01  # the share of training's dates that may lie beyond what its bins tell


@dataclass(frozen=True)
class InputDrift:
    """One input's new and training rows by group: of values, then other levels, then missing.

    The groups of a date are the ordinary dates, those beyond their range, and the missing ones.
    """

    column: Input
    rank: int  # in importance, from 1
    psi: float
    beyond_chance: bool
    is_date: bool
    of_bin: Array  # each bin's group
    now: Array
    training: Array

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def missing_share(self) -> float:
        return float(self.now[MISSING_GROUP] / self.now.sum())

    @property
    def training_missing_share(self) -> float:
        return float(self.training[MISSING_GROUP] / self.training.sum())

    def exceeds(self, limit: float) -> bool:
        return self.psi > limit and self.beyond_chance


@dataclass(frozen=True)
class Drift:
    inputs: list[InputDrift]  # most important first
    limit: float  # An input whose PSI exceeds it has drifted.
    target: Target
    event: str | None
    mean_prediction: tuple[float, ...]
    training_mean_prediction: tuple[float, ...]

    @property
    def drifted(self) -> list[InputDrift]:
        return [measured for measured in self.inputs if measured.exceeds(self.limit)]

    def enforce(self, max_drift: float) -> None:
        """Raises InputError if any input has drifted by more than the option allows."""
        if over := [measured for measured in self.inputs if measured.exceeds(max_drift)]:
            highest = max(measured.psi for measured in over)
            raise InputError(
                f"No scores are written, and any old ones stay, since the PSI of "
                f"{listed([measured.name for measured in over])} is above max_drift = "
                f"{max_drift:g}: {'up to ' if over[1:] else ''}{highest:.3g}. Mend the data, train "
                "on newer rows, or raise --max-drift."
            )


def measure_drift(
    model: Model,
    groups: BinGroups,
    counts: GroupCounts,
    unseen: Mapping[str, int],
    limit: float = LARGE_PSI,
) -> Drift:
    """Compare counted rows with training's. `unseen` has, by input, the rows of a new level."""
    kept = model.training_counts
    assert kept is not None
    inputs = model.schema.unordered.inputs
    by_bin = kept.by_bin()
    by_group = groups.summed(by_bin)
    by_level = dict(zip(np.flatnonzero(groups.by_level).tolist(), counts.by_level, strict=False))
    measured = []
    for rank, place in enumerate(kept.ranking, 1):
        column = inputs[place]
        of_bin = groups.of_bin[place]
        now = counts.by_group[place].copy()
        training = by_group[place]
        if place in by_level:
            of_bin = _level_groups(by_bin[place], of_bin, int(now.sum()))
            now = np.bincount(of_bin, by_level[place])
            training = np.bincount(of_bin, by_bin[place])
        now[MISSING_GROUP] -= unseen.get(column.name, 0)
        now[OTHER_GROUP] += unseen.get(column.name, 0)
        expected = training
        if place in groups.dates:
            now, training = _date_groups(now, by_bin[place], counts.outside[place])
            expected = training
        elif isinstance(column, CategoricalInput) and now[OTHER_GROUP]:
            expected = _with_new_levels(training, _rare_rows(column, by_bin[place], of_bin), now)
        measured.append(
            InputDrift(
                column=column,
                rank=rank,
                psi=float(psi(now, training)),
                beyond_chance=bool(chance(now, expected) * len(inputs) < FALSE_ALARMS),
                is_date=place in groups.dates,
                of_bin=of_bin,
                now=now,
                training=training,
            )
        )
    target = model.schema.target
    event = model.decision.event_among(target.labels)
    return Drift(measured, limit, target, event, counts.predictions.means, kept.mean_prediction)


def _level_groups(training: Array, coarse: Array, new_rows: int) -> Array:
    """Each bin's group: a level's own, unless it is too rare for these rows and joins the next."""
    levels = np.flatnonzero((coarse < VALUE_GROUPS) & (training > 0))
    shares = training[levels] / training.sum()
    least = min(_ROWS_A_GROUP / min(new_rows, training.sum()), shares.sum() / VALUE_GROUPS)
    rare = np.where(shares < least, shares, 0)
    keys = np.where(rare > 0, (rare.cumsum() - rare / 2) // least, -1 - levels)
    distinct, numbers = np.unique(keys, return_inverse=True)
    of_bin = np.full(len(training), len(distinct))
    of_bin[levels] = numbers
    of_bin[MISSING] = len(distinct) + 1
    return of_bin


def _date_groups(now: Array, by_bin: Array, outside: int) -> tuple[Array, Array]:
    """The new and the training rows whose date is ordinary, beyond its range, or missing."""
    present = by_bin[:MISSING][by_bin[:MISSING] > 0]
    # The range comes from the bins, so some rows of the first and the last may lie beyond it.
    most = min(present[:1].sum() + present[-1:].sum(), _MOST_STRAY_DATES * present.sum())
    strays = min(outside / now.sum() * by_bin.sum(), most)
    return (
        np.array([now[:MISSING_GROUP].sum() - outside, outside, now[MISSING_GROUP]]),
        np.array([present.sum() - strays, strays, by_bin[MISSING]]),
    )


def psi(now: Array, training: Array) -> Array:
    """Of counts[..., group]. Each group that has any row gains half a row on either side."""
    occupied = now + training > 0
    a, b = (counts + occupied / 2 for counts in (now, training))
    a, b = (np.where(occupied, c / c.sum(axis=-1, keepdims=True), 1) for c in (a, b))
    indices: Array = ((a - b) * np.log(a / b)).sum(axis=-1)
    return indices


def likelihood_ratio(now: Array, training: Array) -> Array:
    """G, of the hypothesis that both counts[..., group] are samples of one population."""
    both = now + training
    shares = both / np.maximum(both.sum(axis=-1, keepdims=True), 1)
    terms = []
    for counts in (now, training):
        expected = shares * counts.sum(axis=-1, keepdims=True)
        ratios = np.divide(counts, expected, out=np.ones(counts.shape), where=counts > 0)
        terms.append((counts * np.log(ratios)).sum(axis=-1))
    statistic: Array = 2 * np.add(*terms)
    return statistic


def chance(now: Array, training: Array) -> Array:
    """That two samples of one population differ so much, or a little more than that chance.

    PSI / (1/n + 1/m) is χ² only if every group expects many rows. Otherwise the added half rows
    alone can make it large. G needs none. Chernoff's bound on its χ² tail is several times the tail
    itself, which makes up for the steps in which a few rows move G.
    """
    degrees = np.maximum(np.count_nonzero(now + training, axis=-1) - 1, 1)
    ratio = np.maximum(likelihood_ratio(now, training) / degrees, 1)
    bound: Array = np.exp(degrees / 2 * (1 + np.log(ratio) - ratio))
    return bound


def _rare_rows(column: CategoricalInput, by_bin: Array, of_bin: Array) -> Array:
    """By group, the training rows whose level may owe its bin to luck.

    The commonest levels are also those that chance favoured, so new rows have fewer of them.
    """
    counts = by_bin[: len(column.levels)]
    most = counts.min() + _LUCK * np.sqrt(counts) if column.pooled and len(counts) else 2
    return np.bincount(of_bin[: len(counts)], counts * (counts <= most), of_bin[MISSING] + 1)


def _with_new_levels(training: Array, rare: Array, now: Array) -> Array:
    """A fresh sample has new levels about as often as training had rare ones (Good and Turing).

    The training rows themselves have none, so only as many are moved as the new rows call for.
    """
    surplus = training - now / now.sum() * training.sum()
    moved = np.clip(surplus, 0, rare)
    moved *= np.clip(-surplus[OTHER_GROUP] / max(moved.sum(), 1), 0, 1)
    expected: Array = training - moved
    expected[OTHER_GROUP] += moved.sum()
    return expected
