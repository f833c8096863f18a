"""New rows against a model's training rows: how far each input has moved, and if beyond chance."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.schema import CategoricalInput, Input, Target
from daskforest.evaluation.drift.bin_groups import (
    MISSING_GROUP,
    OTHER_GROUP,
    BinGroups,
    GroupCounts,
)
from daskforest.model.record import Model
from daskforest.sources.columns import INSTANTS

LARGE_PSI = 0.25
FALSE_ALARMS = 0.001  # the chance that any input of a fresh sample is beyond chance
_DATE = re.compile(r"[0-9]{4}-[01][0-9](-[0-3][0-9]([ T][0-9].*)?)?")


@dataclass(frozen=True)
class InputDrift:
    column: Input
    rank: int  # in importance, from 1
    psi: float
    beyond_chance: bool
    exempt: bool  # Dates and the time column always move.
    of_bin: Array  # each bin's group
    now: Array  # the rows of each group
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
        return self.psi > limit and self.beyond_chance and not self.exempt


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
        return [found for found in self.inputs if found.exceeds(self.limit)]


def measure_drift(
    model: Model,
    groups: BinGroups,
    counts: GroupCounts,
    unseen: Mapping[str, int],
    limit: float = LARGE_PSI,
) -> Drift:
    """`unseen` has, by input, the rows of a level that training never saw."""
    kept, inputs = model.training_counts, model.schema.inputs
    assert kept is not None
    by_bin, now = kept.by_bin(), counts.by_group.copy()
    training, strangers = groups.summed(by_bin), [unseen.get(c.name, 0) for c in inputs]
    now[:, MISSING_GROUP] -= strangers
    now[:, OTHER_GROUP] += strangers
    expected = training.astype(float)
    for place, column in enumerate(inputs):
        if isinstance(column, CategoricalInput) and now[place, OTHER_GROUP]:
            rare = _rare_rows(column, by_bin[place], groups.of_bin[place])
            expected[place] = _with_new_levels(training[place], rare, now[place])
    indices, chances = psi(now, training), chance(now, expected)
    found = [
        InputDrift(
            inputs[place],
            rank,
            float(indices[place]),
            bool(chances[place] * len(inputs) < FALSE_ALARMS),
            _is_dated(inputs[place]) or inputs[place].name == model.remembered.time,
            groups.of_bin[place],
            now[place],
            training[place],
        )
        for rank, place in enumerate(kept.ranking, 1)
    ]
    target, means = model.schema.target, (counts.predictions.means, kept.mean_prediction)
    return Drift(found, limit, target, model.decision.event_among(target.labels), *means)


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
    """By group, the training rows whose level came within two rows of having no bin."""
    counts = by_bin[: len(column.levels)]
    most = counts.min() + 1 if column.pooled and len(counts) else 2
    return np.bincount(of_bin[: len(counts)], counts * (counts <= most), MISSING_GROUP + 1)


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


def _is_dated(column: Input) -> bool:
    if isinstance(column, CategoricalInput):
        return bool(column.levels) and all(map(_DATE.fullmatch, column.levels))
    return column.kind in INSTANTS
