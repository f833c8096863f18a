"""What runs want of an adaptive cluster, kept on its scheduler.

Dask sizes such a cluster by the tasks that wait, and retires the workers that idle. A run's tasks
are short and pinned, and Dask does not see its rows, so it would get few workers and lose those.
Every way to adapt asks the scheduler's `adaptive_target`, so the runs' wishes are added there.
On a cluster of fixed size nobody asks, and nothing changes.
"""

import math
from typing import Any

from distributed import SchedulerPlugin

from daskforest.cluster.lease import LEASE_PREFIX

_NAME = "daskforest-demand"


class _Demand(SchedulerPlugin):
    def __init__(self, scheduler: Any) -> None:
        self.threads: dict[tuple[str, str], int] = {}  # by client and run
        self.asked = False
        self._scheduler, self._usual_target = scheduler, scheduler.adaptive_target
        scheduler.adaptive_target = scheduler.handlers["adaptive_target"] = self._target
        scheduler.add_plugin(self, name=_NAME)

    @property
    def workers(self) -> int:
        """Only a first worker shows how many threads each has."""
        if not (present := self._scheduler.workers.values()):
            return 1
        each = sum(worker.nthreads for worker in present) / len(present)
        return math.ceil(sum(self.threads.values()) / each)

    def _target(self, target_duration: float | None = None) -> int:
        self.asked = True
        return int(max(self._usual_target(target_duration), self.workers))

    def valid_workers_downscaling(self, scheduler: Any, workers: list[Any]) -> list[Any]:
        return [
            worker
            for worker in workers
            if not any(str(task.key).startswith(LEASE_PREFIX) for task in worker.has_what)
        ]

    def remove_client(self, scheduler: Any, client: str) -> None:
        """A driver that was killed withdraws nothing."""
        self.withdraw([run for run in self.threads if run[0] == client])

    def withdraw(self, runs: list[tuple[str, str]]) -> None:
        self.threads = {run: count for run, count in self.threads.items() if run not in runs}
        if not self.threads:
            scheduler = self._scheduler
            scheduler.adaptive_target = scheduler.handlers["adaptive_target"] = self._usual_target
            scheduler.remove_plugin(_NAME)


def ask(client: str, run: str, threads: int, dask_scheduler: Any) -> int:
    """Returns the workers that all runs want, or 0 if nothing has asked for that number yet."""
    demand = dask_scheduler.plugins.get(_NAME) or _Demand(dask_scheduler)
    demand.threads[client, run] = threads
    return demand.workers if demand.asked else 0


def withdraw(client: str, run: str, dask_scheduler: Any) -> None:
    if demand := dask_scheduler.plugins.get(_NAME):
        demand.withdraw([(client, run)])
