"""The options event, threshold and calibrate, checked against a target."""

from collections.abc import Mapping

from daskforest.binning.level_codes import LevelCodes
from daskforest.binning.schema import Target
from daskforest.config import DecisionOptions
from daskforest.errors import InputError
from daskforest.model.decision import Decision
from daskforest.text import listed, one_line, suggest

_YES_BY_NO = {"no": "yes", "n": "y", "false": "true", "f": "t", "0": "1", "-1": "1"}


def _are_set(options: DecisionOptions) -> list[str]:
    values = {name: getattr(options, name) for name in DecisionOptions.model_fields}
    return [name for name, value in values.items() if value is not None and value is not False]


def check_task(options: DecisionOptions, task: str | None) -> None:
    if task == "regression" and (names := _are_set(options)):
        raise InputError(
            f"Options {names[0]} and task = regression exclude each other: {names[0]} is for "
            "classes."
        )


def check_target(options: DecisionOptions, target: Target) -> None:
    """Refuse the options that do not suit the target."""
    labels = target.labels
    if labels is None:
        for name in _are_set(options):
            raise InputError(
                f'Option {name} is for classes, and the target "{target.name}" holds numbers, so '
                f"the task is regression. Unset {name}, or pass --task classification."
            )
    elif options.threshold is not None and len(labels) > 2:
        raise InputError(
            f'Option threshold is for two classes, and the target "{target.name}" has '
            f"{len(labels):,}: {listed(labels)}. Unset threshold, or choose a target of two."
        )
    elif options.event is not None:
        _class_index(options.event, target)


def decision_for(
    options: DecisionOptions, target: Target, class_rows: Mapping[str, int], kept_event: str | None
) -> Decision:
    """The model's decision, as yet without its calibration.

    `kept_event` is that of the model that this one is to replace, if there is one.
    """
    labels = target.labels or ()
    if options.event is not None:
        return Decision(_class_index(options.event, target), options.threshold)
    if len(labels) != 2:
        return Decision()
    event = labels.index(kept_event) if kept_event in labels else _usual_event(labels, class_rows)
    if options.threshold is not None and event == 0:
        # Many tools take the second class, and a threshold for the wrong one flags nearly all rows.
        raise InputError(
            f'Option threshold needs option event here, since "{one_line(labels[0])}" is the '
            f'likelier event and "{one_line(labels[1])}" sorts second. Pass --event with the class '
            "that the threshold is for."
        )
    return Decision(event, options.threshold)


def _usual_event(labels: tuple[str, ...], class_rows: Mapping[str, int]) -> int:
    """The yes of a yes and a no, or else the rarer class. A tie takes the second."""
    first, second = (label.strip().casefold() for label in labels)
    if _YES_BY_NO.get(first) == second:
        return 1
    if _YES_BY_NO.get(second) == first:
        return 0
    return 0 if class_rows[labels[0]] < class_rows[labels[1]] else 1


def _class_index(event: str, target: Target) -> int:
    labels = target.labels or ()
    index = LevelCodes(labels).find(event)
    if index >= 0:
        return index
    raise InputError(
        f'Option event names "{event}", which is no class of "{target.name}".'
        f"{suggest(event, labels)} The classes are {listed(labels)}."
    )
