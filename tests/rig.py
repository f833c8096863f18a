"""A Dask cluster of separate processes, any of which a test can kill at a moment of its choice."""

import asyncio
import logging
import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import pandas as pd
import pytest
from distributed import Client, Scheduler, Worker

import daskforest
from daskforest.cluster.dask_pool import DaskPool
from daskforest.cluster.forkserver import PRELOAD
from daskforest.cluster.pool import Pool
from daskforest.config import ScoreOptions, TrainOptions
from daskforest.jobs.score import ScoreJob
from daskforest.jobs.train import TrainJob
from daskforest.monitor import Monitor
from tests.helpers import IDLE_CHEAPLY, make_table, write_parts

# Without the trial of max_features, a step that a test waits for is first taken for the model.
MODEL_OPTIONS = {"target": "y", "id": "key", "n_estimators": 6, "max_depth": 6, "max_features": 2}
# Small enough for every stage to have several tasks on every worker.
LAYOUT = {"partition_rows": 150, "local_rows": 200, "batch_trees": 2}


def until(condition, seconds=90):
    """The limit is only there to end a test that fails."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "what the test waits for did not happen"
        time.sleep(0.05)
    return result


def _serve(kind, arguments, pipe, version):
    async def serve():
        async with kind(host="127.0.0.1", dashboard_address="127.0.0.1:0", **arguments) as server:
            pipe.send(server.address)
            await server.finished()

    logging.disable()
    dask.config.set(IDLE_CHEAPLY)
    if version == "none":
        sys.modules["daskforest"] = sys.modules["daskforest.version"] = None
    elif version:
        sys.modules["daskforest.version"].__version__ = version
    asyncio.run(serve())


def _die_after_a_task():
    from daskforest.cluster import lease

    call = lease.call

    def last_call(*arguments):
        call(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    lease.call = last_call


class Cluster:
    def __init__(self, folder, version=None, security=None):
        if sys.platform != "linux":
            pytest.skip("these clusters need Linux")
        self.folder, self.workers, self._processes = folder, {}, []
        self._secured = {"security": security, "protocol": "tls"} if security else {}
        self.address, self.scheduler = self._start(Scheduler, {"dashboard": False}, version)
        self.client = Client(self.address, security=security, set_as_default=False)

    def _start(self, kind, arguments, version):
        # Forking from a process that has done the imports saves seconds for each worker.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([PRELOAD])
        ours, theirs = context.Pipe()
        arguments = arguments | self._secured | {"local_directory": str(self.folder)}
        process = context.Process(target=_serve, args=(kind, arguments, theirs, version))
        process.start()
        theirs.close()
        self._processes.append(process)
        return ours.recv(), process

    def add(self, count=1, version=None, **arguments):
        usual = {"scheduler_ip": self.address, "nthreads": 1, "memory_limit": "2GB"}
        new = dict(self._start(Worker, usual | arguments, version) for _ in range(count))
        self.workers |= new
        until(lambda: set(new) <= self.running)
        return list(new)

    @property
    def running(self):
        # The scheduler lists a worker a moment before it can take tasks.
        return self.client.run_on_scheduler(
            lambda dask_scheduler: {worker.address for worker in dask_scheduler.running}
        )

    @property
    def living(self):
        return sorted(name for name, process in self.workers.items() if process.is_alive())

    def kill(self, *names):
        for name in names:
            self.workers[name].kill()
            self.workers[name].join()

    def doom(self, *names):
        """These workers die at the end of their next task, before they can report it."""
        self.client.run(_die_after_a_task, workers=list(names))

    def functions_run(self, name):
        def keys(dask_worker):
            return [entry[0] for entry in dask_worker.state.log if entry[1] == "compute-task"]

        return {key.split("-")[0] for key in self.client.run(keys, workers=[name])[name]}

    def is_clean(self):
        """No task or plugin on the scheduler, and no store or handler of ours on any worker."""

        def stores(dask_worker):
            return [
                name for name in {*dask_worker.plugins, *dask_worker.handlers} if "daskf" in name
            ]

        return not (
            self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
            or self.client.run_on_scheduler(
                lambda dask_scheduler: "daskf" in str(list(dask_scheduler.plugins))
            )
            or any(self.client.run(stores).values())
        )

    def close(self):
        if self.scheduler.is_alive():
            os.kill(self.scheduler.pid, signal.SIGCONT)
        self.client.close()
        for process in self._processes:
            process.kill()
            process.join()


class Log(Monitor):
    def __init__(self):
        self.lines = []

    def note(self, message):
        self.lines.append(message)

    warn = note

    def __str__(self):
        return "\n".join(self.lines)


@contextmanager
def before_steps(actions):
    """Call actions[doing]() just before the first step that is described so, in the given order."""
    attempt, pending = Pool.attempt, dict(actions)

    def hooked(pool, doing, step):
        def hooked_step():
            if doing == next(iter(pending), None):
                pending.pop(doing)()
            return step()

        return attempt(pool, doing, hooked_step)

    Pool.attempt = hooked
    try:
        yield
    finally:
        Pool.attempt = attempt
    assert not pending


@contextmanager
def before_rows_move(action):
    """Call action(holders) in the first wave, once its rows are gathered and before they move."""
    offer, pending = DaskPool.offer, [action]

    def hooked(pool, handles):
        offered = offer(pool, handles)
        if pending:
            pending.pop()(dict(handles))
        return offered

    DaskPool.offer = hooked
    try:
        yield
    finally:
        DaskPool.offer = offer
    assert not pending


def run_stages(run):
    with run:
        for _, stage in run.stages:
            stage()
    return run


def training(frame, log=None, **options):
    return TrainJob(TrainOptions.parse(MODEL_OPTIONS | options), log or Log(), frame)


def leave_checkpoint(frame, **options):
    with training(frame, batch_trees=2, **options) as unfinished:
        for name, stage in unfinished.stages:
            stage()
            if name == "grow":
                break
    return Path(options["out"], ".daskforest", "checkpoint")


class Job:
    """A table in files, and its undisturbed run on threads."""

    def __init__(self, folder, rows=1200):
        self.frame = make_table(rows).drop(columns="constant").assign(key=range(rows))
        self.data = write_parts(self.frame, folder / "data", [rows // 3, rows // 2])
        self.model = folder / "model"
        self.expected = daskforest.train(self.frame, out=self.model, **MODEL_OPTIONS)
        self.fingerprint = self.expected.forest.fingerprint

    def train(self, cluster, log=None, **options):
        usual = {"data": self.data, "scheduler": cluster.address} | MODEL_OPTIONS | LAYOUT
        return run_stages(TrainJob(TrainOptions.parse(usual | options), log or Log())).run

    def score(self, cluster, out, log=None, **options):
        usual = {"data": self.data, "run": self.model, "scheduler": cluster.address, "out": out}
        options = ScoreOptions.parse(usual | {"partition_rows": 50} | options)
        return run_stages(ScoreJob(options, log or Log())).rows

    def flags(self, **options):
        values = {"data": self.data} | MODEL_OPTIONS | LAYOUT | options
        return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]

    def check_run(self, run):
        assert run.forest.fingerprint == self.fingerprint
        pd.testing.assert_frame_equal(run.fit_statistics, self.expected.fit_statistics)
        pd.testing.assert_frame_equal(run.importance, self.expected.importance)

    def check_scored(self, files):
        found = pd.concat(map(pd.read_parquet, files), ignore_index=True)
        assert found["key"].tolist() == self.frame["key"].tolist()
        assert found["P_yc1"].tolist() == list(self.expected.forest.predict_proba(self.frame)[:, 1])


def kill_one(cluster, replaced):
    """A worker dies at the end of its next task, and `replaced` new ones join."""
    cluster.doom(cluster.living[0])
    cluster.add(replaced)
