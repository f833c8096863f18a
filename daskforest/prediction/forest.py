"""A trained forest."""

import threading
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.advice import unseen_warnings
from daskforest.binning.roles import input_columns
from daskforest.errors import InputError
from daskforest.kernels.jit import THREADS
from daskforest.model.record import Model
from daskforest.model.voting import mean_votes
from daskforest.sources.fragments import Segment
from daskforest.sources.frames import as_table, inspect_frame, is_dask_frame
from daskforest.sources.selection import Selection, read_segment

# Each thread decodes the trees for itself, which takes as long as walking this many rows.
_ROWS_A_THREAD = 100_000


class Forest(Model):
    """Predicts by column name from pandas frames and Arrow tables, and lazily from Dask frames."""

    @classmethod
    def of(cls, model: Model) -> "Forest":
        return cls(model.schema, model.scale, model.trees, model.remembered)

    @property
    def classes(self) -> Array | None:
        """The classes in the order of `predict_proba`'s columns; None for a numeric target."""
        return self.schema.target.classes

    def predict(self, frame: Any) -> Any:
        """Each row's most probable class, or its number."""
        if is_dask_frame(frame):
            dtype = np.dtype(float) if self.classes is None else self.classes.dtype
            return frame.map_partitions(self._series, meta=(self.schema.target.name, dtype))
        votes = self._votes(frame)
        return votes[:, 0] if self.classes is None else self.classes[votes.argmax(axis=1)]

    def predict_proba(self, frame: Any) -> Any:
        """Each row's probabilities, with a column for each of `classes`."""
        if self.classes is None:
            raise InputError("This forest predicts a number, not classes. Use predict.")
        if is_dask_frame(frame):
            return frame.map_partitions(self._frame, meta=dict.fromkeys(self.classes, float))
        return self._votes(frame)

    def _votes(self, frame: Any) -> Array:
        names = self.schema.names
        table = as_table(frame, names)
        columns = {column.name: column for column in inspect_frame(table, "The frame").columns}
        selection = Selection(
            input_columns(self.schema, columns, "The frame"), (), max(len(table), 1)
        )
        unseen: Counter[str] = Counter()
        bins = self.schema.empty_bins(len(table))
        for whole in read_segment(Segment("The frame", None, 0, len(table)), selection, table):
            self.schema.bin(whole, bins, unseen)
        for message in unseen_warnings(unseen):
            warnings.warn(message, stacklevel=3)
        return self._vote_on_threads(bins)

    def _vote_on_threads(self, bins: Array) -> Array:
        def vote(some: Array) -> Array:
            return mean_votes(self.trees.decoded(), self.scale, some)

        count = min(THREADS, len(bins) // _ROWS_A_THREAD)
        # Any other thread belongs to Dask or a search, which have the cores busy already.
        if count < 2 or threading.current_thread() is not threading.main_thread():
            return vote(bins)
        with ThreadPoolExecutor(count) as threads:
            return np.concatenate(list(threads.map(vote, np.array_split(bins, count))))

    def _series(self, frame: Any) -> Any:
        import pandas as pd

        values = self.predict(frame)
        return pd.Series(values, frame.index, values.dtype, self.schema.target.name)

    def _frame(self, frame: Any) -> Any:
        import pandas as pd

        return pd.DataFrame(self._votes(frame), frame.index, self.classes)

    def __dask_tokenize__(self) -> str:
        return self.fingerprint

    def __repr__(self) -> str:
        target = self.schema.target
        return (
            f"<Forest of {len(self.trees)} trees, {target.task} of {target.name!r}, "
            f"{self.fingerprint[:12]}>"
        )
