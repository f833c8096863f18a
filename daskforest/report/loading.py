"""Opening a finished run as a whole."""

import os
from dataclasses import MISSING, fields
from typing import Any

from daskforest.errors import InputError
from daskforest.place import StoragePath
from daskforest.prediction.forest import Forest
from daskforest.report.run import Run
from daskforest.runs.files import MODEL, RUN_FILES, SUMMARY, Spool, file_names
from daskforest.runs.reading import follow_latest, has_file, open_file, read_file, unreadable


def load_run(run: str | os.PathLike[str]) -> Run:
    """Open a run folder, or the current run of a schedule's folder. No cluster is started."""
    with unreadable(run):
        location = follow_latest(run)  # Once, since a schedule may move on meanwhile.
    needed = {field.name: field.default is MISSING for field in fields(Run)}
    parts: dict[str, Any] = {"summary": read_file(location, SUMMARY)}
    written = file_names(parts["summary"]["options"])
    for name, run_file in RUN_FILES.items():
        attribute = run_file.attribute
        # The page, and the tables of tune and select, are made anew from the summary.
        if attribute in parts or attribute not in needed:
            continue
        if not needed[attribute] and not (name in written and has_file(location, name)):
            continue
        if attribute == "_oob":  # It may be larger than memory, so it is read when it is asked for.
            parts[attribute] = Spool(open_file(location, name))
        else:
            parts[attribute] = read_file(location, name)
    forest = Forest.of(parts.pop("forest"))
    if parts["summary"]["fingerprint"] != forest.fingerprint:
        raise InputError(
            f"{StoragePath(location)}: {SUMMARY} is of another model than {MODEL}. If a run is "
            "replacing them, wait for it. daskforest.load opens the model alone."
        )
    return Run(forest, **parts)
