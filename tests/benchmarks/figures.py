"""What the figures that hold cost, beside a plain run and beside the last release."""

import shutil
import statistics

import numpy as np
import pyarrow as pa

from tests.benchmarks import tables
from tests.benchmarks.measure import MATCHING, command, heading, row, train
from tests.benchmarks.memory import SMALL_WORKERS, peaks
from tests.benchmarks.release import RELEASE, Release
from tests.benchmarks.speed import times

DROP = ["--drop", "customer", "--drop", "second"]
GROUP = ["--group", "customer"]
HOLDOUT = ["--time", "second", "--holdout", 0.2]
SIGNIFICANCE = ["--extra-importance", "significance"]


def _with_customers(folder, rows):
    """`dense`, with a customer's code for about every four rows, and a time for each."""

    def parts():
        random = np.random.default_rng(0)
        for part in tables.parts("dense", rows):
            codes = pa.array(random.integers(rows // 4, size=len(part))).cast(pa.string())
            seconds = pa.array(random.integers(10**8, size=len(part)), pa.timestamp("s"))
            yield part.append_column("customer", codes).append_column("second", seconds)

    return tables.write_parts(folder, parts())


def figures(scratch, scale, repeats):
    heading(
        "The cost of the figures", "Run", "Seconds", "Against plain", "Of it, outside growth, s"
    )
    data = _with_customers(scratch / "customers", int(1e6 * scale))
    cases = {
        RELEASE: (Release(scratch).train, []),
        "plain": (train, []),
        "`group`": (train, GROUP),
        "`holdout`": (train, HOLDOUT),
        "`significance`": (train, SIGNIFICANCE),
    }
    turns = {name: [] for name in cases}
    for turn in range(repeats):
        for name in list(cases)[:: (-1) ** turn]:  # So that a drift favours none.
            trainer, options = cases[name]
            result, summary = trainer(data, scratch / "run", *MATCHING, *DROP, *options)
            turns[name].append((result.seconds, result.seconds - summary["seconds"]["grow"]))
    for name, own in turns.items():
        pairs = [(plain[0], other[0]) for plain, other in zip(turns["plain"], own, strict=True)]
        row(name, *times(*pairs)[1:], f"{statistics.median(rest for _, rest in own):.1f}")


def backtest(scratch, scale, repeats):
    """A backtest may add 60% to a run, and no copy of the table to its memory."""
    heading("The cost of a backtest", "Run", "Seconds", "Against plain", "Peak, MB", "Raw time")
    data = _with_customers(scratch / "timed", int(1e6 * scale))
    cases = {
        "`backtest = 0`": ["--time", "second", "--backtest", 0],
        "the check without `time`": [],
        "`time`, with its value kept": ["--time", "second", "--raw-time", "keep"],
        "`time`": ["--time", "second"],
    }
    # Other rows would choose another number of inputs, which changes the time more than they do.
    alike = ("--drop", "customer", "--max-features", "sqrt")
    turns = {name: [] for name in cases}
    choices = {}
    for turn in range(repeats):
        for name in list(cases)[:: (-1) ** turn]:
            result, summary = train(data, scratch / "run", *alike, *cases[name])
            turns[name].append(result)
            choices[name] = summary.get("raw_time", {}).get("choice", "")
    for name, results in turns.items():
        pairs = zip(turns["`backtest = 0`"], results, strict=True)
        seconds = times(*((plain.seconds, other.seconds) for plain, other in pairs))[1:]
        row(name, *seconds, f"{max(result.total_mb for result in results):.0f}", choices[name])


def figures_out_of_core(scratch, scale):
    heading(
        "With all three, on 2 workers of 1 GB", "Case", "Worker, MB", "Driver, MB", "Workers lost"
    )
    run, data = scratch / "run", _with_customers(scratch / "customers", count := int(1e7 * scale))
    options = (*GROUP, *HOLDOUT, *SIGNIFICANCE, *SMALL_WORKERS)
    row(
        f"{count:,} rows, 10 trees",
        *peaks(train(data, run, *DROP, *options, "--n-estimators", 10)[0]),
    )
    flags = ("--data", data, "--by", "second", "--no-prefect", *SMALL_WORKERS)
    row("`evaluate` of two models on them, by month", *peaks(command("evaluate", run, run, *flags)))
    shutil.rmtree(data)
    data, options = tables.synthetic(scratch, "wider", 300), (*SIGNIFICANCE, *SMALL_WORKERS)
    row("20,000 columns, 100 trees", *peaks(train(data, run, "--holdout", 0.2, *options)[0]))
