"""Whether the `score` command needs a cluster. It is asked early, so it imports nothing slow."""

import os

from daskforest.config import ScoreOptions
from daskforest.errors import InputError
from daskforest.sources.files import PARQUET_SUFFIXES, list_files
from daskforest.sources.tables.logs import table_format
from daskforest.urls import is_url

_MOST_CORES = 8  # More threads would wait for each other's Python code.


def suits_threads(options: ScoreOptions) -> bool:
    """Starting a cluster takes seconds, and threads read local Parquet as fast as processes do.

    Other readers hold Python's lock for much of their time.
    """
    if options.names_cluster or options.workers or options.threads or options.memory_limit:
        return False
    if options.data is None or is_url(options.data):
        return False
    if (os.cpu_count() or 1) > _MOST_CORES:
        return False
    if table_format(options.data):
        return True
    try:
        files = list_files(options.data)
    except InputError:
        return True  # The run reports it.
    return all(file.name.lower().rpartition(".")[2] in PARQUET_SUFFIXES for file in files)
