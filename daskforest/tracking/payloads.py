"""Rows as MLflow's server hands them over, and the types that JSON and CSV lose on the way."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskforest.binning.schema import Input, NumericInput, Schema
from daskforest.errors import InputError
from daskforest.prediction.mappings import as_frame, as_rows
from daskforest.sources.columns import Kind
from daskforest.sources.levels import Levels

_INSTANT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)?)?")


class Payloads:
    def __init__(self, schema: Schema) -> None:
        self._names = schema.names
        self._restorers = {c.name: found for c in schema.inputs if (found := _restorer(c))}

    def rows(self, payload: Any) -> Any:
        """What a forest predicts from."""
        rows = _without_arrays(payload)
        if self._restorers and (records := as_rows(rows)) is not None:
            rows = as_frame(records, self._names)
        if self._restorers and isinstance(rows, pd.DataFrame):
            rows = rows.copy(deep=False)
            for name in self._restorers.keys() & set(rows.columns.drop_duplicates(keep=False)):
                rows[name] = self._restorers[name](rows[name])
        return rows


def _without_arrays(rows: Any) -> Any:
    """The server makes arrays of the values of `inputs` and `instances`, even of single ones."""
    if isinstance(rows, list):
        return [_plain_row(row) if isinstance(row, Mapping) else row for row in rows]
    if not isinstance(rows, Mapping):
        return rows
    plain = _plain_row(rows)
    return pd.DataFrame(plain) if all(map(pd.api.types.is_list_like, plain.values())) else plain


def _plain_row(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in row.items()}


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind in "mM":  # These would become numbers.
        return value
    return list(map(_plain, value)) if value.ndim and value.dtype == object else value.tolist()


def _restorer(column: Input) -> Callable[[pd.Series], pd.Series] | None:
    """None for most inputs, which the forest reads in any spelling."""
    if isinstance(column, NumericInput):
        return _durations if column.kind == Kind.DURATION else None
    if column.levels and all(map(_INSTANT.fullmatch, column.levels)):
        return partial(_instants, column.levels)
    if any(re.fullmatch(r"0[0-9]+", level) for level in column.levels):
        return partial(_codes, Levels(column.levels))
    return None


def _is_text(values: pd.Series) -> bool:
    return bool(pd.api.types.infer_dtype(values) == "string")


def _durations(values: pd.Series) -> pd.Series:
    # pandas would take a bare number for nanoseconds. The forest refuses it.
    if not _is_text(values) or pd.to_numeric(values, errors="coerce").notna().any():
        return values
    try:
        return pd.to_timedelta(values)
    except ValueError as error:
        raise InputError(f'Column "{values.name}" needs durations, as "P1DT2H": {error}.') from None


def _instants(levels: tuple[str, ...], values: pd.Series) -> pd.Series:
    """JSON has 2020-01-31T00:00:00.000 for the level 2020-01-31."""
    if not _is_text(values) or not (others := list(set(values.dropna()) - set(levels))):
        return values
    times = pd.to_datetime([*levels, *others], format="ISO8601", utc=True, errors="coerce")
    known = {time: level for time, level in zip(times, levels, strict=False) if time is not pd.NaT}
    meant = zip(others, times[len(levels) :], strict=True)
    return values.replace({text: known[time] for text, time in meant if time in known})


def _codes(levels: Levels, values: pd.Series) -> pd.Series:
    """The server reads the code 007 in CSV as a number."""
    if values.dtype.kind not in "iuf":
        return values
    numbers = values.dropna().unique()
    return values.map({n: levels.find(str(n).removesuffix(".0"), typed=True) for n in numbers})
