"""Run the named benchmarks, or all of them, and print their tables as Markdown."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

import psutil

from tests.benchmarks import (
    defaults,
    drift,
    explaining,
    figures,
    intervals,
    lakehouse,
    memory,
    predicting,
    rare,
    release,
    speed,
    tables,
    traffic,
    tuning,
)
from tests.benchmarks.measure import score, train

SUITES = {
    suite.__name__: suite
    for suite in (
        *(speed.onedal, speed.others, speed.shapes, speed.startup, speed.accuracy),
        *(predicting.predicting, drift.drift, rare.rare, release.release, release.haswell),
        *(defaults.suite, defaults.defaults_cost, lakehouse.lakehouse),
        *(intervals.intervals, intervals.intervals_cost),
        *(explaining.shap, explaining.paths, explaining.explaining_out_of_core),
        *(memory.rows, memory.hard, traffic.traffic, figures.figures, figures.figures_out_of_core),
        *(tuning.tuning, tuning.tuning_elsewhere),
    )
}
REPEATED = (
    "onedal",
    "lakehouse",
    "shapes",
    "release",
    "haswell",
    "figures",
    "rare",
    "defaults_cost",
)


def warm_kernels(scratch):
    for kind in ("dense", "regress"):
        options = ["--n-estimators", 2, "--local-rows", 1000, "--extra-importance", "rba"]
        options += ["--group", "x27", "--extra-importance", "significance"]
        train(tables.synthetic(scratch, kind, 5000), scratch / "run", *options)
    # Only a large table is routed with vectors.
    score(scratch / "run", tables.synthetic(scratch, "regress", 200_000), scratch / "scored")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the tables, for a trial")
    parser.add_argument("--repeats", type=int, default=1, help=f"turns of {', '.join(REPEATED)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    memory_gb = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory_gb:.0f} GiB, {platform.machine()}")
    with tempfile.TemporaryDirectory(prefix="daskforest-bench-") as folder:
        warm_kernels(Path(folder))
        for name in arguments.suites or SUITES:
            turns = [arguments.repeats] if name in REPEATED else []
            SUITES[name](Path(folder), arguments.scale, *turns)


if __name__ == "__main__":
    main()
