"""A run as the bytes of its files, which any serialiser can store and a later release can read."""

import io
from dataclasses import fields

from daskforest.prediction.forest import Forest
from daskforest.report.run import Run
from daskforest.runs.files import RUN_FILES

# The other files are made anew from these, and an estimator has no out-of-bag predictions.
_FIELDS = {field.name for field in fields(Run) if not field.name.startswith("_")}
_KEPT = {name: file for name, file in RUN_FILES.items() if file.attribute in _FIELDS}


def as_files(run: Run) -> dict[str, bytes]:
    files = {}
    for name, run_file in _KEPT.items():
        run_file.write(getattr(run, run_file.attribute), buffer := io.BytesIO())
        files[name] = buffer.getvalue()
    return files


def from_files(files: dict[str, bytes]) -> Run:
    parts = {}
    for name, content in files.items():
        buffer = io.BytesIO(content)
        buffer.name = f"The estimator's {name}"
        parts[_KEPT[name].attribute] = _KEPT[name].read(buffer)
    return Run(Forest.from_model(parts.pop("forest")), **parts)
