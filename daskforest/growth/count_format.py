"""What form a round's counts take, and how many nodes fit in one. See kernels.rounds.counts."""

from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.schema import padded_width
from daskforest.growth.frontier import Frontier
from daskforest.growth.ranges import end_of_run
from daskforest.kernels.hashing import MAX_BAG_COUNT
from daskforest.kernels.layout import BINS, KernelSettings
from daskforest.kernels.rounds.counts import BAG_BITS, MARK_BYTES, SLACK, Record

# Spare candidates are counted if one node in this many knows of a constant input.
_SPARES_SHARE = 16


def histogram_bytes(settings: KernelSettings) -> int:
    """The most for one node."""
    inputs = len(settings.categorical)
    return _with_spares(settings) * BINS * (settings.lanes + 1) * 8 + 4 * inputs


def _with_spares(settings: KernelSettings) -> int:
    return min(len(settings.categorical), settings.max_features + settings.max_features // 4 + 1)


@dataclass(frozen=True)
class CountFormat:
    settings: KernelSettings
    weighted: bool  # whether rows have weights of their own
    tried: int  # candidates of each node

    @classmethod
    def from_settings(
        cls, settings: KernelSettings, weighted: bool, constant: Array
    ) -> "CountFormat":
        """Where some inputs have proved constant more will, so spares save a round."""
        spares = _SPARES_SHARE * np.count_nonzero(constant.any(axis=1)) >= len(constant)
        return cls(settings, weighted, _with_spares(settings) if spares else settings.max_features)

    @property
    def classes(self) -> int:
        return len(self.settings.fixed.class_weights)

    @property
    def paired(self) -> bool:
        """See kernels.rounds.histograms.Tallies."""
        return self.classes > 0 and not self.weighted

    @property
    def width(self) -> int:
        return self.settings.lanes + 1

    @property
    def cells(self) -> int:
        """The length of one node's histograms."""
        return self.tried * BINS * self.width

    @property
    def words(self) -> int:
        return padded_width(len(self.settings.categorical)) // 8

    @property
    def record(self) -> Record:
        target = -(-(max(self.classes - 1, 0).bit_length() + BAG_BITS) // 8)
        weight = target + (0 if self.classes else 8)
        bins = weight + (8 if self.weighted else 0)
        return Record(target, weight, bins, bins + self.tried)

    def listed(self, rows: Array) -> Array:
        """Whether the records of nodes with so many rows take less room than their histograms."""
        return rows * self.record.size <= 8 * self.cells

    def sent_bytes(self, rows: Array) -> Array:
        """The most that each node's counts take, from any share of its rows."""
        fixed = self.settings.fixed
        unscaled = self.classes and fixed.weight_scale == 1 and (fixed.class_weights == 1).all()
        largest = int(rows.max(initial=0)) * MAX_BAG_COUNT
        size = largest.bit_length() // 8 + 1 if unscaled and not self.weighted else 8
        packed = self.cells * size + self.tried * (MARK_BYTES + self.width)
        return np.where(self.listed(rows), rows * self.record.size, packed)

    def shared_bytes(self, rows: Array, find_constants: Array) -> Array:
        """The most that a node takes in a message, with what travels beside its counts."""
        shared: Array = self.sent_bytes(rows) + 24 + 16 * self.words * find_constants
        return shared

    def received_bytes(self, rows: Array, find_constants: Array, threads: int) -> Array:
        """The most that each node takes in the messages of so many threads together."""
        lists = np.where(self.listed(rows), self.sent_bytes(rows), 0)  # Each has its own rows.
        received: Array = lists + threads * (self.shared_bytes(rows, find_constants) - lists)
        return received

    def working_bytes(self, rows: Array) -> Array:
        """What a node takes while it is counted and decided, apart from messages."""
        # Its description, its way from the root and its decision, each of which is copied.
        fixed = 3 * (Frontier.node_bytes(self.settings) + 16 * self.width + 4 * self.tried + 32)
        large = (12 if self.paired else 8) * self.cells
        return fixed + np.where(self.listed(rows), rows * self.record.size + SLACK, large)


@dataclass(frozen=True)
class RoundLimit:
    memory: int  # of one thread
    node_bytes: int  # see histogram_bytes
    messages: int  # how many of a round's full size a thread may hold at once

    def can_exchange(self, threads: int) -> bool:
        """Whether a thread has room for one node's counts from all the others at once."""
        return threads * self.node_bytes * self.messages <= self.memory

    def cuts(self, form: CountFormat, rows: Array, find_constants: Array) -> list[int]:
        """Where these nodes are divided into rounds, each of which has at least one."""
        sizes = form.working_bytes(rows) + self.messages * form.shared_bytes(rows, find_constants)
        reached, cuts = np.append(0, np.cumsum(sizes)), [0]
        while cuts[-1] < len(rows):
            cuts.append(end_of_run(reached, cuts[-1], self.memory))
        return cuts[1:-1]
