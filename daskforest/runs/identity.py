"""Whether two runs are the same: the one answer for checkpoints, warm starts and schedules.

Each option declares what it shapes (`config.Shapes`). A run's `Origin` holds the options that shape
its trees, and a digest of its binned rows. Its `sources` hold all else that shapes its files.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from daskforest.config import ModelOptions, Shapes, TrainOptions
from daskforest.model.record import Model
from daskforest.place import locate
from daskforest.runs.summary import Origin, Summary
from daskforest.sources.files import list_files
from daskforest.sources.source import read_filters
from daskforest.sources.tables.snapshot import Snapshot
from daskforest.version import __version__

# A release raises this if the same rows and options give it other trees or other trial errors.
ENGINE = 3

# How a change is told, for the sources that are digests.
_DIGESTS = {
    "data": "the data files changed",
    "validation": "the validation files changed",
    "held_out": "the held-out rows changed",
}
_MOST_BYTES_READ = 1 << 28


def tree_options(options: TrainOptions) -> dict[str, Any]:
    return options.model_dump(include=set(options.shaping(Shapes.TREES)))


def origin_of(
    options: TrainOptions, bins: Model, checksum: int, rows: int, data_version: str | None
) -> Origin:
    """What a run's trees grow from. `bins` has no trees, and `checksum` is of the binned rows."""
    origin: Origin = {
        "engine": ENGINE,
        "options": tree_options(options),
        "target": bins.schema.target.name,
        "inputs": bins.schema.names,
        "data": hashlib.sha256(f"{bins.fingerprint} {checksum}".encode()).hexdigest(),
        "rows": rows,
    }
    if data_version is not None:
        origin["data_version"] = data_version
    return origin


def search_origin(origin: Origin, options: TrainOptions, held_out_checksum: int | None) -> Origin:
    """What the errors of a search's trials follow from: also its size, and the rows that judge."""
    searched = origin.copy()
    searched["options"] = origin["options"] | options.only(ModelOptions).model_dump()
    if held_out_checksum is not None:
        searched["data"] += f" {held_out_checksum:x}"
    return searched


def sources(
    options: TrainOptions, data: str | Snapshot, validation: str | Snapshot | None
) -> dict[str, object]:
    """What shapes a run's files besides its origin. Tables count by content, not by location."""
    values = options.model_dump(include=set(options.shaping(Shapes.FILES)))
    # Out-of-bag predictions copy id columns, which the checksum of the binned rows leaves out.
    values["data"] = _digest(data if options.oob_predictions else None)
    values["validation"] = _digest(validation)
    return values


def differences(old: Origin, new: Origin) -> list[str]:
    """In words, why the trees of one origin are not those of the other. Empty if they are."""
    if old["engine"] != new["engine"]:
        return ["daskforest has changed how it grows trees"]
    changed = _changed_values(old["options"], new["options"])
    if old["data"] == new["data"]:
        return changed
    changed_options = len(changed)
    if old["target"] != new["target"]:
        changed.append(f'the target was "{old["target"]}" and is "{new["target"]}"')
    for verb, these, those in [("added", new, old), ("removed", old, new)]:
        if names := sorted(set(these["inputs"]) - set(those["inputs"])):
            more = f" and {len(names) - 1} more were" if names[1:] else " was"
            changed.append(f'the input "{names[0]}"{more} {verb}')
    if old["rows"] != new["rows"]:
        changed.append(f"the data changed ({old['rows']:,} rows then, {new['rows']:,} now)")
    elif not changed:
        changed.append("the data changed (as many rows, with other values or in another order)")
    elif len(changed) == changed_options:  # An option such as max_bins may be the cause, or not.
        changed.append("the binned rows changed")
    then, now = old.get("data_version"), new.get("data_version")
    if then is not None and now is not None and then != now:
        changed.append(f"the table was at version {then} (option data_version) and is at {now}")
    return changed


def reasons_to_train(old: Summary, origin: Origin, now: Mapping[str, object]) -> list[str]:
    """In words, why a run of this origin and these `sources` would not repeat a finished one."""
    if old["version"] != __version__:  # Its report may be another, even if its trees are not.
        return [f"version was {old['version']} and is {__version__}"]
    changed = differences(old.get("origin_before_search", old["origin"]), origin)
    before = old.get("sources", {})
    # The data has a digest only with oob_predictions, which is a change of its own.
    if not (before.get("data") and now["data"]):
        before = before | {"data": now["data"]}
    return changed + _changed_values(before, now)


def table_state(options: TrainOptions, data: object, now: Mapping[str, object]) -> str | None:
    """A digest of all that shapes a run, if the data has a log, which tells that without its rows.

    `now` are the run's `sources`.
    """
    if not isinstance(data, Snapshot):
        return None
    filters = [(f.name, f.operator, f.values) for f in read_filters(options)]  # with today's date
    settings = options.model_dump_json(include=set(options.shaping(Shapes.TREES, Shapes.FILES)))
    state = __version__, ENGINE, data.digest, now["validation"], filters, settings
    return hashlib.sha256(repr(state).encode()).hexdigest()


def _changed_values(before: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    return [
        _DIGESTS.get(name) or f"{name} was {before.get(name)} and is {value}"
        for name, value in now.items()
        if before.get(name) != value
    ]


def _digest(location: str | Snapshot | None) -> str | None:
    """A digest of a table's content. Large tables are judged by their files' sizes and times."""
    if location is None:
        return None
    if isinstance(location, Snapshot):
        return location.digest
    files = list_files(location)
    small = sum(file.size for file in files) <= _MOST_BYTES_READ
    digest = hashlib.sha256()
    for file in files:
        digest.update(repr((file.keys, file.size) if small else file).encode())
        if small:
            system, path = locate(file.url)
            digest.update(system.cat_file(path))
    return digest.hexdigest()
