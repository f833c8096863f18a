"""The options event, threshold and calibrate, checked against a target."""

from daskforest.binning.level_codes import LevelCodes
from daskforest.binning.schema import Target
from daskforest.config import DecisionOptions
from daskforest.errors import InputError, suggest
from daskforest.model.decision import Decision
from daskforest.text import listed


def _are_set(options: DecisionOptions) -> list[str]:
    fields = DecisionOptions.model_fields
    return [name for name, field in fields.items() if getattr(options, name) != field.default]


def check_task(options: DecisionOptions, task: str | None) -> None:
    if task == "regression" and (names := _are_set(options)):
        raise InputError(
            f"Options {names[0]} and task = regression exclude each other: {names[0]} is for "
            "classes."
        )


def decision_for(options: DecisionOptions, target: Target) -> Decision:
    """As yet without its calibration."""
    for name in _are_set(options):
        if target.labels is None:
            raise InputError(
                f'Option {name} is for classes, and the target "{target.name}" holds numbers, so '
                f"the task is regression. Unset {name}, or pass --task classification."
            )
        if name != "event" and len(target.labels) > 2:
            raise InputError(
                f'Option {name} is for two classes, and the target "{target.name}" has '
                f"{len(target.labels):,}: {listed(target.labels)}. Unset {name}, or choose a "
                "target of two."
            )
    event = None if options.event is None else _class_index(options.event, target)
    return Decision(event, options.threshold)


def _class_index(event: str, target: Target) -> int:
    labels = target.labels or ()
    index = LevelCodes(labels).find(event)
    if index >= 0:
        return index
    raise InputError(
        f'Option event names "{event}", which is no class of "{target.name}".'
        f"{suggest(event, labels)} The classes are {listed(labels)}."
    )
