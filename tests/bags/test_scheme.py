"""The one draw of bags, for any keys and thresholds that a scheme gives it."""

import numpy as np
import pytest

from daskforest.bags import Bags, BagScheme
from daskforest.binning.blocks import Block

ROWS = 40_000
BINS = np.zeros((ROWS, 8), np.uint8)


@pytest.mark.parametrize("bootstrap", [False, True])
def test_a_key_draws_as_the_row_of_that_number_does(bootstrap):
    bags = Bags(7, BagScheme(bootstrap=bootstrap).thresholds([]))
    keys = np.random.default_rng(0).integers(ROWS, size=ROWS)
    by_row = bags.counts(3, Block(0, BINS).rows())
    assert by_row.max() > 4 if bootstrap else by_row.max() == 1
    np.testing.assert_array_equal(bags.counts(3, Block(99, BINS, keys=keys).rows()), by_row[keys])


def test_each_class_can_have_a_chance_of_its_own():
    thresholds = np.vstack([BagScheme(0.1).thresholds([]), BagScheme(0.9, True).thresholds([])])
    target = np.arange(ROWS) % 2
    counts = Bags(0, thresholds).counts(0, Block(0, BINS, target).rows())
    assert [counts[0::2].mean(), counts[1::2].mean()] == pytest.approx([0.1, 0.9], abs=0.02)
