"""The fold of a training row, whose own target must not enter the mean that the row is given."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.bags import add_label_hashes
from daskforest.binning.roles import Roles
from daskforest.binning.sample_streams import SampleStream
from daskforest.binning.schema import FOLDS
from daskforest.kernels.binning import add_hashes
from daskforest.kernels.hashing import DRAWS, MAX_BAG_COUNT
from daskforest.sources.values import as_numbers

_THRESHOLDS = np.minimum(np.arange(1, MAX_BAG_COUNT + 2) * DRAWS // FOLDS, DRAWS)


def row_folds(table: pa.Table, first_row: int, roles: Roles, fold_inputs: Sequence[str]) -> Array:
    """Each row's fold. A group shares one, and so do rows that are equal in any `fold_inputs`."""
    keys = roles.bags.keys(table, first_row)
    if fold_inputs:
        keys = content_hashes(table, roles, fold_inputs)
    return SampleStream.FOLDS.draws(first_row, len(table), _THRESHOLDS, keys)


def content_hashes(table: pa.Table, roles: Roles, names: Sequence[str]) -> Array:
    """A hash of each row's values of these inputs."""
    hashes = np.zeros(len(table), np.int64)
    is_category = {c.name: flag for c, flag in zip(roles.inputs, roles.categorical, strict=True)}
    for place, name in enumerate(names):
        if is_category[name]:
            add_label_hashes(table[name], place, hashes)
        else:
            add_hashes(np.array(as_numbers(table[name])), place, hashes)
    return hashes
