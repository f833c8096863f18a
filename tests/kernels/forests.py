"""A spread of targets and options, for tests that compare forests."""

import itertools
import warnings

import pandas as pd

import daskforest
from tests.compatibility.stored import INPUTS, ROWS

TARGETS = ("two", "truth", "five", "twelve", "number", "whole")

ANY_TARGET = {
    "defaults": {"max_features": "auto"},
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
WARNINGS = [
    'Column "code" has too many categories',
    ".*rows have no target",
    "With three or more classes the margin criterion",
    ".*no better than the baseline",
]


def train(**options):
    with warnings.catch_warnings():
        for message in WARNINGS:
            warnings.filterwarnings("ignore", message)
        # The trial of max_features = auto takes far longer than three trees, so few cases have it.
        usual = {"features": INPUTS, "n_estimators": 3, "max_features": "sqrt"}
        return daskforest.train(pd.read_parquet(ROWS), **usual | options)


def fingerprints(local_rows=(None,)):
    """Each case's fingerprint. The cases take turns at the values of `local_rows`."""
    return [
        train(**options, local_rows=rows).forest.fingerprint
        for options, rows in zip(CASES.values(), itertools.cycle(local_rows))
    ]
