"""Vectors of bytes as values in kernels: one byte for each of WIDTH rows.

`look_up` is an instruction of x86, so a kernel that uses it may be compiled only if AVAILABLE.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic, models, register_model

from daskforest.arrays import Array

# Numba compiles for these features, and they are part of its cache's key.
_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
).split(",")
AVAILABLE = "+avx2" in _FEATURES
WIDTH = 64 if "+avx512bw" in _FEATURES else 32
RUN = 16  # Most processors shuffle bytes only within runs of this many.
TABLE = 2 * WIDTH if WIDTH == 64 and "+avx512vbmi" in _FEATURES else RUN  # what `look_up` reaches

_BYTE, _INDEX = ir.IntType(8), ir.IntType(32)
_VECTOR = ir.VectorType(_BYTE, WIDTH)


class _Bytes(types.Type):
    pass


_BYTES = _Bytes("ByteVector")
register_model(_Bytes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _shuffled(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(order))(order))


def _repeated(builder: Any, number: Any) -> Any:
    one = builder.insert_element(_VECTOR(ir.Undefined), builder.trunc(number, _BYTE), _INDEX(0))
    return _shuffled(builder, one, one, [0] * WIDTH)


def _place(context: Any, builder: Any, kind: Any, array: Any, at: Any, size: int) -> Any:
    """The address of `size` bytes of a flat array."""
    record = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, builder.add(at, at.type(size - 1)), record.nitems)
    return builder.bitcast(builder.gep(record.data, [at]), ir.VectorType(_BYTE, size).as_pointer())


def _if_equal(builder: Any, keys: Any, key: Any, chosen: Any, other: Any) -> Any:
    return builder.select(builder.icmp_unsigned("==", keys, _repeated(builder, key)), chosen, other)


def _if_bit(builder: Any, keys: Any, bit: Any, chosen: Any, other: Any) -> Any:
    bits = builder.and_(keys, _repeated(builder, bit))
    return builder.select(builder.icmp_unsigned("==", bits, _VECTOR(None)), other, chosen)


def _if_above(builder: Any, values: Any, limits: Any, chosen: Any, other: Any) -> Any:
    return builder.select(builder.icmp_unsigned(">", values, limits), chosen, other)


def _plus(builder: Any, values: Any, number: Any) -> Any:
    return builder.add(values, _repeated(builder, number))


def _and(builder: Any, values: Any, number: Any) -> Any:
    return builder.and_(values, _repeated(builder, number))


def _operation(emit: Callable[..., Any], *kinds: Any) -> Callable[..., Any]:
    """An intrinsic that returns a vector. Numba counts the parameters of its typing function."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    typed = _BYTES(*kinds), generate
    typers = {
        1: lambda context, a: typed,
        2: lambda context, a, b: typed,
        4: lambda context, a, b, c, d: typed,
    }
    made: Callable[..., Any] = intrinsic(typers[len(kinds)])
    return made


repeated = _operation(_repeated, types.int64)
plus = _operation(_plus, _BYTES, types.int64)  # modulo 256
masked = _operation(_and, _BYTES, types.int64)
# Each takes a test's two sides, then the bytes for where it holds, then those for elsewhere.
if_equal = _operation(_if_equal, _BYTES, types.int64, _BYTES, _BYTES)
if_bit = _operation(_if_bit, _BYTES, types.int64, _BYTES, _BYTES)
if_above = _operation(_if_above, _BYTES, _BYTES, _BYTES, _BYTES)


def _load(_context: Any, array: Any, _at: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(
            _place(context, builder, array, arguments[0], arguments[1], WIDTH), align=1
        )

    return _BYTES(array, types.int64), generate


def _store(_context: Any, array: Any, _at: Any, _vector: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        place = _place(context, builder, array, arguments[0], arguments[1], WIDTH)
        builder.store(arguments[2], place, align=1)

    return types.void(array, types.int64, _BYTES), generate


load: Callable[[Array, int], Any] = intrinsic(_load)
store: Callable[[Array, int, Any], None] = intrinsic(_store)


def _look_up(_context: Any, table: Any, _at: Any, _indices: Any) -> Any:
    """Type and generate `look_up(table, at, indices)`: table[at + indices], each below TABLE."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        place = _place(context, builder, table, arguments[0], arguments[1], TABLE)
        entries = builder.load(place, align=1)
        if TABLE == RUN:
            name = "avx512.pshuf.b.512" if WIDTH == 64 else "avx2.pshuf.b"
            runs = _shuffled(builder, entries, entries, [lane % RUN for lane in range(WIDTH)])
            operands = [runs, arguments[2]]
        else:
            name = "avx512.vpermi2var.qi.512"
            low, high = (
                _shuffled(builder, entries, entries, list(range(start, start + WIDTH)))
                for start in (0, WIDTH)
            )
            operands = [low, arguments[2], high]
        signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(operands))
        shuffle = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}")
        return builder.call(shuffle, operands)

    return _BYTES(table, types.int64, _BYTES), generate


look_up: Callable[[Array, int, Any], Any] = intrinsic(_look_up)


def _transpose(_context: Any, rows: Any, _at: Any, _stride: Any, columns: Any, _to: Any) -> Any:
    """Type and generate `transpose(rows, at, stride, columns, to)`, of WIDTH rows and RUN columns.

    Vector j starts with rows j, RUN + j, …, a run each. Interleaving the first half of the vectors
    with the second moves one bit of the row's number into the byte's place, so four times do.
    """

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        source, at, stride, target, to = arguments

        def joined(numbers: range) -> Any:
            if len(numbers) == 1:
                start = builder.add(at, builder.mul(stride, stride.type(numbers[0])))
                return builder.load(_place(context, builder, rows, source, start, RUN), align=1)
            half = len(numbers) // 2
            order = list(range(RUN * len(numbers)))
            return _shuffled(builder, joined(numbers[:half]), joined(numbers[half:]), order)

        vectors = [joined(range(row, WIDTH, RUN)) for row in range(RUN)]
        low = [i // RUN * RUN + i % RUN // 2 + i % 2 * WIDTH for i in range(WIDTH)]
        for _ in range(4):
            vectors = [
                _shuffled(builder, vectors[j], vectors[j + RUN // 2], [i + skip for i in low])
                for j in range(RUN // 2)
                for skip in (0, RUN // 2)
            ]
        for column, vector in enumerate(vectors):
            start = builder.add(to, to.type(column * WIDTH))
            builder.store(vector, _place(context, builder, columns, target, start, WIDTH), align=1)

    return types.void(rows, types.int64, types.int64, columns, types.int64), generate


transpose: Callable[[Array, int, int, Array, int], None] = intrinsic(_transpose)


def _aligned(_context: Any, array: Any) -> Any:
    """Type and generate `aligned(bytes)`: from the first multiple of WIDTH, and WIDTH shorter."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        record = context.make_array(array)(context, builder, arguments[0])
        address = builder.ptrtoint(record.data, cgutils.intp_t)
        skipped = builder.and_(builder.neg(address), address.type(WIDTH - 1))
        record.data = builder.gep(record.data, [skipped])
        record.nitems = builder.sub(record.nitems, address.type(WIDTH))
        record.shape = cgutils.pack_array(builder, [record.nitems])
        return record._getvalue()

    return array(array), generate


aligned: Callable[[Array], Array] = intrinsic(_aligned)
