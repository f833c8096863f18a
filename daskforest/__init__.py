"""A random forest for data that outgrows one machine."""

import importlib.util
from typing import TYPE_CHECKING, Any

from daskforest.errors import DaskforestWarning, InputError
from daskforest.version import __version__

if TYPE_CHECKING:
    from daskforest.api import evaluate, train
    from daskforest.estimators.sklearn_api import ForestClassifier as ForestClassifier
    from daskforest.estimators.sklearn_api import ForestRegressor as ForestRegressor
    from daskforest.prediction.forest import Forest
    from daskforest.report.run import Run, load_run
    from daskforest.runs.reading import load_forest as load

# Without the estimators, since `import *` must work where scikit-learn is not installed.
__all__ = [
    "DaskforestWarning",
    "Forest",
    "InputError",
    "Run",
    "__version__",
    "evaluate",
    "load",
    "load_run",
    "train",
]

# Imported on first use, so that loading a model pulls in neither Dask nor Prefect.
_LAZY = {
    "Forest": ("prediction.forest", "Forest"),
    "ForestClassifier": ("estimators.sklearn_api", "ForestClassifier"),
    "ForestRegressor": ("estimators.sklearn_api", "ForestRegressor"),
    "Run": ("report.run", "Run"),
    "evaluate": ("api", "evaluate"),
    "load": ("runs.reading", "load_forest"),
    "load_run": ("report.run", "load_run"),
    "train": ("api", "train"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'daskforest' has no attribute {name!r}")
    module, attribute = _LAZY[name]
    return getattr(importlib.import_module(f"daskforest.{module}"), attribute)


def __dir__() -> list[str]:
    # help() and other tools fetch every listed name.
    return sorted({*__all__, *_LAZY}) if importlib.util.find_spec("sklearn") else __all__
