"""Growing a batch of trees. The caller supplies the passes over the rows.

Large nodes grow level by level, from histograms that are summed over the whole table. Deep in a
tree a node's histograms are larger than its rows, so small nodes grow to their leaves from those.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from daskforest.growth.count_format import CountFormat, RoundLimit
from daskforest.growth.frontier import Frontier, NodeBatch
from daskforest.growth.ranges import end_of_run
from daskforest.growth.rounds import Round
from daskforest.kernels.layout import KernelSettings
from daskforest.kernels.rounds.decisions import Decisions

Subtree = TypeVar("Subtree")


def grow_tops(
    frontier: Frontier,
    settings: KernelSettings,
    weighted: bool,
    limit: RoundLimit,
    decide: Callable[[Round], Decisions],
) -> None:
    """Split open nodes, level by level, until only leaves and small nodes are left."""
    while len(level := frontier.open_nodes()):
        form = CountFormat.from_settings(settings, weighted, frontier.column("constant", level))
        sizes = frontier.column("rows", level), frontier.column("find_constants", level)
        for nodes in np.split(level, limit.cuts(form, *sizes)):
            frontier.advance(nodes, decide(Round(frontier.batch(nodes), form)))


def grow_subtrees(
    frontier: Frontier,
    trees: range,
    wave_rows: Callable[[], int],
    wave_nodes: int,
    finish: Callable[[NodeBatch], list[Subtree]],
    progress: Callable[[float], None],
) -> dict[int, list[Subtree]]:
    """By tree, the subtree of each small node. A wave takes the nodes whose rows fit at once."""
    small = frontier.small_nodes(trees)
    reached = np.append(0, np.cumsum(frontier.column("rows", small)))
    subtrees: dict[int, list[Subtree]] = {tree: [] for tree in trees}
    done = 0
    while done < len(small):
        stop = end_of_run(reached, done, wave_rows())
        stop = min(stop, done + wave_nodes)
        wave = frontier.batch(small[done:stop])
        for tree, subtree in zip(wave.trees.tolist(), finish(wave), strict=True):
            subtrees[tree].append(subtree)
        done = stop
        progress(reached[done] / reached[-1])
    return subtrees
