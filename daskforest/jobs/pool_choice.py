"""Whether a job needs a cluster. Commands ask early, so this module imports nothing slow."""

import os

from daskforest.cluster.memory import available_memory
from daskforest.config import EvaluateOptions, ScoreOptions, TrainOptions
from daskforest.errors import InputError
from daskforest.sources.files import PARQUET_SUFFIXES, list_files
from daskforest.sources.tables.logs import table_format
from daskforest.urls import is_url

# More threads would wait for each other's Python code, of which training has more than scoring.
_MOST_SCORING_CORES = 8
_MOST_TRAINING_CORES = 4
# Files of this size, in any format, are done with in about the time that a cluster takes to start.
_SMALL_BYTES = 4 << 20
# Parquet seldom takes less than a quarter of its bins' size. So the bins of files within this share
# of the memory fit in it.
_MEMORY_SHARE = 1 / 16


def suits_threads(options: TrainOptions | EvaluateOptions | ScoreOptions) -> bool:
    """Whether threads of this process would finish the job sooner than a local cluster.

    They read Parquet as fast as processes do. Other readers hold Python's lock for much of their
    time. A job that keeps its rows leaves a large table to workers, whose memory Dask watches.
    """
    if options.names_cluster or options.workers or options.threads or options.memory_limit:
        return False
    if options.data is None or is_url(options.data):
        return False
    keeps_rows = not isinstance(options, ScoreOptions)
    most_cores = _MOST_TRAINING_CORES if keeps_rows else _MOST_SCORING_CORES
    has_few_cores = (os.cpu_count() or 1) <= most_cores
    if table_format(options.data):  # Only its log tells its size.
        return has_few_cores and not keeps_rows
    try:
        files = list_files(options.data)
    except InputError:
        return True  # The job reports it.
    size = sum(file.size for file in files)
    if size <= _SMALL_BYTES:
        return True
    if keeps_rows and size > _MEMORY_SHARE * available_memory():
        return False
    suffixes = {file.name.lower().rpartition(".")[2] for file in files}
    return has_few_cores and suffixes.issubset(PARQUET_SUFFIXES)
