"""How trees become a prediction: what each node predicts, and how the trees add up to a vote."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import LEAF
from daskforest.kernels.trees import add_held_out_votes, add_votes, smooth_means
from daskforest.model.tree import SumScale, Tree


@dataclass(frozen=True)
class Smoothing:
    """Hierarchical shrinkage. A child moves from its parent's value by only a part of the change in
    their means: the parent's *trust*, n / (n + strength) for a parent of n in-bag rows.
    """

    strength: float = 0.0
    row_weight: float = 1.0  # of a mean in-bag row, in the units of a tree's sums

    def __post_init__(self) -> None:
        if not (self.strength >= 0 and self.row_weight > 0):
            raise ValueError("the smoothing is negative")

    def smoothed(self, tree: Tree, means: Array) -> Array:
        """float64[nodes, outputs]: the nodes' values, from their in-bag means."""
        if not self.strength:
            return means
        values = means.copy()
        kept = np.empty((1 + len(tree.splits), means.shape[1] + 1))
        kept[0] = self._above_root(tree, means[0])
        smooth_means(tree.feature, tree.sums, self.strength * self.row_weight, values, kept)
        return values

    def _above_root(self, tree: Tree, root: Array) -> Array:
        """What the kernel starts from. A class that the bag happens to lack gets half a row."""
        lacking = (root == 0) * 0.5 if len(root) > 1 else np.zeros(1)
        rows = tree.sums[0, 0] / self.row_weight
        start: Array = np.append(lacking, rows) / (rows + lacking.sum())
        return start

    def digested(self, scale: SumScale) -> bytes:
        """What enters the fingerprint: the weight at which a split counts half."""
        weight = self.strength * self.row_weight / scale.weight_scale
        return b"smoothing" + np.array(weight, "<f8").tobytes() if weight else b""


NO_SMOOTHING = Smoothing()


@dataclass(frozen=True)
class Ensemble:
    """The rule by which a forest's trees predict. It does not hold them, since they may not fit."""

    scale: SumScale
    smoothing: Smoothing = NO_SMOOTHING

    @property
    def outputs(self) -> int:
        return self.scale.classes or 1

    def node_values(self, tree: Tree, origin: float = 0.0) -> Array:
        """float64[nodes, outputs]: what each node predicts as a leaf. Numbers are less `origin`."""
        if self.scale.classes or not self.smoothing.strength:
            return self.smoothing.smoothed(tree, tree.means(self.scale, origin))
        # Numbers are smoothed about their centre, so that an offset costs no digits.
        values = self.smoothing.smoothed(tree, tree.means(self.scale, self.scale.centre))
        values += self.scale.centre - origin
        return values

    def leaf_values(self, tree: Tree) -> Array:
        """The same as `node_values`, but the rows of splits may be unset, which is quicker."""
        return self.node_values(tree) if self.smoothing.strength else tree.leaf_means(self.scale)

    def vote(self, sums: Array, voters: Array | int) -> Array:
        """The vote of some trees, from the sum of their values. It overwrites `sums`."""
        sums /= voters
        return sums

    def votes(self, trees: Iterable[Tree], bins: Array) -> Array:
        """float64[rows, outputs]: the vote of all the trees."""
        votes = Votes(self, len(bins))
        for tree in trees:
            votes.add(self.leaf_values(tree), tree.route(bins))
            del tree  # A worker may have room for only one tree.
        return votes.result()

    def tree_predictions(self, trees: Iterable[Tree], bins: Array) -> Iterator[Array]:
        """float64[rows] for each tree in turn: its predictions of a number."""
        for tree in trees:
            predictions = self.leaf_values(tree).take(tree.route(bins))
            del tree  # A worker may have room for only one tree.
            yield predictions

    def root_value(self, tree: Tree) -> Array:
        """float64[outputs]: what a tree predicts before its first split."""
        root = tree.leaf_sums.sum(axis=0, dtype=np.int64, keepdims=True)
        stump = Tree(np.array([LEAF], np.int32), np.zeros(1, np.int32), tree.subsets[:0], root)
        value: Array = self.node_values(stump)[0]
        return value

    def base(self, root_values: Iterable[Array]) -> Array:
        """float64[outputs]: the vote of a forest that knows no input."""
        sums = np.cumsum(list(root_values), axis=0)
        return self.vote(sums[-1], len(sums))


class Votes:
    """For some rows, the running sums of the trees' values.

    Trees are added in forest order on every path, so all paths give the same bits.
    """

    def __init__(self, ensemble: Ensemble, rows: int, by_output: bool = False) -> None:
        """With `by_output`, each output's sums lie together, as vector code wants them."""
        self.ensemble = ensemble
        self.sums = np.zeros((rows, ensemble.outputs), order="F" if by_output else "C")
        self.trees = 0  # that have voted on every row

    def add(self, values: Array, leaves: Array) -> None:
        """Add a tree's vote on every row."""
        add_votes(values, leaves, self.sums)
        self.trees += 1

    def result(self) -> Array:
        """float64[rows, outputs]: the votes. The sums are used up."""
        return self.ensemble.vote(self.sums, self.trees)


class HeldOutVotes(Votes):
    """Votes in which each row hears only from the trees that did not learn from it."""

    def __init__(self, ensemble: Ensemble, rows: int, by_output: bool = False) -> None:
        super().__init__(ensemble, rows, by_output)
        self.voters = np.zeros(rows)
        self.squares = np.zeros(rows)  # of the values of all outputs

    def add_to(self, rows: Array, values: Array, leaves: Array) -> None:
        """Add a tree's vote on the listed rows."""
        add_held_out_votes(values, rows, leaves, self.sums, self.squares, self.voters)

    def result(self, without_voters: float = np.nan) -> Array:
        votes = self.ensemble.vote(self.sums.copy(order="K"), np.maximum(self.voters, 1)[:, None])
        votes[self.voters == 0] = without_voters
        return votes

    def variances(self) -> Array:
        """Each row's variance among its voters, summed over the outputs; 0 with under two."""
        spread = self.squares.copy()
        for sums in self.sums.T:
            spread -= sums * sums / np.maximum(self.voters, 1)
        variances: Array = np.maximum(spread, 0) / np.maximum(self.voters - 1, 1)
        return variances * (self.voters > 1)

    def allowances(self, trees: int) -> Array:
        """What each row's square error would gain if a forest of `trees` voted on it.

        A vote of k trees carries their variance / k in its error. That is taken off, and the
        variance / `trees` is put back. Without this, few trees and large bags would look bad.
        """
        allowances: Array = self.variances() * (1 / trees - 1 / np.maximum(self.voters, 1))
        return allowances
