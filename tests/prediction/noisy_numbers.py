"""A numeric target for the tests of prediction intervals."""

import numpy as np
import pandas as pd

import daskforest
from tests.helpers import NO_TRIAL

ENDS = [0.05, 0.95]


def table(rows, seed=0, noise="normal"):
    """Its noise grows with its mean."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.random((rows, 4)), columns=list("abcd"))
    mean = 1 + 6 * frame["a"] + 3 * frame["b"]
    errors = rng.normal(size=rows) if noise == "normal" else rng.standard_cauchy(rows)
    return frame.assign(y=mean + 0.2 * mean * errors)


def train(frame, **options):
    return daskforest.train(
        frame, "y", **NO_TRIAL | {"task": "regression", "n_estimators": 30} | options
    )
