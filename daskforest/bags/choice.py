"""The scheme that a run's options ask for."""

from daskforest.bags.by_row import ByRow
from daskforest.config import TrainOptions


def bag_scheme(options: TrainOptions) -> ByRow:
    return ByRow(options.max_samples, options.bootstrap)
