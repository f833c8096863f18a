"""A spread of targets and options, whose fingerprints a release has pinned in fingerprints.json."""

import warnings
from pathlib import Path

import pandas as pd

import daskforest

FORMAT_1 = Path(__file__).with_name("format-1")
ROWS = FORMAT_1 / "training.parquet"
TARGETS = ("two", "truth", "five", "twelve", "number", "whole")
INPUTS = ["x", "gappy", "count", "colour", "city", "flag", "fine", "code", "day"]

ANY_TARGET = {
    "defaults": {},
    "another seed": {"random_state": 2**40 + 3},
    "bootstrap": {"bootstrap": True},
    "small bootstrap": {"bootstrap": True, "max_samples": 0.3},
    "whole bags": {"max_samples": 1.0, "max_features": "all"},
    "one input a node": {"max_features": 1, "max_depth": "none"},
    "large leaves": {"min_samples_leaf": 7, "max_features": 0.5},
    "heavy leaves": {"min_weight_fraction_leaf": 0.02, "max_bins": 16},
    "weights": {"weight": "w", "max_depth": 8},
    "pruned": {"ccp_alpha": 0.002},
    "pruned out of bag": {"ccp_alpha": "auto", "bootstrap": True},
    "numbers as categories": {"categorical": ["count", "day"], "filters": ["x > -1"]},
}
CLASSES = {
    "entropy": {"criterion": "entropy"},
    "margin": {"criterion": "margin"},
    "balanced": {"class_weight": "balanced"},
    "all weights": {"class_weight": "balanced", "weight": "w", "criterion": "entropy"},
}
CASES = {
    f"{target}: {name}": {"target": target, "task": task} | options
    for target in TARGETS
    for task in ["regression" if target in ("number", "whole") else "classification"]
    for name, options in (ANY_TARGET | (CLASSES if task == "classification" else {})).items()
}


def train(**options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        usual = {"features": INPUTS, "n_estimators": 3}
        return daskforest.train(pd.read_parquet(ROWS), **usual | options)
