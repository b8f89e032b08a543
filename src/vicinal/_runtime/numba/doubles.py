"""Eight-lane vectors of float64, as portable LLVM IR.

They support `+`, `-`, `*`, `product` and `math.sqrt`, each rounded as for one number. So a helper
that is written for numbers gives the same bits in every lane. Masks are as in `simd.py`.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .compiler import helper
from .native import INT64
from .quads import QUAD, QUAD_TYPE
from .simd import (
    FIELD,
    FLOAT_LANES,
    LANES,
    bit_fields,
    call_llvm,
    cpu_has,
    joined,
    permuted,
    shuffle,
    store_shuffled,
    vector_pointer,
)

Doubles = Any  # the annotation for a vector
Triple = tuple[Doubles, Doubles, Doubles]
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


class _DoublesType(types.Type):
    def __init__(self) -> None:
        super().__init__("float64x8")


@register_model(_DoublesType)
class _DoublesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _DoublesType) -> None:
        super().__init__(manager, kind, _DOUBLES)


_doubles = _DoublesType()
_TRIPLE = types.UniTuple(_doubles, 3)


def _define(function: Any, operands: int, emit: Any) -> None:
    def one(value: Any) -> Any:
        return _doubles if value == _doubles else None

    def two(left: Any, right: Any) -> Any:
        return one(left) if left == right else None

    type_callable(function)(lambda _context: one if operands == 1 else two)
    lower_builtin(function, *[_DoublesType] * operands)(
        lambda _context, builder, _signature, args: emit(builder, *args)
    )


_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(math.sqrt, 1, lambda builder, value: call_llvm(builder, "llvm.sqrt.v8f64", _DOUBLES, value))


def _widened(builder: Any, vector: Any) -> Any:
    if isinstance(vector.type.element, ir.IntType):
        return builder.sitofp(vector, _DOUBLES)
    return vector if vector.type == _DOUBLES else builder.fpext(vector, _DOUBLES)


def _triple(context: Any, builder: Any, quads: Any) -> Any:
    parts = [shuffle(builder, quads, quads, [*range(k, 4 * LANES, 4)]) for k in range(3)]
    return context.make_tuple(builder, _TRIPLE, [_widened(builder, part) for part in parts])


def _rounded(context: Any, builder: Any, span: Any, vector: Any) -> Any:
    stored = ir.VectorType(context.get_data_type(span.element), LANES)
    return vector if stored == _DOUBLES else builder.fptrunc(vector, stored)


@intrinsic
def splat(_context: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = builder.insert_element(_DOUBLES(None), args[0], INT64(0))
        return shuffle(builder, vector, vector, [0] * LANES)

    return _doubles(types.float64), emit


@helper
def splat_vector(vector: tuple[float, float, float]) -> Triple:
    return splat(vector[0]), splat(vector[1]), splat(vector[2])


@helper
def splat_matrix(rows: Any) -> tuple[Triple, Triple, Triple]:
    return splat_vector(rows[0]), splat_vector(rows[1]), splat_vector(rows[2])


@intrinsic
def load(_context: Any, span: Any, index: Any) -> Any:
    """The eight elements of a span of float64, from `index` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(vector_pointer(context, builder, span, args, _DOUBLES), align=8)

    return _doubles(span, types.int64), emit


@intrinsic
def as_floats(_context: Any, _lanes: Any) -> Any:
    """The lanes, rounded to the float32 lanes of `simd.py`."""
    floats = ir.VectorType(ir.FloatType(), LANES)
    return FLOAT_LANES(_doubles), lambda _c, builder, _s, args: builder.fptrunc(args[0], floats)


@intrinsic
def components(_context: Any, quads: Any) -> Any:
    """The first three numbers of `simd.gather_quads`, as a vector for each."""
    return _TRIPLE(quads), lambda context, builder, _, args: _triple(context, builder, args[0])


@intrinsic
def gather_triples(_context: Any, span: Any, numbers: Any, _field: Any) -> Any:
    """The eight triples of `span` that a `Field` of `numbers` names, by component."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        element, quads = context.get_data_type(span.element), []
        quad, three = ir.VectorType(element, 4), ir.VectorType(ir.IntType(1), 4)([1, 1, 1, 0])
        name = f"llvm.masked.load.v4{element.intrinsic_name}.p0"
        for index in bit_fields(context, builder, numbers, args[1:]):
            where = args[0], builder.mul(index, INT64(3))
            pointer = vector_pointer(context, builder, span, where, ir.VectorType(element, 3))
            quads.append(
                call_llvm(builder, name, quad, pointer, ir.IntType(32)(4), three, quad(None))
            )
        return _triple(context, builder, joined(builder, quads))

    return _TRIPLE(span, numbers, FIELD), emit


@intrinsic
def store(_context: Any, span: Any, index: Any, lanes: Any) -> Any:
    """Write all eight lanes from `index` on, rounded to the span's type."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector = _rounded(context, builder, span, args[2])
        builder.store(vector, vector_pointer(context, builder, span, args, vector.type), align=4)

    return types.none(span, types.int64, _doubles), emit


