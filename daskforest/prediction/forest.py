"""A trained forest."""

import threading
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.binning.advice import unseen_warnings
from daskforest.binning.roles import input_columns
from daskforest.binning.schema import NumericInput
from daskforest.config import ReadOptions
from daskforest.errors import InputError, one_line
from daskforest.kernels.jit import THREADS
from daskforest.model.ready_trees import ReadyTrees
from daskforest.model.record import Model
from daskforest.prediction.mappings import RowBinner, as_frame, as_rows
from daskforest.sources.columns import Column
from daskforest.sources.fragments import Segment
from daskforest.sources.frames import as_table, inspect_frame, is_dask_frame
from daskforest.sources.reading import ModelReading
from daskforest.sources.selection import Selection, read_segment, table_columns

_ROWS_A_THREAD = 50_000  # or fewer would not repay the waits between turns
_BATCH_ROWS = 1 << 16  # that are binned together, in cache


class Forest(Model):
    """Predicts by column name from frames, Arrow tables and mappings, and lazily from Dask frames.

    A mapping is one row, and a list of mappings is several. Any number of threads may predict.
    """

    @classmethod
    def of(cls, model: Model) -> "Forest":
        return cls(**{part.name: getattr(model, part.name) for part in fields(Model)})

    @property
    def classes(self) -> Array | None:
        """The classes in the order of `predict_proba`'s columns; None for a numeric target."""
        return self.schema.target.classes

    def predict(self, frame: Any) -> Any:
        """Each row's most probable class, or that which the threshold gives, or its number."""
        if is_dask_frame(frame):
            dtype = np.dtype(float) if self.classes is None else self.classes.dtype
            return frame.map_partitions(self._series, meta=(self.schema.target.name, dtype))
        found = self._predicted(frame)
        return found[:, 0] if self._classes is None else self._classes[self.decision.choose(found)]

    def predict_proba(self, frame: Any) -> Any:
        """Each row's probabilities, with a column for each of `classes`."""
        if self._classes is None:
            raise InputError("This forest predicts a number, not classes. Use predict.")
        if is_dask_frame(frame):
            return frame.map_partitions(self._frame, meta=dict.fromkeys(self._classes, float))
        return self._predicted(frame)

    @cached_property
    def _classes(self) -> Array | None:
        return self.classes

    @cached_property
    def _ready(self) -> ReadyTrees:
        return ReadyTrees(self.trees, self.scale)

    @cached_property
    def _row_binner(self) -> RowBinner:
        return RowBinner(self.schema, self._reading)

    @cached_property
    def _reading(self) -> ModelReading:
        return self.remembered.reading(ReadOptions())

    def _predicted(self, data: Any) -> Array:
        """[rows, outputs]: the probabilities, after any calibration, or the number."""
        rows = as_rows(data)
        if rows is None:
            votes, doubts = self._frame_votes(data, "The frame")
        elif binned := self._row_binner.bin(rows):
            votes, doubts = self._ready.votes(binned[0]), unseen_warnings(binned[1])
        else:
            name = "The list of rows" if rows is data else "The row"
            votes, doubts = self._frame_votes(as_frame(rows, self.schema.names), name)
        for message in doubts:
            warnings.warn(one_line(message), stacklevel=3)
        return self.decision.probabilities(votes)

    def _inputs(self, frame: Any, name: str) -> tuple[pa.Table, tuple[Column, ...]]:
        wanted = {name.strip() for name in self.schema.names}
        names = map(str, frame.columns if hasattr(frame, "iloc") and frame.ndim == 2 else ())
        table = as_table(frame, [name for name in names if name.strip() in wanted])
        numeric = {c.name.strip() for c in self.schema.inputs if isinstance(c, NumericInput)}
        skipped = set(map(str.strip, table.column_names)) - numeric
        fragment = self._reading.frame(inspect_frame(table, name), table, skipped)
        return table, input_columns(self.schema, table_columns([fragment]), name)

    def _frame_votes(self, frame: Any, name: str) -> tuple[Array, list[str]]:
        """With the warnings."""
        table, inputs = self._inputs(frame, name)
        selection = Selection(inputs, (), _BATCH_ROWS)
        bins = self.schema.empty_bins(len(table))

        def fill(start: int, stop: int) -> Counter[str]:
            unseen: Counter[str] = Counter()
            for batch in read_segment(Segment(name, None, start, stop), selection, table):
                self.schema.bin(batch, bins[start : start + len(batch)], unseen)
                start += len(batch)
            return unseen

        count = min(THREADS, len(table) // _ROWS_A_THREAD)
        # Any other thread belongs to Dask or a search, which have the cores busy already.
        if count < 2 or threading.current_thread() is not threading.main_thread():
            unseen = fill(0, len(table))
            votes = self._ready.votes(bins)
        else:
            cuts = [len(table) * thread // count for thread in range(count + 1)]
            with ThreadPoolExecutor(count) as threads:
                unseen = sum(threads.map(fill, cuts, cuts[1:]), Counter[str]())
                votes = self._ready.votes_on_threads(bins, threads, count)
        unseen = Counter({name: unseen[name] for name in self.schema.names if name in unseen})
        return votes, [*(c.warning for c in inputs if c.warning), *unseen_warnings(unseen)]

    def _series(self, frame: Any) -> Any:
        import pandas as pd

        values = self.predict(frame)
        return pd.Series(values, frame.index, values.dtype, self.schema.target.name)

    def _frame(self, frame: Any) -> Any:
        import pandas as pd

        return pd.DataFrame(self._predicted(frame), frame.index, self.classes)

    def __dask_tokenize__(self) -> str:
        return self.fingerprint

    def __repr__(self) -> str:
        target = self.schema.target
        return (
            f"<Forest of {len(self.trees)} trees, {target.task} of {target.name!r}, "
            f"{self.fingerprint[:12]}>"
        )
