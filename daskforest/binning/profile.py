"""What the binned training rows look like: counts by bin, the target's spread, and a few rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.binning.repeats import (
    MANY_COPIES,
    Repeats,
    Sketch,
    copied_share,
    has_copies,
    merge_repeats,
    merge_sketches,
)
from daskforest.binning.sample_streams import SampleStream
from daskforest.binning.schema import BinColumn, CategoricalInput, Schema
from daskforest.errors import InputError
from daskforest.kernels.binning import checksum, count_bins
from daskforest.kernels.layout import BINS, MISSING

_EXAMPLES = 256
_COUNTED_INPUTS = 64  # at once, so that their counts stay in cache
# The rows on which each input is tried alone.
_PROBE_ROWS = 4096
_PROBE_CELLS = 1 << 21
_FEWEST_PROBED = 20
_COMMONEST_JOINED = 0.02  # of the rows
# The share of the target's variance that one input must explain to be suspected of leaking it.
_LEAK = {"classification": 0.88, "regression": 0.98}


@dataclass(frozen=True)
class Profile:
    """Counts, checksums and samples of a table's binned rows."""

    bin_counts: Array  # int64[columns of bins, BINS]
    squares: float  # Σ weight × (target − mean)²
    example_rows: Array  # their numbers, rising
    examples: Array  # their bins
    checksums: dict[int, int]  # of each block, by its first row
    probe_bins: Array  # of a larger sample of rows, in no order
    probe_targets: Array
    unseen: Counter[str]  # by input, the rows of a level that the schema lacks
    repeats: Repeats
    groups: Sketch  # of their bag keys

    @property
    def checksum(self) -> int:
        """Of all rows, whatever their partitions."""
        return sum(self.checksums.values()) % 2**64


class InputRecord(TypedDict):
    """An input, as summary.json describes it."""

    name: str
    missing_share: float
    kind: str
    levels: NotRequired[int]
    pooled_share: NotRequired[float]
    bins: NotRequired[int]
    level_means: NotRequired[bool]  # only where the levels are ordered by their means
    calendar: NotRequired[list[str]]  # the parts of a date that has any
    zone: NotRequired[str]  # in which they are read


