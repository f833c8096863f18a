"""Rows that come more than once, within a table or in two, from a sample by their content."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array
from daskforest.kernels.binning import add_hashes

SKETCH_SIZE = 1 << 14
MANY_COPIES = 0.1
_NEGLIGIBLE = 0.02
_NO_COLLISIONS = 1e-6
_MANY_COLLISIONS = 20
_TARGET_BITS = 24
_TARGET_MASK = (1 << _TARGET_BITS) - 1


@dataclass(frozen=True)
class Sketch:
    """The least distinct hashes, and how often each comes. Partitions do not change it."""

    hashes: Array = field(default_factory=lambda: np.empty(0, np.int64))
    counts: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def added(self, hashes: Array) -> "Sketch":
        if len(self.hashes) == SKETCH_SIZE:
            hashes = hashes[hashes <= self.hashes[-1]]
        distinct, counts = np.unique(hashes, return_counts=True)
        return merge_sketches([self, Sketch(distinct[:SKETCH_SIZE], counts[:SKETCH_SIZE])])


def merge_sketches(parts: Sequence[Sketch]) -> Sketch:
    """The sketch of all the parts' hashes."""
    hashes, places = np.unique(np.concatenate([p.hashes for p in parts]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([part.counts for part in parts]))
    return Sketch(hashes[:SKETCH_SIZE], counts[:SKETCH_SIZE].astype(np.int64))


def hash_limit(rows: int) -> int:
    """The hash up to which a table of that many rows has about a sketch's worth of hashes."""
    return min((SKETCH_SIZE << 64) // rows, 2**64 - 1) - 2**63


@dataclass(frozen=True)
class Repeats:
    """Samples of a table's rows, chosen by their content."""

    rows: Sketch  # of their inputs and targets
    seen: Array  # the hashes of another table's sketch that are also here
    ids: Sketch  # of their ids and targets
    copies: Sketch  # see row_sketch

    @classmethod
    def from_rows(
        cls, inputs: Array, target: Array, ids: Array, table_rows: int, other: Sketch
    ) -> "Repeats":
        """`inputs` has a hash of each row's inputs, and `ids` is from `ids_with_target`."""
        rows = with_target(inputs, target)
        near = rows[rows <= other.hashes[-1]] if len(other.hashes) else other.hashes
        limit = hash_limit(table_rows)
        return cls(
            Sketch().added(rows[rows <= limit]),
            np.intersect1d(other.hashes, near),
            Sketch().added(ids[ids <= limit]),
            row_sketch(inputs, target, table_rows),
        )


def merge_repeats(parts: Sequence[Repeats]) -> Repeats:
    """The samples of all the parts' rows."""
    return Repeats(
        merge_sketches([part.rows for part in parts]),
        np.unique(np.concatenate([part.seen for part in parts])),
        merge_sketches([part.ids for part in parts]),
        merge_sketches([part.copies for part in parts]),
    )


def with_target(hashes: Array, target: Array) -> Array:
    """The rows' hashes, of which only the lowest bits come to depend on the target."""
    outcomes = np.zeros(len(target), np.int64)
    add_hashes(target, -1, outcomes)
    combined: Array = hashes ^ (outcomes & _TARGET_MASK)
    return combined


def ids_with_target(ids: Array, target: Array) -> Array:
    """The same for hashes of ids, whose lowest bits then tell the target alone."""
    return with_target(ids & ~_TARGET_MASK, target)


def without_target(hashes: Array) -> Array:
    """The part of each hash that does not depend on the target."""
    return hashes >> _TARGET_BITS


def chance_of_the_same_target(ids: Array) -> float:
    """The chance that two rows have one target, given a sample from `ids_with_target`."""
    counts = np.unique(ids & _TARGET_MASK, return_counts=True)[1]
    return float(((counts / len(ids)) ** 2).sum())


def estimate_collision_rate(columns: Iterable[pa.Array], rows: int) -> float:
    """How many other rows would have a row's inputs, if the sampled columns were independent."""
    collision_rate = float(rows)
    for values in columns:
        if collision_rate > _NO_COLLISIONS and len(values) > 1:
            counts = pc.value_counts(values).field("counts").to_numpy()
            collision_rate *= counts @ (counts - 1.0) / (len(values) * (len(values) - 1))
    return collision_rate


def copied_share(rows: Sketch, collision_rate: float) -> float:
    """The share of rows that repeat an earlier one; 0 if inputs with few values explain them."""
    inputs = without_target(rows.hashes)
    _, places, targets = np.unique(inputs, return_inverse=True, return_counts=True)
    total = max(rows.counts.sum(), 1)
    agreeing = targets[places] == 1
    repeats = (rows.counts[agreeing] - 1).sum() / total
    # Rows that share their inputs by chance often differ in the target. Copies never do.
    differing = rows.counts[~agreeing].sum() / total
    by_chance = 0.0
    if collision_rate > _NO_COLLISIONS:
        by_chance = 1 + math.expm1(-collision_rate) / collision_rate
    return float(repeats) if repeats > max(3 * by_chance, 2 * differing) else 0.0


def row_sketch(inputs: Array, target: Array, table_rows: int) -> Sketch:
    """The sketch of some rows of a table, whose lowest bits tell the target alone."""
    sampled = without_target(inputs) <= hash_limit(table_rows) >> _TARGET_BITS
    return Sketch().added(ids_with_target(inputs[sampled], target[sampled]))


def has_copies(rows: Sketch, collision_rate: float) -> bool:
    """Whether the rows of a `row_sketch` that have equal inputs are copies.

    Where an event is rare, rows that only share a level agree in their target as well. So the rows
    of the other targets must show it too.
    """
    if not copied_share(rows, collision_rate):
        return False
    _, places, targets = np.unique(
        without_target(rows.hashes), return_inverse=True, return_counts=True
    )
    _, outcomes = np.unique(rows.hashes & _TARGET_MASK, return_inverse=True)
    uncommon = outcomes != np.bincount(outcomes).argmax()
    agreeing = targets[places] == 1
    copies = (rows.counts[uncommon & agreeing] - 1).sum()
    return bool(copies >= rows.counts[uncommon & ~agreeing].sum())


def chance_of_collision(rows: Sketch, collision_rate: float) -> float:
    """The chance that a new row equals one of the sketched table's, without being its copy."""
    if copied_share(rows, collision_rate) > MANY_COPIES:
        return 0.0
    repeated = rows.counts[rows.counts > 1].sum() / max(rows.counts.sum(), 1)
    # A few values that all rows share may all fall outside the sketch.
    return 1.0 if collision_rate > _MANY_COLLISIONS else float(repeated)


def seen_share(rows: Sketch, seen: Array, by_chance: float) -> float:
    """The share of rows whose hashes are `seen`; 0 if that is no more than chance."""
    matches = rows.counts[np.isin(rows.hashes, seen)].sum()
    return share_beyond(int(matches), int(rows.counts.sum()), by_chance)


def share_beyond(count: int, total: int, by_chance: float) -> float:
    """count / total, or 0 if a share of `by_chance` explains it."""
    if not total:
        return 0.0
    share = count / total
    noise = 3 * math.sqrt(by_chance * (1 - by_chance) / total) + 1 / total
    return float(share) if share > by_chance + noise + _NEGLIGIBLE else 0.0
