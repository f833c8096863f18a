"""Tables and forests that are larger than the workers' memory."""

import shutil

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.benchmarks import tables
from tests.benchmarks.measure import heading, row, score, train

SMALL_WORKERS = ["--workers", 2, "--threads", 1, "--memory-limit", "1GB"]
LARGE_FOREST = 320
BYTES_A_ROW = 170  # Parquet, binned scratch files and scored output


def peaks(*results):
    """Peak memory, and how often a step was repeated for a lost worker."""
    return (
        f"{max(result.worker_mb for result in results):.0f}",
        f"{max(result.driver_mb for result in results):.0f}",
        sum(result.log.count("is done again") for result in results),
    )


def rows(scratch, scale):
    heading(
        "10 trees on 2 workers of 1 GB",
        *("Rows", "Binned", "Train, s", "ns a row and tree", "Score, s"),
        *("Worker, MB", "Driver, MB", "Workers lost"),
    )
    run, scored = scratch / "run", scratch / "scored"
    for count in (int(millions * 1e6 * scale) for millions in (1, 10, 100)):
        if shutil.disk_usage(scratch).free < BYTES_A_ROW * count:
            row(f"{count:,}", f"skipped: needs {BYTES_A_ROW * count / 1e9:.0f} GB of disk")
            continue
        data = tables.write_parts(scratch / "rows", tables.parts("dense", count))
        training, _ = train(data, run, "--n-estimators", 10, *SMALL_WORKERS)
        scoring = score(run, data, scored, *SMALL_WORKERS)
        shutil.rmtree(data), shutil.rmtree(scored)
        row(
            f"{count:,}",
            "on disk" if "on disk" in training.log else "in memory",
            f"{training.seconds:.1f}",
            f"{training.seconds / count * 1e8:.0f}",
            f"{scoring.seconds:.1f}",
            *peaks(training, scoring),
        )


def _one_row_group(folder, count):
    folder.mkdir()
    table = pa.concat_tables(tables.parts("dense", count))
    pq.write_table(table, folder / "all.parquet", row_group_size=count, use_dictionary=False)
    return folder


def _weighted(folder, count):
    """Uneven weights fill every bit of a leaf's sums, which makes a large model quickly."""
    parts = tables.parts("regress", count)
    return tables.write_parts(folder, (t.append_column("w", pc.abs(t["x27"])) for t in parts))


def _with_text(folder, count):
    def noted(table):
        notes = pc.utf8_rpad(table["x27"].cast(pa.string()), 2000, ".")
        return table.append_column("note", notes)

    return tables.write_parts(folder, map(noted, tables.parts("dense", count)))


def hard(scratch, scale):
    heading(
        "Hard cases on 2 workers of 1 GB",
        *("Case", "Model, MB", "Worker, MB", "Driver, MB", "Workers lost"),
    )
    data, run = scratch / "hard", scratch / "run"

    def made(kind):
        return lambda folder, count: tables.write_parts(folder, tables.parts(kind, count))

    huge = "--weight w --max-depth none --min-weight-fraction-leaf 0 --max-features 1"
    cases = {
        "one row group of 2 GB": (_one_row_group, 18e6, 2, ""),
        "26 classes": (made("classes"), 1e6, 4, "--task classification"),
        "2,000 columns": (made("wide"), 2e5, 2, ""),
        "20,000 columns": (made("wider"), 300, 500, ""),
        "2 kB of text a row": (_with_text, 5e5, 2, ""),
        "one worker of 8 threads": (made("regress"), 12e6, 4, "--workers 1 --threads 8"),
        "`local_rows=0`": (made("dense"), 1e6, 2, "--local-rows 0"),
        "a forest of over 1 GB": (_weighted, 25e4, LARGE_FOREST, f"{huge} --max-samples 0.95"),
    }
    for name, (make, count, trees, options) in cases.items():
        make(data, count := int(count * scale))
        training, _ = train(data, run, "--n-estimators", trees, *SMALL_WORKERS, *options.split())
        scoring = score(run, data, scratch / "scored", *SMALL_WORKERS)
        shutil.rmtree(data)
        size = (run / "model.forest").stat().st_size / 1e6
        row(f"{name}: {count:,} rows, {trees} trees", f"{size:,.0f}", *peaks(training, scoring))