def profile_blocks(blocks: Iterable[Block], schema: Schema, rows: int, mean: float) -> Profile:
    """The profile of some blocks of a table that has that many rows, and that mean target."""
    example_share = _EXAMPLES / rows
    probe_share = min(_PROBE_ROWS, _PROBE_CELLS // len(schema.columns)) / rows
    counts = np.zeros((len(schema.columns), BINS), np.int64)
    squares = 0.0
    checksums = {}
    unseen = Counter[str]()
    repeats = []
    groups = Sketch()
    numbers = [np.empty(0, np.int64)]
    examples = [schema.empty_bins(0)]
    probe_bins = [schema.empty_bins(0)]
    probe_targets = [np.empty(0)]
    for block in blocks:
        for first in range(0, len(counts), _COUNTED_INPUTS):
            some = slice(first, first + _COUNTED_INPUTS)
            count_bins(np.ascontiguousarray(block.bins[:, some]), counts[some])
        wide = block.rows()
        checksums[block.first] = checksum(wide)
        unseen += block.unseen
        assert block.repeats is not None
        repeats.append(block.repeats)
        groups = groups.added(block.keys)
        deviations = (wide.target - mean) ** 2
        squares += float((deviations * block.weight if len(block.weight) else deviations).sum())
        chosen = np.flatnonzero(SampleStream.EXAMPLES.takes(block.first, len(block), example_share))
        numbers.append(chosen + block.first)
        examples.append(block.bins[chosen])
        probed = np.flatnonzero(SampleStream.PROBE.takes(block.first, len(block), probe_share))
        probe_bins.append(block.bins[probed])
        probe_targets.append(wide.target[probed])
    return Profile(
        counts,
        squares,
        np.concatenate(numbers),
        np.concatenate(examples),
        checksums,
        np.concatenate(probe_bins),
        np.concatenate(probe_targets),
        unseen,
        merge_repeats(repeats),
        groups,
    )


def merge_profiles(parts: Sequence[Profile]) -> Profile:
    """The profile of all the parts' rows."""
    numbers = np.concatenate([part.example_rows for part in parts])
    order = np.argsort(numbers)
    return Profile(
        np.sum([part.bin_counts for part in parts], axis=0),
        sum(part.squares for part in parts),
        numbers[order],
        np.concatenate([part.examples for part in parts])[order],
        {first: value for part in parts for first, value in part.checksums.items()},
        np.concatenate([part.probe_bins for part in parts]),
        np.concatenate([part.probe_targets for part in parts]),
        sum((part.unseen for part in parts), Counter[str]()),
        merge_repeats([part.repeats for part in parts]),
        merge_sketches([part.groups for part in parts]),
    )


def many_copies(profile: Profile, collision_rate: float) -> float:
    """The share of rows that repeat another, if it is large enough to matter; else 0."""
    share = copied_share(profile.repeats.copies, collision_rate)
    matters = share > MANY_COPIES and has_copies(profile.repeats.copies, collision_rate)
    return share if matters else 0.0


def can_join_copies(profile: Profile, collision_rate: float) -> bool:
    """Whether rows are often copies, and no row is so common that a bag could not do without it."""
    if not many_copies(profile, collision_rate):
        return False
    bins = profile.probe_bins
    _, counts = np.unique(bins.view(f"V{bins.shape[1]}"), return_counts=True)
    return bool(counts.max() <= _COMMONEST_JOINED * len(bins))


def check_groups(name: str, profile: Profile) -> None:
    """Refuse to draw bags by a group that has one value."""
    # A row without a group has its own number for a key, and no hash is so small.
    if np.abs(profile.groups.hashes).max() < profile.bin_counts[0].sum():
        raise InputError(f'The group "{name}" is missing in every training row. Choose another.')
    if len(profile.groups.hashes) < 2:
        raise InputError(
            f'The training rows have one value of the group "{name}", so a tree would see all of '
            "them or none. That is too few groups: choose a finer column."
        )


def lone_predictors(schema: Schema, profile: Profile) -> list[str]:
    """The inputs whose bin alone gives a row's target away.

    Each row is predicted from the others in its bin, so that many small bins earn nothing.
    """
    target = profile.probe_targets
    classes = schema.target.labels is not None
    commonest = np.unique(target, return_counts=True)[1].max(initial=0)
    if len(target) - commonest < _FEWEST_PROBED:
        return []
    if classes:
        target = np.unique(target, return_inverse=True)[1]

    def error(bins: Array) -> float:
        sizes, losses = (_gini_by_bin if classes else _squares_by_bin)(bins, target)
        shared = sizes > 1
        if sizes[shared].sum() < 0.9 * len(target):
            return np.inf
        left_out = losses[shared] * (sizes[shared] / (sizes[shared] - 1)) ** 2
        return float(left_out.sum() / sizes[shared].sum())

    most = (1 - _LEAK[schema.target.task]) * error(np.zeros(len(target), np.int64))
    leaks = [
        error(_probed_bins(column, bins.astype(np.int64))) < most
        for column, bins in zip(schema.columns, profile.probe_bins.T, strict=False)
    ]
    return [schema.inputs[place].name for place in np.unique(schema.grouping.of_column[leaks])]


def _probed_bins(column: BinColumn, bins: Array) -> Array:
    """In a small table, neighbouring bins are joined so that each has a few rows."""
    if isinstance(column, CategoricalInput) and column.order is None:
        return bins
    return np.where(bins == MISSING, MISSING, bins // (4 * (column.bin_count - 1) // len(bins) + 1))


def _gini_by_bin(bins: Array, target: Array) -> tuple[Array, Array]:
    classes = int(target.max()) + 1
    counts = np.bincount(bins * classes + target, minlength=BINS * classes).reshape(BINS, classes)
    sizes = counts.sum(axis=1)
    return sizes, sizes - (counts**2).sum(axis=1) / np.maximum(sizes, 1)


def _squares_by_bin(bins: Array, target: Array) -> tuple[Array, Array]:
    sizes = np.bincount(bins)
    means = np.bincount(bins, target) / np.maximum(sizes, 1)
    return sizes, np.bincount(bins, (target - means[bins]) ** 2)


def describe_inputs(schema: Schema, profile: Profile) -> list[InputRecord]:
    """A record for each input, as summary.json holds them."""
    records = []
    for column, counts in zip(schema.inputs, profile.bin_counts, strict=False):
        shares = counts / counts.sum()
        record = InputRecord(
            name=column.name, missing_share=float(shares[MISSING]), kind="category"
        )
        if isinstance(column, CategoricalInput) and column.order is not None:
            unlisted = counts[:MISSING].sum() - column.order.rows.sum()
            record["levels"] = len(column.levels)
            record["pooled_share"] = float(unlisted / counts.sum())
            record["bins"] = column.bin_count
            record["level_means"] = True
        elif isinstance(column, CategoricalInput):
            levels = len(column.levels)
            pooled = float(shares[levels]) if column.pooled else 0.0
            record["levels"] = levels
            record["pooled_share"] = pooled
        else:
            record["kind"] = column.kind.value
            record["bins"] = column.bin_count
            if column.calendar is not None:
                record["calendar"] = [part.cycle.value for part in column.parts]
                record["zone"] = column.calendar.zone.name
        records.append(record)
    return records
