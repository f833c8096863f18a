"""The model as MLflow loads it. Logged models name this module, so it must stay where it is."""

from typing import Any

import pandas as pd
import pyarrow as pa

from daskforest.prediction.forest import Forest
from daskforest.prediction.outputs import Predictions
from daskforest.runs.reading import load_forest
from daskforest.tracking.payloads import Payloads


class ServedForest:
    def __init__(self, forest: Forest) -> None:
        self._forest, self._payloads = forest, Payloads(forest.schema)
        self._output = Predictions(forest.schema.target, forest.scale, forest.decision)
        self.fields = self._output.fields

    def predict(self, model_input: Any, params: object = None) -> pd.DataFrame:
        """The P_ and I_ columns of `score`."""
        rows = self._payloads.rows(model_input)
        columns = self._output.of_predicted(self._forest._predicted(rows))
        frame = pa.table(columns, schema=pa.schema(self.fields)).to_pandas()
        return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame

    def get_raw_model(self) -> Forest:
        return self._forest


def _load_pyfunc(path: str) -> ServedForest:
    return ServedForest(load_forest(path))
