"""Bins for the far ends of a column."""

import numpy as np
import pytest

from daskforest.binning.cuts import cut_numbers


@pytest.mark.parametrize(
    ("shape", "classes", "kept"),
    [("normal", True, True), ("lognormal", False, True), ("normal", False, False)],
)
def test_a_tail_has_bins_unless_it_is_light_and_the_target_numeric(shape, classes, kept):
    values = getattr(np.random.default_rng(0), shape)(size=100_000)
    edges, _ = cut_numbers(values, None, 255, classes)
    assert len(edges) < 255
    assert np.count_nonzero(values > edges[-1]) == pytest.approx(
        100_000 / (16_384 if kept else 255), rel=0.2
    )
