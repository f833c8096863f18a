"""What the prepare stage leaves for the others."""

import hashlib
from dataclasses import dataclass, field, replace
from fractions import Fraction

from daskforest.arrays import Array
from daskforest.bags import bag_scheme
from daskforest.binning.schema import Schema
from daskforest.config import ModelOptions, TrainOptions
from daskforest.evaluation.statistic import EvaluationSettings
from daskforest.growth.settings import GrowthSettings, most_leaves
from daskforest.model.decision import Calibration, Decision
from daskforest.model.decision_options import decision_for
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.record import ColumnRoles, Model
from daskforest.prediction.forest import Forest
from daskforest.resident.blocks import BinnedTable
from daskforest.resident.budget import Budget, GrowthPlan, plan_growth
from daskforest.resident.counting import CountedTable
from daskforest.runs.summary import Origin
from daskforest.sources.text.cell_format import Spelling
from daskforest.version import __version__

_NOT_OF_TREES = {"n_estimators", "tune", "select"}


@dataclass(frozen=True)
class Prepared:
    """The binned rows, from which any number of forests can grow."""

    schema: Schema
    typical: dict[str, Array]  # by numeric input, a value of the data in each bin
    deviation: Fraction  # Σ weight × |target − mean|, for a numeric target
    collision_rate: float  # see repeats.estimate_collision_rate
    budget: Budget
    training: BinnedTable
    validation: BinnedTable | None


@dataclass(frozen=True)
class ForestConfig:
    """How one forest grows."""

    options: TrainOptions
    schema: Schema
    growth: GrowthSettings
    mean: float  # of the training target
    spellings: dict[str, Spelling] = field(default_factory=dict)
    calibration: Calibration | None = None  # once it is fitted

    @property
    def decision(self) -> Decision:
        return replace(decision_for(self.options, self.schema.target), calibration=self.calibration)

    @property
    def remembered(self) -> ColumnRoles:
        options = self.options.model_dump(include=set(ColumnRoles.model_fields))
        return ColumnRoles(**options, spellings=self.spellings)

    def plan(self, budget: Budget, counted: CountedTable, largest: int | None = None) -> GrowthPlan:
        """`largest` counts the leaves of the largest tree so far, before pruning."""
        leaves = most_leaves(
            self.growth, counted.counts.rows_used, bag_scheme(self.options).fraction
        )
        return plan_growth(
            budget, self.growth, self.options, self.options.n_estimators, leaves, largest
        )

    def forest(self, trees: PackedTrees) -> Forest:
        return Forest(
            self.schema, self.growth.scale, trees, self.remembered, decision=self.decision
        )

    def evaluation(self, validation: bool) -> EvaluationSettings:
        growth, inputs = self.growth, len(self.schema.inputs)
        weights, bags = growth.kernel.fixed.class_weights, None if validation else growth.bags
        thinning = growth.thinning if self.options.balanced_bags else None
        weights = weights * growth.thinning
        return EvaluationSettings(growth.scale, inputs, self.mean, weights, bags, thinning)

    def origin(self, rows: BinnedTable) -> Origin:
        # Trees are the same whether a search or the user chose their options.
        options = self.options.only(ModelOptions).model_dump(exclude=_NOT_OF_TREES)
        bins = Model(self.schema, self.growth.scale, PackedTrees(), self.remembered).fingerprint
        version = rows.counted.table.source.version
        origin: Origin = {
            "options": options | {"group": self.options.group, "version": __version__},
            "target": self.schema.target.name,
            "inputs": self.schema.names,
            "data": hashlib.sha256(f"{bins} {rows.profile.checksum}".encode()).hexdigest(),
            "rows": rows.counted.counts.rows_used,
        }
        return origin if version is None else origin | {"data_version": version}
