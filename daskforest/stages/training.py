"""A training run as a sequence of stages. Prefect makes each a task; the API calls them in turn."""

import errno
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from daskforest.cluster.connection import connect
from daskforest.cluster.pool import Pool
from daskforest.config import TrainOptions, required
from daskforest.errors import InputError, RunError
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Stage
from daskforest.runs.checkpoint import Checkpoint
from daskforest.runs.folder import RunFolder
from daskforest.runs.run import Run, run_files
from daskforest.sources.files import list_files
from daskforest.stages.evaluate import has_kernels
from daskforest.stages.shared.growing import finished_trees, grow_rest, resume
from daskforest.stages.shared.judging import evaluate_forest, prune_forest
from daskforest.stages.shared.prepared import Prepared, prepare_rows
from daskforest.stages.shared.recording import Recording
from daskforest.stages.shared.tables import is_partitioned
from daskforest.urls import redacting


@redacting()
def check_before_work(options: TrainOptions) -> None:
    """The faults that show without a cluster."""
    required(options.target, "target")
    for location in (options.data, options.validation):
        if location is not None:
            list_files(location)
    if options.warm_start and (options.ccp_alpha == "auto" or options.out is None):
        raise InputError(
            "Option warm_start needs the folder of a finished run as out, and cannot go with "
            "ccp_alpha = auto, since more trees may choose another α."
        )
    if options.out is not None:
        RunFolder(options.out, options.overwrite or options.warm_start).check()


class Training:
    """A context that owns the cluster and the run folder. Call its `stages` in order."""

    run: Run
    _pool: Pool
    _prepared: Prepared

    def __init__(
        self,
        options: TrainOptions,
        monitor: Monitor,
        data: Any = None,
        validation: Any = None,
        dashboard: bool = False,
    ) -> None:
        """`data` and `validation` are frames, in place of the options' locations."""
        self._options, self._monitor, self._dashboard = options, Recording(monitor), dashboard
        self._data = required(options.data, "data") if data is None else data
        self._validation = options.validation if validation is None else validation
        self._stack, self._cluster = ExitStack(), ExitStack()
        self._folder: RunFolder | None = None
        self._trees = PackedTrees()
        self._seconds: dict[str, float] = {}
        self._findings: dict[str, Any] = {
            "seconds": self._seconds,
            "warnings": self._monitor.warnings,
        }

    @redacting()
    def __enter__(self) -> Self:
        options = self._options
        check_before_work(options)
        unbagged = options.bag_fraction < 1 or options.bootstrap
        if options.ccp_alpha == "auto" and not unbagged and self._validation is None:
            raise InputError(
                "Option ccp_alpha = auto needs rows that the trees do not see. "
                "Pass --validation, or lower max_samples."
            )
        if options.out is not None:
            folder = RunFolder(options.out, options.overwrite or options.warm_start)
            self._folder = self._stack.enter_context(folder.claimed())
        self._stack.enter_context(self._cluster)
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    @property
    def stages(self) -> list[Stage]:
        methods = [self._connect, self._prepare, self._grow]
        methods += [self._prune] * (self._options.ccp_alpha == "auto")
        methods += [self._evaluate] + [self._publish] * (self._options.out is not None)
        return [(method.__name__.lstrip("_"), self._timed(method)) for method in methods]

    @property
    def origin(self) -> dict[str, Any]:
        """All that decides the trees, apart from their number. Known after `prepare`."""
        return self._prepared.origin

    def _timed(self, method: Callable[[], None]) -> Callable[[], None]:
        @redacting()
        def stage() -> None:
            start = time.perf_counter()
            try:
                method()
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                # The run folder and the workers' scratch space have messages of their own.
                raise RunError(
                    f"The temporary folder {tempfile.gettempdir()} is full, and the driver keeps "
                    "large results there. Free as much as the plan gives for the model, or set "
                    "TMPDIR."
                ) from None
            self._seconds[method.__name__.lstrip("_")] = round(time.perf_counter() - start, 3)

        return stage

    def _connect(self) -> None:
        in_memory = not isinstance(self._data, str) and not is_partitioned(self._data)
        connection = connect(self._options, self._monitor, in_memory, self._dashboard)
        pool = self._pool = self._cluster.enter_context(connection)
        self._monitor.note(pool.summary())
        if not pool.attempt("connecting", lambda: has_kernels(pool)):
            self._monitor.note("Compiling the kernels. Only the first run waits for this.")

    def _prepare(self) -> None:
        self._prepared = prepare_rows(
            self._pool, self._data, self._validation, self._options, self._monitor
        )
        if self._prepared.validation_rows is not None:
            self._findings["validation_rows"] = self._prepared.validation_rows

    def _grow(self) -> None:
        checkpoint = None
        if self._folder is not None:
            if self._options.warm_start:
                self._trees = finished_trees(self._folder, self._prepared, self._monitor)
            checkpoint = Checkpoint(self._folder.checkpoint, self.origin)
            resume(self._trees, checkpoint, self._options.n_estimators, self._monitor)
        self._findings["trees_kept"] = len(self._trees)
        self._prepared, self._findings["splits"] = grow_rest(
            self._pool, self._prepared, self._trees, checkpoint, self._monitor
        )

    def _prune(self) -> None:
        self._trees, self._findings["pruning"] = prune_forest(
            self._pool, self._prepared, self._trees, self._monitor
        )

    def _evaluate(self) -> None:
        self.run = evaluate_forest(
            self._pool, self._prepared, self._trees, self._findings, self._monitor
        )
        self._cluster.close()

    def _publish(self) -> None:
        assert self._folder is not None
        self._folder.write(run_files(self.run))
