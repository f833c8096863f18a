"""Taking over the trees of a finished run."""

from daskforest.errors import InputError
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor
from daskforest.runs.folder import RunFolder
from daskforest.runs.identity import differences
from daskforest.runs.reading import load_forest, read_summary
from daskforest.runs.summary import Origin


def finished_trees(folder: RunFolder, origin: Origin, total: int, monitor: Monitor) -> PackedTrees:
    """What a warm start keeps."""
    if not folder.finished or folder.half_replaced:
        monitor.note("There is no finished run to add trees to, so all are grown.")
        return PackedTrees()
    summary, forest = read_summary(folder.location), load_forest(folder.location)
    if summary.get("fingerprint") != forest.fingerprint:
        changed = ["its summary is that of another model"]
    else:
        changed = differences(summary["origin"] | {"engine": origin["engine"]}, origin)
    if changed:
        raise InputError(
            f"{folder.location}: cannot add trees, because {'; '.join(changed)}. "
            "Pass --overwrite in place of --warm-start to train afresh."
        )
    if len(forest.trees) > total:
        raise InputError(
            f"{folder.location} has {len(forest.trees)} trees. Raise n_estimators to add more."
        )
    monitor.note(f"Keeping the {len(forest.trees)} trees of the finished run.")
    return forest.trees
