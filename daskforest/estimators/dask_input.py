"""Dask arrays and frames as the estimators take them: X, y and weights apart, matched by place."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dask.base import compute, is_dask_collection
from dask.delayed import delayed

from daskforest.errors import InputError
from daskforest.sources.frames import is_dask_frame

Framer = Callable[[Any], pd.DataFrame]


@dataclass(frozen=True)
class Partitions:
    """All that training needs of a Dask frame."""

    parts: list[Any]

    def to_delayed(self) -> list[Any]:
        return self.parts


def is_lazy(data: Any) -> bool:
    return bool(is_dask_collection(data))


def sample_of(rows: Any) -> Any:
    """A pandas frame or an array with the columns of `rows`. Nothing is computed."""
    if rows.ndim != 2 or not (is_dask_frame(rows) or np.isfinite(rows.shape[1])):
        raise InputError("X must have two dimensions, and a known number of columns.")
    return (
        pd.DataFrame(columns=rows.columns) if is_dask_frame(rows) else np.empty((0, rows.shape[1]))
    )


def join_columns(rows: Any, framer: Framer, columns: Mapping[str, tuple[str, Any]]) -> Partitions:
    """Frame each partition of `rows`, and add the columns, each given as (its role, its values)."""
    parts = _parts(rows)
    for name, (role, values) in columns.items():
        if _unstable_shuffles(rows) != _unstable_shuffles(values):
            raise InputError(
                f"X and {role} do not come from one shuffle, and Dask's shuffle on disk gives its "
                "rows in another order each time. Take both from one Dask frame and pass them as "
                "frames, or call persist() on that frame first."
            )
        pieces = _cut_like(rows, values, role)
        parts = [
            delayed(_with_column)(part, framer, name, role, piece)
            for part, piece in zip(parts, pieces, strict=True)
        ]
        framer = pd.DataFrame
    return Partitions(parts)


def computed(joined: Partitions, function: Framer) -> pd.DataFrame:
    """The function's results for all partitions, from one pass."""
    shared = delayed(_Held(function), traverse=False)
    return pd.concat(compute(*(delayed(_plain)(part, shared) for part in joined.parts)))


def _unstable_shuffles(values: Any) -> set[str]:
    """Without a client, that is how Dask merges and sorts."""
    graph = _parts(values)[0].dask if is_lazy(values) else ()
    names = {str(key[0]) for key in graph if isinstance(key, tuple)}
    return {name for name in names if name.startswith("diskshuffle-")}


def _whole_rows(rows: Any) -> Any:
    return rows if is_dask_frame(rows) or rows.ndim == 1 else rows.rechunk({1: -1})


def _parts(rows: Any) -> list[Any]:
    # Optimised apart, X and y would each repeat a shuffle, and could get their rows in two orders.
    parts = _whole_rows(rows).to_delayed(optimize_graph=False)
    return list(parts if is_dask_frame(rows) else parts.ravel())


def _lengths(rows: Any) -> tuple[int, ...]:
    if is_dask_frame(rows):
        return tuple(rows.map_partitions(len).compute())
    if np.isnan(rows.shape[0]):
        return tuple(compute(*map(delayed(len), _parts(rows))))
    return tuple(rows.chunks[0])


def _cut_like(rows: Any, values: Any, role: str) -> list[Any]:
    values = values if is_lazy(values) else np.asarray(values)
    counted = any(hasattr(v, "chunks") and np.isfinite(v.shape[0]) for v in (rows, values))
    # Counting rows costs a pass, so partitions that look alike are checked when they meet.
    if is_lazy(values) and not counted and len(pieces := _parts(values)) == len(_parts(rows)):
        return pieces
    wanted = _lengths(rows)
    given = _lengths(values) if is_lazy(values) else (len(values),)
    if sum(wanted) != sum(given):
        raise InputError(f"X has {sum(wanted):,} rows, but {role} has {sum(given):,}.")
    ends = np.cumsum(wanted)
    piece_ends = np.cumsum(given)
    if not is_lazy(values):
        return [delayed(piece, traverse=False) for piece in np.split(values, ends[:-1])]
    pieces = _parts(values)
    cut = []
    for start, stop in zip(ends - wanted, ends, strict=True):
        first = min(int(piece_ends.searchsorted(start, "right")), len(pieces) - 1)
        last = max(first, int(piece_ends.searchsorted(stop)))
        offset = start - (piece_ends[first] - given[first])
        cut.append(delayed(_span)(pieces[first : last + 1], offset, offset + stop - start))
    return cut


def _span(pieces: Sequence[Any], start: int, stop: int) -> Any:
    return np.concatenate(pieces)[start:stop]


def _with_column(part: Any, framer: Framer, name: str, role: str, values: Any) -> pd.DataFrame:
    indexed = isinstance(part, pd.DataFrame) and isinstance(values, pd.Series | pd.DataFrame)
    if len(part) != len(values) or (indexed and not part.index.equals(values.index)):
        raise InputError(
            f"The partitions of X and {role} hold different rows. Take both from one Dask frame."
        )
    column = pd.DataFrame(values)
    if column.shape[1] != 1:
        raise InputError(f"{role} must be one column, and has {column.shape[1]}.")
    frame = framer(part).copy(deep=False)
    series = column.iloc[:, 0]
    frame[name] = (series.astype(float) if role == "sample_weight" else series).array
    return frame


def map_rows(function: Callable[[Any], Any], rows: Any, empty: pd.Series | pd.DataFrame) -> Any:
    """A lazy collection of the same kind as `rows`. `empty` has the result's names and type."""
    # As a task of its own, the model is in the graph once and not once for each partition.
    shared = delayed(_Held(function), traverse=False)
    if is_dask_frame(rows):
        meta = empty.set_axis(rows._meta.index)
        return rows.map_partitions(_labelled, shared, _Held(empty), meta=meta)
    rows = _whole_rows(rows)
    meta = empty.to_numpy()
    shape = {"drop_axis": 1} if meta.ndim == 1 else {"chunks": (rows.chunks[0], meta.shape[1:])}
    return rows.map_blocks(_plain, shared, meta=meta, dtype=meta.dtype, **shape)


@dataclass(frozen=True, eq=False)
class _Held:
    """A value that Dask neither calls nor cuts into partitions."""

    value: Any


def _plain(part: Any, function: _Held) -> Any:
    return function.value(part)


def _labelled(part: pd.DataFrame, function: _Held, empty: _Held) -> Any:
    values = function.value(part)
    like = empty.value
    if like.ndim == 1:
        return pd.Series(values, part.index, like.dtype, like.name)
    return pd.DataFrame(values, part.index, like.columns)
