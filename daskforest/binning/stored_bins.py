"""The bins of a stored model, in the place of those that its rows would get today."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.binning.sample import Sample
from daskforest.binning.schema import Input, NumericInput, Schema


def with_stored_bins(
    inputs: Sequence[Input], typical: dict[str, Array], sample: Sample, stored: Schema
) -> tuple[tuple[Input, ...], dict[str, Array]]:
    """The inputs, and by name of each numeric one a typical value for each bin.

    An input that the model lacks, or has as another kind, stays as it is. The run then has another
    origin, and is refused for that.
    """
    by_name = {column.name: column for column in stored.inputs}
    kept = []
    typical = dict(typical)
    for new, seen in zip(inputs, sample.columns, strict=True):
        old = by_name.get(new.name, new)
        kept.append(old if type(old) is type(new) else new)
        if not (isinstance(old, NumericInput) and isinstance(new, NumericInput)):
            continue
        if not np.array_equal(old.edges, new.edges):
            drawn = pa.concat_arrays(seen.drawn).to_numpy()
            typical[new.name] = _bin_medians(drawn, old.edges)
    return tuple(kept), typical


def _bin_medians(drawn: Array, edges: Array) -> Array:
    """The median of the drawn values in each bin, or a value at its edge if it has none."""
    values = np.sort(drawn[~np.isnan(drawn)])
    last = np.nextafter(edges[-1], np.inf) if len(edges) else np.nan
    medians = np.append(edges, last)
    for number, in_bin in enumerate(np.split(values, values.searchsorted(edges, side="right"))):
        if len(in_bin):
            medians[number] = in_bin[(len(in_bin) - 1) // 2]
    return medians
