"""The content of summary.json."""

from typing import Any

from daskforest.binning.profile import describe_inputs
from daskforest.evaluation import tables
from daskforest.evaluation.tally import Tally
from daskforest.growth.settings import criterion_name
from daskforest.prediction.forest import Forest
from daskforest.stages.shared.prepared import Prepared
from daskforest.urls import redacted
from daskforest.version import __version__


def summarise(
    prepared: Prepared, forest: Forest, tally: Tally, valid: Tally | None, findings: dict[str, Any]
) -> dict[str, Any]:
    schema, counts, profile = prepared.schema, prepared.counted.counts, prepared.profile
    return {
        "version": __version__,
        "fingerprint": forest.fingerprint,
        "task": schema.target.task,
        "target": schema.target.name,
        "classes": schema.target.labels and list(schema.target.labels),
        "criterion": criterion_name(prepared.options, schema.target),
        "inputs_tried": prepared.growth.kernel.max_features,
        "rows_read": counts.rows_read,
        "rows_used": counts.rows_used,
        "trees": len(forest.trees),
        "leaves": sum(forest.trees.leaves),
        "baseline": tables.baseline(schema.target, counts, profile.squares / float(counts.weight)),
        "validation_baseline": valid and tables.validation_baseline(schema.target, counts, valid),
        "oob": tables.held_out_fit(schema.target, tally),
        "validation": valid and tables.held_out_fit(schema.target, valid),
        "options": redacted(prepared.options.model_dump()),
        **findings,
        "origin": prepared.origin,
        "inputs": describe_inputs(schema, profile),
    }
