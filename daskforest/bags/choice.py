"""The scheme that a run's options ask for."""

from daskforest.bags.by_class import ByClass
from daskforest.bags.by_group import ByGroup
from daskforest.bags.by_row import ByRow
from daskforest.config import TrainOptions
from daskforest.errors import InputError


def bag_scheme(options: TrainOptions) -> ByRow:
    if options.group is not None:
        return ByGroup(options.max_samples, options.bootstrap, [options.group])
    return (ByClass if options.balanced_bags else ByRow)(options.max_samples, options.bootstrap)


def has_unseen_rows(options: TrainOptions, validation: object) -> bool:
    """Whether any are out of bag, held out or given for validation."""
    held_out = options.holdout is not None or validation is not None
    return held_out or bag_scheme(options).leaves_rows_out


def check_bags(options: TrainOptions) -> None:
    if not options.balanced_bags:
        return
    if options.group is not None:
        raise InputError(
            "Options balanced_bags and group exclude each other: a group is in a bag as a whole, "
            "whatever its classes. Set class_weight = balanced in place of balanced_bags."
        )
    if options.class_weight == "balanced":
        raise InputError(
            "Options balanced_bags and class_weight = balanced exclude each other: each makes the "
            "classes even, so together they would make the rarest prevail. Set one of them."
        )
    if options.task == "regression":
        raise InputError(
            "Options balanced_bags and task = regression exclude each other: only classes can be "
            "balanced."
        )
