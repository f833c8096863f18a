"""A step of a search among sorted numbers, as vector comparisons that any processor can lower."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from daskforest.arrays import Array

FAN = 16


def _count_below(_context: Any, array: Any, _at: Any, _value: Any) -> Any:
    """Type and generate `count_below(numbers, at, value)`: (numbers[at:][:FAN] < value).sum()."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        record = context.make_array(array)(context, builder, arguments[0])
        if context.enable_boundscheck:
            last = builder.add(arguments[1], arguments[1].type(FAN - 1))
            cgutils.do_boundscheck(context, builder, last, record.nitems)
        vector = ir.VectorType(ir.DoubleType(), FAN)
        place = builder.bitcast(builder.gep(record.data, [arguments[1]]), vector.as_pointer())
        value = vector(ir.Undefined)
        for lane in range(FAN):
            value = builder.insert_element(value, arguments[2], ir.IntType(32)(lane))
        below = builder.fcmp_ordered("<", builder.load(place, align=8), value)
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(FAN)), ir.IntType(64)))

    return types.int64(array, types.int64, types.float64), generate


count_below: Callable[[Array, int, float], int] = intrinsic(_count_below)
