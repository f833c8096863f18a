"""What each option declares that it shapes is what it does shape."""

import json

import pytest

from daskforest.config import Shapes, TrainOptions
from daskforest.runs.reading import read_summary
from daskforest.runs.upgrade import OLD_OPTIONS
from tests.compatibility.stored import FORMAT_1
from tests.rig import leave_checkpoint, run_stages, training


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        (Shapes.TREES, {"min_samples_leaf": 9}),
        (Shapes.TREES, {"group": "key"}),
        (Shapes.FILES, {"threshold": 0.3, "oob_predictions": True, "n_estimators": 7}),
        (Shapes.NOTHING, {"overwrite": True, "local_rows": 0, "threads": 1}),
    ],
)
def test_only_the_options_of_trees_change_trees_and_discard_a_checkpoint(
    job, tmp_path, shapes, options
):
    assert set(options) <= set(TrainOptions.shaping(shapes))
    same = shapes != Shapes.TREES
    leave_checkpoint(job.frame, out=tmp_path)
    resumed = run_stages(training(job.frame, out=tmp_path, **options)).run
    assert bool(resumed.summary["trees_kept"]) == same
    fresh = run_stages(training(job.frame, **options)).run
    assert resumed.forest.fingerprint == fresh.forest.fingerprint
    assert (fresh.forest.trees.digests[0] == job.expected.forest.trees.digests[0]) == same


def test_every_later_option_that_shapes_something_has_its_old_value():
    oldest = json.loads((FORMAT_1 / "classes" / "summary.json").read_text(encoding="utf-8"))
    later = set(TrainOptions.shaping(Shapes.TREES, Shapes.FILES)) - oldest["options"].keys()
    assert later == OLD_OPTIONS.keys()
    assert OLD_OPTIONS.items() <= read_summary(FORMAT_1 / "classes")["options"].items()


def test_a_summary_of_today_is_read_as_it_was_written(job):
    written = json.loads((job.model / "summary.json").read_text(encoding="utf-8"))
    assert read_summary(job.model) == written
