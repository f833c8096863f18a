"""One pass of every row down every tree, summed into numbers that add up over blocks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.evaluation.curves import count_outcomes
from daskforest.evaluation.permutation import METHODS, BinSampler, loss_rises
from daskforest.kernels.fit import add_tree_to_fit
from daskforest.kernels.hashing import BAG, drawn
from daskforest.kernels.layout import KernelSettings, Rows
from daskforest.kernels.losses import (
    add_reductions,
    class_losses,
    number_losses,
    ordering,
    tally_leaves,
)
from daskforest.kernels.trees import sum_upwards
from daskforest.model.tree import SumScale, Tree

IN_BAG, HELD_OUT = 0, 1


@dataclass(frozen=True)
class EvaluationSettings:
    """What to measure."""

    rules: KernelSettings
    scale: SumScale
    trees: int
    mean: float  # of the training target
    training: bool  # False for validation rows, which are in no bag
    extra: tuple[str, ...] = ()
    sampler: BinSampler | None = None

    def tally_bytes(self, leaves: Iterable[int]) -> int:
        """At most, for trees with these numbers of leaves."""
        uses = sum(min(count, len(self.rules.categorical)) for count in leaves)
        return 8 * uses * (8 + 2 * len(self.extra))

    def bags(self, tree: int, block: Block) -> Array:
        if not self.training:
            return np.zeros(len(block), np.uint8)
        return drawn(self.rules.seed, BAG, tree, block.first, len(block), self.rules.bag)


@dataclass(frozen=True)
class Tally:
    """A *use* is an input in a tree that splits on it. Most inputs of a wide table have few."""

    fit: Array  # [trees, all or held out, kernels.fit.WEIGHT…]
    sizes: Array  # [trees, set]: weight, with class weights
    outcomes: Array  # of the held-out predictions; see curves.count_outcomes
    uses: Array  # tree × inputs + input
    rules: Array  # [uses]: splits
    reductions: Array  # [uses, set, measure]
    rises: Array  # [uses, extra importances, measure]


class _TreeUses:
    def __init__(self, tree: Tree, extras: int) -> None:
        splits = np.bincount(tree.feature + 1)[1:]
        self.inputs = np.flatnonzero(splits)
        self.rules = splits[self.inputs]
        self.reductions = np.zeros((len(self.inputs), 2, 3))
        self.rises = np.zeros((len(self.inputs), extras, 2))


def row_memory(outputs: int) -> int:
    """Bytes that tallying needs for each row of a block."""
    return 8 * (3 * outputs + 9)


def tally_blocks(
    blocks: Iterable[Block], trees: Callable[[], Iterable[Tree]], survey: EvaluationSettings
) -> Tally:
    inputs, outputs = len(survey.rules.categorical), survey.scale.classes or 1
    fit, sizes = np.zeros((survey.trees, 2, 4)), np.zeros((survey.trees, 2))
    outcomes = count_outcomes(np.empty((outputs, 0)), np.empty(0), np.empty(0), survey.mean)
    methods = [METHODS.index(name) for name in survey.extra]
    used: list[_TreeUses] = []
    for block in blocks:
        rows = block.rows()
        votes, voters = np.zeros((2, outputs, len(block))), np.zeros(len(block))
        for index, tree in enumerate(trees()):
            if index == len(used):
                used.append(_TreeUses(tree, len(methods)))
            own, values = used[index], tree.values(survey.scale)
            leaves, bags = tree.route(block.bins), survey.bags(index, block)
            add_tree_to_fit(values, leaves, bags, rows, index + 1, votes, voters, fit[index])
            weights, losses = _node_losses(tree, values, leaves, bags, rows, survey)
            sizes[index] += weights
            reductions = np.zeros((inputs, 2, 3))
            add_reductions(tree.feature, tree.left, losses, reductions.reshape(inputs, -1))
            own.reductions += reductions[own.inputs]
            if survey.sampler is not None:
                rises = loss_rises(
                    survey.sampler, survey.rules, tree, index, values, rows, leaves, bags
                )
                own.rises += rises[methods][:, own.inputs].swapaxes(0, 1)
            del tree, values, losses  # A worker may have room for only one tree.
        weights = np.minimum(voters, 1) * (block.weight if len(block.weight) else 1)
        votes[1] /= np.maximum(voters, 1)
        outcomes += count_outcomes(votes[1], rows.target, weights, survey.mean)
    return Tally(
        fit,
        sizes,
        outcomes,
        np.concatenate([index * inputs + own.inputs for index, own in enumerate(used)]),
        np.concatenate([own.rules for own in used]),
        np.concatenate([own.reductions for own in used]),
        np.concatenate([own.rises for own in used]),
    )


def _node_losses(
    tree: Tree, values: Array, leaves: Array, bags: Array, rows: Rows, survey: EvaluationSettings
) -> tuple[Array, Array]:
    """The weight of each set, and losses[node, set × measure]."""
    nodes, scale = len(tree.feature), survey.scale
    sums, losses = np.zeros((nodes, 2, scale.lanes)), np.empty((nodes, 2, 3))
    tally_leaves(leaves, bags, rows, survey.rules.fixed.class_weights, survey.mean, sums)
    sum_upwards(tree.feature, tree.left, sums.reshape(nodes, -1))
    if scale.classes:
        class_losses(sums, values, losses)
        return sums[0].sum(axis=1), losses.reshape(nodes, -1)
    means = scale.values(tree.sums, survey.mean).ravel()
    scratch = ordering(nodes, len(leaves))
    number_losses(
        tree.feature, tree.left, means, sums, leaves, bags, rows, survey.mean, scratch, losses
    )
    return sums[0, :, 0], losses.reshape(nodes, -1)


def merge_tallies(parts: Sequence[Tally]) -> Tally:
    """Every part has seen the same trees, so their uses and rules are the same."""
    summed = ("fit", "sizes", "outcomes", "reductions", "rises")
    sums = {name: reduce(np.add, [getattr(part, name) for part in parts]) for name in summed}
    return replace(parts[0], **sums)
