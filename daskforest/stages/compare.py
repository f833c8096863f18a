"""The compare stage: one pass over labelled rows, in which several saved models vote."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.bags import BagScheme, group_hashes
from daskforest.binning.blocks import (
    Block,
    bin_streams,
    joined_with_tables,
    row_bytes,
    with_outcome,
)
from daskforest.binning.roles import Roles, input_column
from daskforest.binning.row_counts import check_classes, count_partition, used_rows
from daskforest.binning.schema import Input, Schema, Target
from daskforest.cluster.pool import Local, Pool
from daskforest.cluster.store import Key, Store
from daskforest.config import EvaluateOptions
from daskforest.evaluation.coverage import USUAL, ends, row_coverage
from daskforest.evaluation.drift.bin_groups import BinGroups, GroupCounts
from daskforest.evaluation.fit.comparison import (
    RowErrors,
    SegmentSums,
    add_segments,
    row_losses,
    sum_segments,
)
from daskforest.evaluation.fit.segments import check_segments, segments_of
from daskforest.evaluation.intervals import row_checksum
from daskforest.model.decision import Decision
from daskforest.model.ensemble import Ensemble
from daskforest.model.intervals import Intervals
from daskforest.model.record import Model
from daskforest.resident.budget import Budget
from daskforest.resident.demand import useful_threads
from daskforest.resident.source import PartitionedTable, Piece
from daskforest.resident.trees import HeldTrees, shared_trees
from daskforest.sources.columns import Column
from daskforest.sources.partitions import Batch, coalesced
from daskforest.sources.source import Reader, Source

_PARTITIONS_A_THREAD = 2
_BY, _GROUP = "\0by", "\0group"


def alias(name: str, model: int) -> str:
    """Each model reads a column in its own way: as numbers or levels, and with its own markers."""
    return f"{name}\0{model}"


@dataclass(frozen=True)
class ComparedColumns:
    target: Column
    weight: Column | None
    group: Column | None
    by: Column | None
    inputs: dict[str, Column]  # by alias
    event: int  # of two classes, by which all models are judged


@dataclass
class Compared:
    segments: dict[str, SegmentSums] = field(default_factory=dict)
    unseen: Counter[str] = field(default_factory=Counter)  # by alias
    missing_targets: int = 0
    # By the number of each model that has training counts.
    counts: dict[int, GroupCounts] = field(default_factory=lambda: defaultdict(GroupCounts))
    checksums: Counter[int] = field(default_factory=Counter)  # likewise, of those with intervals

    def add(self, other: "Compared", by: Column | None) -> None:
        add_segments(self.segments, other.segments)
        self.unseen += other.unseen
        self.missing_targets += other.missing_targets
        self.checksums.update(other.checksums)
        for number, counts in other.counts.items():
            self.counts[number] += counts
        if by is not None:
            check_segments(len(self.segments) - 1, by)


def compare(
    pool: Pool,
    source: Source,
    columns: ComparedColumns,
    models: Sequence[Model],
    target: Target,
    options: EvaluateOptions,
    progress: Callable[[float], None],
) -> Compared:
    """`target` has the classes of all the models."""
    trees = sum(len(model.trees) for model in models)
    pool.ask_for(useful_threads(source.rows, trees, growing=False))
    budget = Budget(tuple(pool.workers), row_bytes(len(columns.inputs), numbers=3), source.rows)
    stored = {column.name for column in columns.inputs.values()}
    table, total = PartitionedTable.of(source, budget, options, len(stored)), Compared()
    inputs = dict(columns.inputs)
    for number, model in enumerate(models[1:], 1):  # The source was opened for the first.
        reading = model.remembered.reading(options)
        for wanted in model.schema.inputs:
            name = alias(wanted.name, number)
            inputs[name] = input_column(wanted, reading.column(inputs[name]), source.name)
    work = _Comparing.of(table, replace(columns, inputs=inputs), models, target)
    with ExitStack() as stack:
        shared = [stack.enter_context(shared_trees(pool, m, budget, growing=False)) for m in models]

        def step(done: int) -> list[Compared]:
            sent, keys = pool.broadcast(work), [trees.broadcast(pool) for trees in shared]
            turn = zip(pool.threads * _PARTITIONS_A_THREAD, table.partitions[done:], strict=False)
            pieces = ((w, table.piece(pool, w, partition)) for w, partition in turn)
            return pool.gather(
                [pool.submit(w, _Comparing.compare, sent, p, Local.STORE, keys) for w, p in pieces]
            )

        # The driver adds the sums in the rows' order, so that few wait on the workers.
        done = 0
        while done < len(table.partitions):
            for part in pool.attempt("evaluating", partial(step, done)):
                total.add(part, columns.by)
                done += 1
            progress(done / len(table.partitions))
    return total


@dataclass(frozen=True)
class _Voter:
    inputs: slice  # of the bins of all models
    ensemble: Ensemble
    decision: Decision
    classes: Array  # its own index of each class of any model; beyond its own if it lacks one
    groups: BinGroups | None
    intervals: Intervals | None


@dataclass(frozen=True)
class _Comparing:
    reader: Reader
    roles: Roles
    schema: Schema  # of the inputs of all models in turn
    voters: list[_Voter]
    by: Column | None
    event: int
    block_rows: int

    @classmethod
    def of(
        cls,
        table: PartitionedTable,
        columns: ComparedColumns,
        models: Sequence[Model],
        target: Target,
    ) -> "_Comparing":
        inputs: list[Input] = []
        voters = []
        for number, model in enumerate(models):
            start, own = len(inputs), model.schema.target.labels or ()
            inputs += [replace(c, name=alias(c.name, number)) for c in model.schema.inputs]
            classes = [own.index(c) if c in own else len(own) for c in target.labels or ()]
            span = slice(start, len(inputs))
            parts = np.array(classes), BinGroups.from_model(model), model.intervals
            voters.append(_Voter(span, model.ensemble, model.decision, *parts))
        roles = Roles(columns.target, columns.weight, (), (), (), BagScheme())
        always = {column.name: column for column in roles.outcome}
        always |= {name: c for name, c in ((_BY, columns.by), (_GROUP, columns.group)) if c}
        reader = table.aliased_reader(always, columns.inputs)
        block_rows = table.budget.block_rows(24 * target.outputs + 192 * len(models) + 128)
        return cls(
            reader,
            roles,
            Schema(tuple(inputs), target),
            voters,
            columns.by,
            columns.event,
            block_rows,
        )

    def compare(self, piece: Piece, store: Store, keys: list[list[Key]]) -> Compared:
        (partition, frame), found = piece, Compared()
        *earlier, last = self.reader.streams(partition, frame)
        used = (used_rows(stream, self.roles) for stream in (*earlier, self._checked(last, found)))
        streams = [self._dated(coalesced(s, self.reader.batch_rows), found) for s in used]
        pairs = (
            (self._labels(table), with_outcome(table, block, self.roles, self.schema))
            for table, block in bin_streams(streams, self.schema, 0, partition.rows, for_drift=True)
        )
        for labels, block in joined_with_tables(pairs, self.block_rows):
            rows = self._errors(block, labels, [HeldTrees(store, own) for own in keys], found)
            segments = sum_segments(rows, labels["segment"] if self.by else None, self._thresholds)
            found.add(Compared(segments, block.unseen), self.by)
        return found

    @property
    def _thresholds(self) -> list[float | None]:
        """Each model's own, if it is about the same event."""
        if self.schema.target.outputs != 2:
            return []
        return [
            voter.decision.threshold if voter.classes[self.event] == voter.decision.event else None
            for voter in self.voters
        ]

    def _checked(self, batches: Iterable[Batch], found: Compared) -> Iterator[Batch]:
        for batch in batches:
            counts = count_partition([batch], self.roles, 0)
            check_classes(counts, self.schema.target, batch.source_name)
            found.missing_targets += counts.missing_targets
            yield batch

    def _dated(self, tables: Iterable[pa.Table], found: Compared) -> Iterator[pa.Table]:
        """The tables, while `found` gains the counts of their dates."""
        for table in tables:
            for number, voter in enumerate(self.voters):
                if voter.groups is not None:
                    named = partial(alias, model=number)
                    found.counts[number] += voter.groups.count_dates(table, named)
            yield table

    def _labels(self, table: pa.Table) -> pa.Table:
        groups, alone = np.zeros(len(table), np.int64), np.ones(len(table), bool)
        if _GROUP in table.column_names:
            groups, alone = group_hashes(table[_GROUP])
        segments = {"segment": segments_of(table[_BY], self.by)} if self.by else {}
        return pa.table({"group": groups, "alone": alone} | segments)

    def _errors(
        self, block: Block, labels: pa.Table, trees: list[HeldTrees], found: Compared
    ) -> RowErrors:
        """`found` gains the counts by which drift is told, and the checksums of the rows."""
        classes, target = len(self.schema.target.labels or ()), block.rows().target
        losses, scores = [], [np.empty((len(block), 0))]
        any_intervals = any(voter.intervals for voter in self.voters)
        covered = np.full((len(block), len(self.voters) if any_intervals else 0, 2), np.nan)
        for number, (voter, own) in enumerate(zip(self.voters, trees, strict=True)):
            bins = np.ascontiguousarray(block.bins[:, voter.inputs])
            if voter.intervals is None:
                votes = voter.decision.probabilities(voter.ensemble.votes(own(), bins))
            else:
                each = voter.ensemble.tree_predictions(own(), bins)
                votes, bounds = voter.intervals.predict(
                    voter.ensemble, each, len(bins), ends(USUAL)
                )
                covered[:, number] = row_coverage(bounds, target)
                found.checksums[number] += row_checksum(bins, target)
            if voter.groups is not None:
                drift_bins = block.drift_bins()[:, voter.inputs] if block.unordered else bins
                found.counts[number] += voter.groups.count(drift_bins, votes.T)
            truth = voter.classes[block.target] if classes else target
            losses.append(row_losses(votes, voter.decision.choose(votes), truth, classes))
            if classes == 2:
                scores.append(votes[:, voter.classes[[self.event]]])
        return RowErrors(
            target
            - self.voters[0].ensemble.scale.centre,  # Squares keep their digits near the mean.
            block.weights,
            np.stack(losses, axis=1),
            covered,
            np.hstack(scores),
            target == self.event,
            labels["group"].to_numpy(),
            labels["alone"].to_numpy(),
        )
