"""Pruning and the extra importances, done the plain way on the trees of tests/reference.py.

Nothing here comes from the product.
"""

import numpy as np
import pandas as pd
import pytest

from tests.reference import Node, class_loss


def bag_weights(reference, tree):
    return reference.rows.growth_weight * reference.bag(tree)


def shape(node):
    """A value by which subtrees of one tree can be compared."""
    return (node.feature, *map(shape, node.children))


def subtrees(reference, tree, root):
    """Every way to prune a tree, as (R, leaves, root)."""
    data, weights = reference.rows, bag_weights(reference, tree)

    def loss(rows):
        y, weight = data.y[rows], weights[rows]
        if not reference.classes:
            return weight @ (y - np.average(y, weights=weight)) ** 2
        criterion = "entropy" if reference.criterion == "entropy" else "gini"
        return class_loss(criterion, np.bincount(y, weight).tolist())

    def ways(node, rows):
        found = [(loss(rows) / weights.sum(), 1, Node())]
        if node.children:
            right = node.goes_right[data.bins[rows, node.feature]]
            lefts, rights = (
                ways(node.children[0], rows[~right]),
                ways(node.children[1], rows[right]),
            )
            found += [
                (a[0] + b[0], a[1] + b[1], Node(node.feature, node.goes_right, (a[2], b[2])))
                for a in lefts
                for b in rights
            ]
        return found

    return ways(root, np.flatnonzero(weights))


def best_subtree(candidates, alpha):
    """The smallest of those that minimise R + α × leaves. An α of 0 keeps everything."""
    if alpha == 0:
        return max(candidates, key=lambda way: way[1])[2]
    least = min(loss + alpha * leaves for loss, leaves, _ in candidates)
    best = [way for way in candidates if way[0] + alpha * way[1] <= least + 1e-13]
    return min(best, key=lambda way: way[1])[2]


def loss_rises(reference, tree, root, method, random):
    """[input, measure]: the rise in a tree's OOB loss, by "permutation" or "rba"."""
    data, weights = reference.rows, bag_weights(reference, tree)
    held_out = np.flatnonzero(weights == 0)
    size, prediction = {}, {}
    for node, _, _, rows in reference.walk(root, data, np.flatnonzero(weights)):
        size[id(node)] = weights[rows].sum()
        outcomes = (
            np.eye(len(reference.classes))[data.y[rows]] if reference.classes else data.y[rows]
        )
        prediction[id(node)] = np.average(outcomes, axis=0, weights=weights[rows])

    def loss(node, rows, bins, randomised):
        if not node.children:
            return data.growth_weight[rows] @ _row_losses(data.y[rows], prediction[id(node)])
        right = node.goes_right[bins[rows, node.feature]]
        if node.feature == randomised:
            right = random.random(len(rows)) < size[id(node.children[1])] / size[id(node)]
        sides = zip(node.children, (rows[~right], rows[right]), strict=True)
        return sum(loss(child, reached, bins, randomised) for child, reached in sides)

    def disturbed(feature):
        if method == "rba":
            return loss(root, held_out, data.bins, feature)
        bins = data.bins.copy()
        bins[:, feature] = random.permutation(bins[:, feature])
        return loss(root, held_out, bins, None)

    losses = np.array([disturbed(feature) for feature in range(len(reference.names))])
    return (losses - loss(root, held_out, data.bins, None)) / data.growth_weight[held_out].sum()


def _row_losses(y, predicted):
    """[row, measure]: squared and absolute error, or the Brier score and the negative margin."""
    if predicted.ndim == 0:
        return np.column_stack([(y - predicted) ** 2, abs(y - predicted)])
    brier = ((np.eye(len(predicted)) - predicted) ** 2).sum(axis=1)
    margins = [share - max(np.delete(predicted, j)) for j, share in enumerate(predicted)]
    return np.column_stack([brier, np.negative(margins)])[y]


def assert_cutoffs(table, scores, y, weights):
    """Each line of the table describes the rows from its cutoff up."""
    lines = pd.DataFrame(table).to_dict("records")
    assert len(lines) >= 3
    for line in lines:
        flagged = scores >= line["cutoff"]
        precision = np.average(y[flagged], weights=weights[flagged])
        assert line["rows"] == flagged.sum()
        expected = {
            "share": np.average(flagged, weights=weights),
            "precision": precision,
            "recall": np.average(flagged[y], weights=weights[y]),
            "lift": precision / np.average(y, weights=weights),
        }
        assert {key: line[key] for key in expected} == pytest.approx(expected, rel=1e-9)