@intrinsic
def store_triples(_context: Any, span: Any, index: Any, triple: Any) -> Any:
    """Write the three components of each lane in turn, rounded to the span's type."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        x, y, z = (
            _rounded(context, builder, span, builder.extract_value(args[2], k)) for k in range(3)
        )
        lanes = [LANES * component + lane for lane in range(LANES) for component in range(3)]
        xy, zz = joined(builder, [x, y]), joined(builder, [z, z])
        store_shuffled(context, builder, span, args, (xy, zz), lanes)

    return types.none(span, types.int64, _TRIPLE), emit


def _define_comparison(symbol: str) -> Any:
    @intrinsic
    def compare(_context: Any, _left: Any, _right: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            flags = builder.fcmp_ordered(symbol, *args)
            return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), INT64)

        return types.int64(_doubles, _doubles), emit

    return compare


less, at_most = _define_comparison("<"), _define_comparison("<=")  # both return a mask


def _flags(builder: Any, mask: Any) -> Any:
    bits = builder.trunc(mask, ir.IntType(LANES))
    return builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))


def _moved(builder: Any, quad: Any, mask: Any, packs: bool) -> Any:
    """Emit four lanes with those of `mask` moved to the front, or with the first moved to them."""
    name, row = f"vicinal_quad_moves_{packs}", ir.VectorType(ir.IntType(8), LANES)
    if name not in builder.module.globals:
        words = bytearray()
        for each in range(2**QUAD):
            chosen = [lane for lane in range(QUAD) if each >> lane & 1]
            ranks = [chosen.index(lane) if lane in chosen else 0 for lane in range(QUAD)]
            for source in (chosen + [0] * QUAD)[:QUAD] if packs else ranks:
                words += bytes((2 * source, 2 * source + 1))
        cgutils.global_constant(builder.module, name, cgutils.make_bytearray(words))
    table = builder.bitcast(builder.module.globals[name], row.as_pointer())
    places = builder.load(builder.gep(table, [mask]), align=1)
    words = builder.bitcast(quad, ir.VectorType(ir.IntType(32), LANES))
    return builder.bitcast(permuted(builder, words, places), quad.type)


def _halves(context: Any, builder: Any, span: Any, args: Any, mask: Any) -> Any:
    """For each half of a vector: its mask, and a pointer to where its selected lanes are stored."""
    low = builder.and_(mask, INT64(2**QUAD - 1))
    starts = args[1], builder.add(args[1], builder.ctpop(low))
    quad = ir.VectorType(ir.DoubleType(), QUAD)
    pointers = [vector_pointer(context, builder, span, (args[0], k), quad) for k in starts]
    return zip((low, builder.lshr(mask, INT64(QUAD))), pointers, strict=True)


@intrinsic
def compress(_context: Any, span: Any, _index: Any, _lanes: Any, _mask: Any) -> Any:
    """Store the lanes that `mask` selects from `index` on. Up to eight elements are overwritten."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector, mask = args[2:]
        if cpu_has("avx512vl"):
            name = "llvm.experimental.vector.compress.v8f64"
            packed = call_llvm(builder, name, _DOUBLES, vector, _flags(builder, mask), vector)
            builder.store(packed, vector_pointer(context, builder, span, args, _DOUBLES), align=8)
            return
        for half, (bits, pointer) in enumerate(_halves(context, builder, span, args, mask)):
            quad = shuffle(builder, vector, vector, [*range(QUAD * half, QUAD * half + QUAD)])
            builder.store(_moved(builder, quad, bits, True), pointer, align=8)

    return types.none(span, types.int64, _doubles, types.int64), emit


@intrinsic
def expand(_context: Any, span: Any, _index: Any, _mask: Any) -> Any:
    """The reverse of `compress`, with zeros in the other lanes. Eight elements may be read."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        flags, zeros = _flags(builder, args[2]), _DOUBLES(None)
        if cpu_has("avx512vl"):
            first = vector_pointer(context, builder, span, args, _DOUBLES)
            first = builder.bitcast(first, ir.DoubleType().as_pointer())
            return call_llvm(builder, "llvm.masked.expandload.v8f64", _DOUBLES, first, flags, zeros)
        halves = _halves(context, builder, span, args, args[2])
        quads = [_moved(builder, builder.load(at, align=8), bits, False) for bits, at in halves]
        return builder.select(flags, joined(builder, quads), zeros)

    return _doubles(span, types.int64, types.int64), emit


@intrinsic
def totals(_context: Any, _first: Any, _second: Any, _third: Any, _fourth: Any) -> Any:
    """A quad with the sum of each vector's lanes."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def added(left: Any, right: Any, first: list[int], apart: int) -> Any:
            second = [lane + apart for lane in first]
            return builder.fadd(*(shuffle(builder, left, right, each) for each in (first, second)))

        interleaved = [0, 8, 2, 10, 4, 12, 6, 14]
        ab, cd = added(args[0], args[1], interleaved, 1), added(args[2], args[3], interleaved, 1)
        both = added(ab, cd, [0, 1, 8, 9, 4, 5, 12, 13], 2)
        return added(both, both, [0, 1, 2, 3], QUAD)

    return QUAD_TYPE(*[_doubles] * QUAD), emit
