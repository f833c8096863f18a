"""Importing this readies a process to be a worker of a local cluster. Nothing else imports it."""

import gc
import importlib

from daskforest.jobs.process import prepare_for_kernels

# Collections during imports find nothing, and slow them down.
gc.disable()
for name in ("distributed", "pandas"):
    importlib.import_module(name)
for name in ("cluster.lease", "stages.assess", "stages.grow", "stages.prune"):
    importlib.import_module(f"daskforest.{name}")
prepare_for_kernels()
gc.freeze()
gc.enable()
