"""A scoring run as a sequence of stages, like a training run."""

from collections import Counter
from contextlib import ExitStack
from typing import Any, Self

from daskforest.binning.blocks import row_bytes
from daskforest.cluster.connection import connect
from daskforest.cluster.pool import Pool
from daskforest.config import ReadOptions, ScoreOptions, required
from daskforest.errors import InputError
from daskforest.monitor import Monitor, Stage
from daskforest.prediction.forest import unseen_warnings
from daskforest.runs.folder import ScoreFolder
from daskforest.runs.reading import load_forest
from daskforest.stages.prepare import scoring_columns
from daskforest.stages.score import Scoring, check_output_names, score_table
from daskforest.stages.shared.plan import Budget
from daskforest.stages.shared.tables import PartitionedTable, open_source
from daskforest.stages.shared.trees import SharedTrees
from daskforest.urls import redacting


class ScoringRun:
    """Use it as a context, and call `stages` in order."""

    _pool: Pool

    @redacting()
    def __init__(self, options: ScoreOptions, monitor: Monitor, dashboard: bool = False) -> None:
        self._options, self._monitor, self._dashboard = options, monitor, dashboard
        self._data = required(options.data, "data")
        self._folder = ScoreFolder(required(options.out, "out"), options.overwrite)
        self._folder.check_spares(self._data)
        self._forest = load_forest(required(options.run, "run"))
        check_output_names(options.id, self._forest.schema)
        self._stack = ExitStack()
        self.rows = 0

    @redacting()
    def __enter__(self) -> Self:
        self._stack.enter_context(self._folder.claimed())
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    @property
    def stages(self) -> list[Stage]:
        return [("connect", self._connect), ("score", self._score)]

    @redacting()
    def _connect(self) -> None:
        connection = connect(self._options, self._monitor, dashboard=self._dashboard)
        self._pool = self._stack.enter_context(connection)
        self._monitor.note(self._pool.summary())

    @redacting()
    def _score(self) -> None:
        pool, options, forest = self._pool, self._options, self._forest
        schema, reading = forest.schema, options.only(ReadOptions)
        if reading.missing_values is None:
            reading = reading.model_copy(
                update={"missing_values": forest.remembered["missing_values"]}
            )
        source = open_source(pool, self._data, reading, self._data)
        usual = forest.remembered["id"]
        inputs, copied = scoring_columns(source, schema, options.id, usual, self._monitor)
        if not source.rows:
            raise InputError(f"{source.name}: there are no rows to score.")
        budget = Budget.of(pool.workers, row_bytes(len(inputs), False, False), source.rows)
        budget.require_tree(max(forest.trees.leaves), forest.scale.lanes, growing=False)
        table = PartitionedTable.of(source, budget, options, len(inputs))
        block_rows = budget.block_rows(schema.target.outputs)
        scoring = Scoring(table.reader(copied, inputs), schema, forest.scale, copied, block_rows)
        trees = SharedTrees("trees", forest.trees, budget.tree_limit(sum(forest.trees.sizes)))
        unseen: Counter[str] = Counter()
        with self._folder.staging() as staging:
            progress = self._monitor.reporter("Scoring")
            for _, part in score_table(pool, table, trees, scoring, staging, progress):
                self.rows += part.rows
                unseen += part.unseen
            if not self.rows:
                raise InputError(f"{source.name}: there are no rows that pass the filters.")
            progress(1)
        for message in unseen_warnings(unseen):
            self._monitor.warn(message)
