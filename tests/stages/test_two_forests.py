"""One binned table and one pool serve several forests, as a search among options needs."""

from dataclasses import replace

import daskforest
from daskforest.cluster.connection import connect
from daskforest.config import TrainOptions
from daskforest.growth.settings import growth_settings
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor
from daskforest.stages.assess import evaluate
from daskforest.stages.grow import grow
from daskforest.stages.prepare import prepare
from tests.helpers import assert_same_table
from tests.rig import MODEL_OPTIONS


def test_each_forest_is_evaluated_on_its_own_trees(job, scheduler):
    options, quiet = TrainOptions.parse(MODEL_OPTIONS | {"scheduler": scheduler}), Monitor()
    with connect(options, quiet) as pool:
        prepared, setup = prepare(pool, job.frame, None, options, quiet)
        counted = prepared.training.counted
        for depth in (2, 4):
            options, trees = options.model_copy(update={"max_depth": depth}), PackedTrees()
            known = prepared.schema, counted.roles, counted.counts, prepared.deviation
            setup = replace(setup, options=options, growth=growth_settings(options, *known))
            grow(pool, prepared, setup, trees, None, quiet)
            run = evaluate(pool, prepared, setup, trees, {}, quiet)
            alone = daskforest.train(job.frame, **MODEL_OPTIONS | {"max_depth": depth})
            assert_same_table(run.fit_statistics, alone.fit_statistics)
            assert set().union(*pool.held.values()) == set(prepared.training.keys)
