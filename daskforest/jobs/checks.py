"""What options tune and select need of the others, and what their search is recorded under."""

from daskforest.bags.choice import bag_scheme, has_unseen_rows
from daskforest.config import TrainOptions
from daskforest.errors import InputError
from daskforest.resident.prepared import ForestConfig, Prepared
from daskforest.runs.summary import Origin
from daskforest.search import grid


def check_choosing(options: TrainOptions, validation: object) -> None:
    for name in ("tune", "select"):
        if getattr(options, name) and options.warm_start:
            raise InputError(
                f"Options {name} and warm_start exclude each other, since more trees may choose "
                f"another model. In place of {name}, pass the options that the first run printed."
            )
    if options.select and not bag_scheme(options).leaves_rows_out:
        raise InputError(
            "Option select ranks inputs by Unbiased, which needs rows out of bag, and max_samples "
            "= 1 leaves none. Lower max_samples, or pass --bootstrap."
        )
    if options.tune and not has_unseen_rows(options, validation):
        raise InputError(
            "Option tune needs rows that the trees do not see, and max_samples = 1 leaves none. "
            "Pass --holdout or --validation, or lower max_samples."
        )
    if options.tune and not grid.unset(options):
        raise nothing_to_tune(options)


def nothing_to_tune(options: TrainOptions) -> InputError:
    given = ", ".join(name for name in grid.SEARCHED if name not in grid.unset(options))
    return InputError(
        f"Option tune has nothing left to search on this table, since these are set: {given}. "
        "Leave out tune, or those that it is to choose."
    )


def search_origin(prepared: Prepared, setup: ForestConfig) -> Origin:
    """All that decides the trials' errors."""
    origin = setup.origin(prepared.training)
    origin["options"] |= setup.options.model_dump(include={"n_estimators", "tune", "select"})
    if prepared.validation is not None:
        origin["data"] += f" {prepared.validation.profile.checksum:x}"
    return origin
