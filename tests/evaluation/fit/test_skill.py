"""The skill of predictions, and its standard error against that over many tables."""

import numpy as np
import pytest

from daskforest.binning.blocks import Block
from daskforest.evaluation.fit.skill import SkillSums
from daskforest.model.decision import BY_VOTE


def sums(predicted, target, weights, groups=()):
    block = Block(0, np.empty((len(target), 0)), target, keys=np.array(groups, np.int64))
    return SkillSums.from_block(block, predicted, BY_VOTE, weights, 0)


def draw(random, case, rows=2000):
    """Predictions, targets, weights and groups. A group shares most of its signal and noise."""
    groups = np.arange(rows) // (50 if case == "groups" else 1)
    signal, noise = random.normal(size=(2, rows))[:, groups] + 0.3 * random.normal(size=(2, rows))
    weights = random.lognormal(size=rows) if case == "weights" else np.ones(rows)
    if case in ("groups", "weights"):
        return signal[:, None], signal + noise, weights, groups
    odds = np.exp(np.outer(signal, [0, 1.5] if case == "rare" else [0, 1, -1]))
    odds[:, 1] *= 0.01 if case == "rare" else 1
    chances = odds / odds.sum(axis=1, keepdims=True)
    return chances, (random.random((rows, 1)) > chances.cumsum(axis=1)).sum(axis=1), weights, ()


@pytest.mark.parametrize("case", ["groups", "weights", "rare", "three classes"])
def test_the_standard_errors_are_those_over_many_tables(case):
    random = np.random.default_rng(0)
    figures = [sums(*draw(random, case)).figures() for _ in range(100)]
    spread = np.std([each["correlation"] for each in figures])
    assert np.mean([each["standard_error"] for each in figures]) == pytest.approx(spread, rel=0.25)


@pytest.mark.parametrize("case", ["groups", "weights", "rare", "three classes"])
def test_predictions_of_other_rows_show_no_skill_and_no_reversal(case):
    random = np.random.default_rng(0)
    alarms = 0
    for _ in range(100):
        unrelated = sums(draw(random, case)[0], *draw(random, case)[1:])
        alarms += unrelated.figures()["z"] > 3 or unrelated.is_reversed
    assert alarms <= 2


def test_the_correlation_is_weighted_and_ignores_a_factor_on_the_odds():
    random = np.random.default_rng(0)
    chances, target, _, _ = draw(random, "rare", 20_000)
    weights = random.lognormal(size=len(target))
    covariance = np.cov(chances[:, 1], target, aweights=weights)
    expected = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    shifted = chances * [1, 64] / (chances @ [1, 64])[:, None]
    for predicted in (chances, shifted):
        assert sums(predicted, target, weights).figures()["correlation"] == pytest.approx(expected)


def test_a_constant_target_has_no_skill_and_one_group_no_standard_error():
    predicted = np.arange(50.0)[:, None]
    assert sums(predicted, np.full(50, 0.1), np.ones(50), [7] * 50).figures() == {"correlation": 0}
