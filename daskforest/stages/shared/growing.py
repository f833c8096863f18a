"""Growing a forest in batches, on top of the trees that earlier runs have left."""

from collections import Counter

from daskforest.cluster.pool import Pool
from daskforest.errors import InputError
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Progress
from daskforest.runs.checkpoint import Checkpoint, differences
from daskforest.runs.folder import RunFolder
from daskforest.runs.reading import load_forest, read_summary
from daskforest.stages.grow import Grower
from daskforest.stages.shared.prepared import Prepared, fitted_to_cluster


def finished_trees(folder: RunFolder, prepared: Prepared, monitor: Monitor) -> PackedTrees:
    """What a warm start keeps."""
    if not folder.finished or folder.half_replaced:
        monitor.note("There is no finished run to add trees to, so all are grown.")
        return PackedTrees()
    summary, forest = read_summary(folder.location), load_forest(folder.location)
    if summary.get("fingerprint") != forest.fingerprint:
        changed = ["its summary is that of another model"]
    else:
        changed = differences(summary["origin"], prepared.origin)
    if changed:
        raise InputError(
            f"{folder.location}: cannot add trees, because {'; '.join(changed)}. "
            "Pass --overwrite in place of --warm-start to train afresh."
        )
    if len(forest.trees) > prepared.options.n_estimators:
        raise InputError(
            f"{folder.location} has {len(forest.trees)} trees. Raise n_estimators to add more."
        )
    monitor.note(f"Keeping the {len(forest.trees)} trees of the finished run.")
    return forest.trees


def resume(trees: PackedTrees, checkpoint: Checkpoint, total: int, monitor: Monitor) -> None:
    kept = len(trees)
    trees.extend(checkpoint.resume(kept, total, monitor))
    if len(trees) > kept:
        monitor.note(f"Resuming from the checkpoint, with {len(trees)} trees done.")


def grow_rest(
    pool: Pool,
    prepared: Prepared,
    trees: PackedTrees,
    checkpoint: Checkpoint | None,
    monitor: Monitor,
) -> tuple[Prepared, dict[str, int]]:
    """Fill the grove. Returns the rows as they now lie, and where the new splits were chosen."""
    total, rows = prepared.options.n_estimators, prepared.counted.counts.rows_used
    splits: Counter[str] = Counter()
    grower = None
    while len(trees) < total:
        prepared = fitted_to_cluster(pool, prepared, monitor)
        if grower is None or grower.plan is not prepared.plan:
            grower = Grower(
                pool, prepared.table, rows, prepared.growth, prepared.plan, total, splits
            )
        batch = range(len(trees), min(total, len(trees) + prepared.plan.batch_trees))

        def progress(done: float, detail: str, batch: range = batch) -> None:
            fraction = (batch.start + done * len(batch)) / total
            text = f"{batch.start} of {total} trees done; {detail}"
            monitor.progress(Progress("Growing", fraction, text))

        grown = grower.grow(batch, progress)
        if checkpoint is not None:
            checkpoint.add(batch.start, grown)
        trees.extend(grown)
        del grown  # The driver has room for one batch.
    monitor.progress(Progress("Growing", 1, f"{total} of {total} trees done"))
    return prepared, {name: splits[name] for name in ("histogram", "local")}
