"""The scheme that a run's options ask for."""

from daskforest.bags.by_group import ByGroup
from daskforest.bags.by_row import ByRow
from daskforest.config import TrainOptions


def bag_scheme(options: TrainOptions) -> ByRow:
    if options.group is not None:
        return ByGroup(options.max_samples, options.bootstrap, [options.group])
    return ByRow(options.max_samples, options.bootstrap)
