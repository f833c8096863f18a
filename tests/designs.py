"""Simulated tables whose truth is known."""

import numpy as np
import pandas as pd

SIGNALS = ["a", "b"]


def design(seed, rows, base=0.0, groups=0, numeric=False, noise=10):
    """P(y) = logistic(base + 0.8 (a − 0.5) + 0.5 b), or that sum and an error as a number.

    With `groups`, each has an effect of its own, and half of the noise inputs are the groups'.
    """
    random = np.random.default_rng(seed)
    group = random.integers(groups, size=rows) if groups else np.arange(rows)
    frame = pd.DataFrame({"a": random.integers(2, size=rows), "b": random.normal(size=rows)})
    for k in range(noise):
        values = random.integers([2, 20, 200, 10**6][k // 2 % 4], size=rows) / 3
        frame[f"noise{k}"] = values[group] if k % 2 else values
    score = base + 0.8 * (frame["a"] - 0.5) + 0.5 * frame["b"]
    if groups:
        frame["group"], score = group, score + random.normal(size=groups)[group]
    if numeric:
        return frame.assign(y=score + random.normal(size=rows))
    return frame.assign(y=score + random.logistic(size=rows) > 0)


def by_input(runs, column):
    """[table, input]"""
    return pd.DataFrame([run.importance.set_index("Variable")[column] for run in runs])
