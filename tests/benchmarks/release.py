"""The paths that no peer has, beside the last release."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from unittest import mock

import pyarrow.parquet as pq

from tests.benchmarks import tables
from tests.benchmarks.measure import MATCHING, heading, measure, row, train
from tests.benchmarks.memory import SMALL_WORKERS
from tests.benchmarks.speed import times
from tests.processors import HASWELL, NEVER_COMPILED

RELEASE = "c4ca1f3"


def _compile(trainer, scratch):
    for kind in ("dense", "regress"):
        data = tables.synthetic(scratch, kind, 5000)
        trainer(data, scratch / "run", "--local-rows", 1000, "--n-estimators", 4)


def release_trainer(scratch):
    """Like `train`, but with the package as the release had it."""

    def trained(data, out, *options):
        places = ("--data", data, "--target", "y", "--out", out, "--overwrite", "--no-prefect")
        python = ("env", f"PYTHONPATH={root}", sys.executable, "-P", "-m", "daskforest")
        result = measure(*python, "train", *places, *options)
        return result, json.loads((out / "summary.json").read_text())

    if not (root := scratch / "release").exists():
        archive = ["git", "-C", tables.ROOT, "archive", RELEASE, "daskforest"]
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(archive))) as files:
            files.extractall(root, filter="data")
        subprocess.check_call([sys.executable, "-m", "compileall", "-q", root])
        _compile(trained, scratch)
    return trained


def _side_by_side(title, scratch, repeats):
    heading(title, "Work", "Ours, s", f"{RELEASE}, s", "Ratio", "Same forest", "Worker, MB", "Its")
    trainers = train, release_trainer(scratch)

    def compare(name, data, *options, before=lambda: None):
        turns = []
        for _ in range(repeats):
            turns.append([before() or each(data, scratch / "run", *options) for each in trainers])
        (ours, new), (theirs, old) = turns[-1]
        row(
            name,
            *times(*([result.seconds for result, _ in turn] for turn in turns)),
            "yes" if new["fingerprint"] == old["fingerprint"] else "NO",
            *(f"{result.worker_mb:.0f}" for result in (ours, theirs)),
        )

    return compare


def release(scratch, scale, repeats):
    compare = _side_by_side("Beside the last release", scratch, repeats)
    dense = tables.workload(scratch, "dense", scale).train
    one_file = tables.write_parts(scratch / "one-file", [pq.read_table(dense)])
    compare("`dense` as one file", one_file, *MATCHING)
    compare("`dense` with entropy", dense, *MATCHING, "--criterion", "entropy")
    compare("`local_rows=0`, 20 trees", dense, *MATCHING, "--local-rows", 0, "--n-estimators", 20)
    large = tables.write_parts(scratch / "large", tables.parts("dense", count := int(2e7 * scale)))
    compare(f"{count:,} rows, 10 trees", large, "--n-estimators", 10, *SMALL_WORKERS)
    shutil.rmtree(large)
    cache = scratch / "no-cache"
    with mock.patch.dict(os.environ, NEVER_COMPILED, NUMBA_CACHE_DIR=str(cache)):
        small = tables.synthetic(scratch, "dense", 5000)
        compare("a first run", small, before=lambda: shutil.rmtree(cache, ignore_errors=True))


def haswell(scratch, scale, repeats):
    """Both sides compile for a processor that has AVX2 and no AVX-512."""
    compare = _side_by_side("Compiled for Haswell, 40 trees", scratch, repeats)
    with mock.patch.dict(os.environ, HASWELL):
        for trainer in (train, release_trainer(scratch)):
            _compile(trainer, scratch)
        for name in ("dense", "regress", "multi", "flights"):
            data = tables.workload(scratch, name, scale).train
            compare(name, data, *MATCHING, "--n-estimators", 40)
