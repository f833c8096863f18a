"""The model as MLflow loads it. Logged models name this module, so it must stay where it is."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskforest.binning.schema import NumericInput
from daskforest.errors import InputError
from daskforest.prediction.forest import Forest
from daskforest.prediction.mappings import as_frame, as_rows
from daskforest.prediction.outputs import Predictions
from daskforest.runs.reading import load_forest
from daskforest.sources.columns import Kind


class ServedForest:
    """Takes rows as MLflow's server hands them over, and gives the P_ and I_ columns of `score`."""

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self._output = Predictions(forest.schema.target, forest.ensemble, forest.decision)
        self._durations = {
            column.name
            for column in forest.schema.inputs
            if isinstance(column, NumericInput) and column.kind == Kind.DURATION
        }
        self.fields = self._output.fields

    def predict(self, model_input: Any, params: object = None) -> pd.DataFrame:
        try:
            rows = self._with_durations(_without_arrays(model_input))
            columns = self._output.arrays(self._forest._predicted(rows))
        except InputError as error:
            raise _for_the_client(error) from None
        frame = pa.table(columns, schema=pa.schema(self.fields)).to_pandas()
        return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame

    def get_raw_model(self) -> Forest:
        return self._forest

    def _with_durations(self, rows: Any) -> Any:
        """JSON and CSV have durations as text, which no other source does."""
        if self._durations and (records := as_rows(rows)) is not None:
            rows = as_frame(records, self._forest.inputs)
        if self._durations and isinstance(rows, pd.DataFrame):
            names = self._durations & set(rows.columns.drop_duplicates(keep=False))
            rows = rows.assign(**{name: _durations(rows[name]) for name in names})
        return rows


def _for_the_client(error: InputError) -> InputError:
    """MLflow's server tells its client only the message of an MlflowException."""
    exceptions = sys.modules.get("mlflow.exceptions")
    if exceptions is None:
        return error
    both = type("InputError", (exceptions.MlflowException, InputError), {})
    refusal: InputError = both(str(error), exceptions.INVALID_PARAMETER_VALUE)
    return refusal


def _without_arrays(rows: Any) -> Any:
    """The server makes arrays of the values of `inputs` and `instances`, even of single ones."""
    if isinstance(rows, list):
        return [_plain_row(row) if isinstance(row, Mapping) else row for row in rows]
    if not isinstance(rows, Mapping):
        return rows
    plain = _plain_row(rows)
    if all(map(pd.api.types.is_list_like, plain.values())):
        return pd.DataFrame(plain, dtype=object)
    return plain


def _plain_row(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in row.items()}


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind in "mM":  # These would become numbers.
        return value
    return list(map(_plain, value)) if value.ndim and value.dtype == object else value.tolist()


def _durations(values: pd.Series) -> pd.Series:
    is_text = pd.api.types.infer_dtype(values) == "string"
    # pandas would take a bare number for nanoseconds. The forest refuses it.
    if not is_text or pd.to_numeric(values, errors="coerce").notna().any():
        return values
    try:
        return pd.to_timedelta(values)
    except ValueError as error:
        raise InputError(f'Column "{values.name}" needs durations, as "P1DT2H": {error}.') from None


def _load_pyfunc(path: str) -> ServedForest:
    # MLflow has put the model's copy of daskforest first. If another is running, the workers that
    # this process starts later must not import the copy.
    copy = Path(path).resolve().parents[1] / "code"
    if not Path(__file__).resolve().is_relative_to(copy):
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != copy]
    return ServedForest(load_forest(path))
