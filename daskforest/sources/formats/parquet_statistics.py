"""Which row groups a filter need not read, by the statistics in the footer."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from daskforest.sources.columns import INSTANTS, Kind, describe
from daskforest.sources.conditions import Condition
from daskforest.sources.values import is_present

# Those whose least and greatest values reach Python exactly.
_ORDERED = frozenset({Kind.NUMBER, Kind.BOOLEAN, Kind.TEXT, *INSTANTS})


def passing_groups(
    reader: pq.ParquetReader,
    groups: Sequence[int],
    conditions: Sequence[Condition],
    leaves: Mapping[str, list[int]],
) -> list[int]:
    """Those of the groups in which some row may meet all conditions."""
    for condition in (c for c in conditions if c.column.name in leaves):
        name = condition.column.name
        own_name = reader.column_paths[leaves[name][0]][0]  # A table may have renamed it.
        stored = describe(name, reader.schema_arrow.field(own_name).type)
        # A number that is read as text has another order, and float16 is compared as float32.
        alike = {stored.kind, condition.column.kind} in ({stored.kind}, INSTANTS)
        if alike and stored.kind in _ORDERED and stored.type != pa.float16():
            chunks = {i: reader.metadata.row_group(i).column(leaves[name][0]) for i in groups}
            groups = [i for i in groups if _may_pass(condition, chunks[i], stored.type)]
    return list(groups)


def _may_pass(condition: Condition, chunk: pq.ColumnChunkMetaData, type: pa.DataType) -> bool:
    if (statistics := chunk.statistics) is None:
        return True
    if condition.filter.operator == "is null":
        # NaN is missing too, and the statistics do not count it.
        return bool(statistics.null_count != 0 or pa.types.is_floating(type))
    if not statistics.has_min_max:
        return bool(statistics.null_count != chunk.num_values)
    try:
        ends = pa.array([statistics.min, statistics.max], type)
        return not is_present(ends).all() or condition.may_be_met(ends)
    except (ValueError, OverflowError, pa.ArrowException):
        return True  # Text may be cut short, or a year beyond Python's. The rows will tell.
