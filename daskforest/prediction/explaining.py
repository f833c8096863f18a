"""`Forest.explain`, for rows in memory."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.errors import InputError
from daskforest.model.effects import SUMS, ExplainedTree, Explainer
from daskforest.model.record import Model
from daskforest.model.tree import Tree

# Fewer rows would not repay a thread. More would keep Ctrl-C waiting, or outgrow the result.
_FEWEST_ROWS = {"shap": 32, "path": 10_000}
_MOST_ROWS = {"shap": 4096, "path": 1 << 19}
_MOST_EFFECTS = 1 << 24


def check_method(method: object) -> None:
    if method not in tuple(SUMS):
        raise InputError(f'The method of explaining is "shap" or "path", and not {method!r:.80}.')


def forest_effects(model: Model, bins: Array, method: str, threads: int) -> Array:
    """float64[rows, inputs], and by class if there are over two."""
    explainer, classes = Explainer.of(model, method), model.scale.classes
    outputs = range(classes if classes > 2 else 1)
    threads = max(1, min(threads, len(bins) * len(outputs) // _FEWEST_ROWS[method]))
    effects = np.empty((len(bins), explainer.inputs, len(outputs)))
    most = _MOST_EFFECTS // (explainer.inputs * len(outputs))
    step = threads * max(_FEWEST_ROWS[method], min(_MOST_ROWS[method], most))
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(bins), step):
            rows = slice(start, start + step)
            _fill(model, explainer, bins[rows], effects[rows], pool, threads)
    return effects if classes > 2 else effects[:, :, 0]


def _fill(
    model: Model,
    explainer: Explainer,
    bins: Array,
    effects: Array,
    pool: ThreadPoolExecutor,
    threads: int,
) -> None:
    """In turns: each thread readies a tree, and then takes some rows through them all."""
    shares = zip(np.array_split(bins, threads), np.array_split(effects, threads), strict=True)
    parts = [
        (explainer.sums(own, np.full(len(own), output)), found[:, :, output])
        for own, found in shares
        for output in range(effects.shape[2])
    ]

    def ready(number: int) -> ExplainedTree:
        return explainer.ready(Tree.decode(model.trees[number].data))

    def add(trees: list[ExplainedTree], part: Any) -> None:
        for tree in trees:
            part[0].add(tree)

    def finish(part: Any) -> None:
        part[1][...] = model.ensemble.vote(part[0].total(), len(model.trees))

    numbers = range(len(model.trees))
    for start in numbers[::threads]:
        turn = list(pool.map(ready, numbers[start : start + threads]))
        list(pool.map(partial(add, turn), parts))
    list(pool.map(finish, parts))


def forest_base(model: Model) -> float | Array:
    bases = model.ensemble.base(map(model.ensemble.root_value, model.trees.decoded()))
    if model.scale.classes > 2:
        return bases
    return float(bases[model.decision.event if model.scale.classes else 0])


def effects_frame(model: Model, effects: Array, index: Any) -> Any:
    """A column for each input, or for each input and class."""
    import pandas as pd

    names: Any = model.schema.names
    if model.scale.classes > 2:
        names = pd.MultiIndex.from_product([names, model.schema.target.classes])
    return pd.DataFrame(effects.reshape(len(index), len(names)), index, names)
