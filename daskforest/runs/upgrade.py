"""The summaries of earlier releases, filled in so that no other code has to know their age."""

from typing import Any

from daskforest.config import Shapes, TrainOptions

# For each option that a stored run may lack, the value that gives that run's behaviour. A new
# option needs a line here, unless it shapes nothing.
OLD_OPTIONS: dict[str, Any] = {
    # Since format 2.
    "data_version": None,
    "group": None,
    "time": None,
    "holdout": None,
    "balanced_bags": False,
    "min_level_rows": None,
    "tune": False,
    "select": False,
    "event": None,
    "calibrate": False,
    "threshold": None,
    # Since format 3.
    "level_means": False,
}
# The same for the summary's own keys.
OLD_KEYS: dict[str, Any] = {
    "data_version": None,
}


def upgraded(stored: Any) -> dict[str, Any]:
    """The content of a summary.json, with all that today's runs record."""
    if not (isinstance(stored, dict) and {"fingerprint", "options", "origin"} <= stored.keys()):
        raise ValueError("it is not the summary of a run")
    summary = OLD_KEYS | stored
    summary["options"] = TrainOptions().model_dump() | OLD_OPTIONS | stored["options"]
    if "engine" not in stored["origin"] and summary["options"]["max_features"] == 1:
        summary["options"]["max_features"] = 1  # Then 1.0 was a count as well.
    classes = summary["classes"] or []
    summary.setdefault("event", classes[1] if len(classes) == 2 else None)
    of_trees = {name: summary["options"][name] for name in TrainOptions.shaping(Shapes.TREES)}
    for key in summary.keys() & {"origin", "origin_before_search"}:
        options = {name: summary[key]["options"].get(name, old) for name, old in of_trees.items()}
        summary[key] = {"engine": 0} | summary[key] | {"options": options}
    return summary
