"""The model as MLflow loads it. Logged models name this module, so it must stay where it is."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskforest.prediction.forest import Forest
from daskforest.prediction.outputs import Predictions
from daskforest.runs.reading import load_forest


class ServedForest:
    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self._output = Predictions(forest.schema.target, forest.scale, forest.decision)
        self.fields = self._output.fields

    def predict(self, model_input: Any, params: object = None) -> pd.DataFrame:
        """The P_ and I_ columns of `score`."""
        rows = _as_sent(model_input)
        columns = self._output.of_predicted(self._forest._predicted(rows))
        frame = pa.table(columns, schema=pa.schema(self.fields)).to_pandas()
        return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame

    def get_raw_model(self) -> Forest:
        return self._forest


def _as_sent(rows: Any) -> Any:
    """MLflow's server makes arrays of the values of `inputs` and `instances`, even single ones."""
    if isinstance(rows, list):
        return [_without_arrays(row) if isinstance(row, Mapping) else row for row in rows]
    if not isinstance(rows, Mapping):
        return rows
    plain = _without_arrays(rows)
    return pd.DataFrame(plain) if all(map(pd.api.types.is_list_like, plain.values())) else plain


def _without_arrays(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in row.items()}


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind in "mM":  # These would become numbers.
        return value
    return (
        [_plain(item) for item in value] if value.ndim and value.dtype == object else value.tolist()
    )


def _load_pyfunc(path: str) -> ServedForest:
    return ServedForest(load_forest(path))
