"""Print the milliseconds of a prediction in memory, by its rows: prediction_times.py RUN DATA.

It imports nothing of the benchmarks, so that it also runs with an earlier release's package.
"""

import json
import statistics
import sys
import time

import pandas as pd

import daskforest


def milliseconds(predict, batches):
    """The median of the calls. The first is not counted, since it decodes the trees."""
    seconds = []
    for batch in batches:
        start = time.perf_counter()
        predict(batch)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[1:])


def main(run, data):
    forest = daskforest.load(run)
    frame = pd.read_parquet(data).drop(columns="y")
    batches = {
        "one, as a mapping": frame[:1000].to_dict("records"),
        f"{len(frame[:1000]):,} in a frame": [frame[:1000]] * 10,
        f"{len(frame):,} in a frame": [frame] * 3,
    }
    print(json.dumps({rows: milliseconds(forest.predict, some) for rows, some in batches.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
