"""Triples: a vector of three float64 in a quad, whose fourth lane is zero or has no meaning.

They are loaded from spans of any dtype.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .quads import DOUBLES, QUAD, QUAD_TYPE
from .simd import shuffle, vector_pointer

Triple = Any  # the annotation


@intrinsic
def splat(_context: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = builder.insert_element(DOUBLES(None), args[0], ir.IntType(32)(0))
        return shuffle(builder, first, first, [0] * QUAD)

    return QUAD_TYPE(types.float64), emit


@intrinsic
def components(_context: Any, triple: Any) -> Any:
    """Three triples, each with one component in every lane."""
    result = types.UniTuple(QUAD_TYPE, 3)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lanes = [shuffle(builder, args[0], args[0], [k] * QUAD) for k in range(3)]
        return context.make_tuple(builder, result, lanes)

    return result(QUAD_TYPE), emit


@intrinsic
def product_or_zero(_context: Any, weight: Any, value: Any) -> Any:
    """`weight * value`, but zero where the weight is, even if the value is not finite."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        counts = builder.fcmp_unordered("!=", args[0], DOUBLES(None))
        return builder.select(counts, builder.fmul(*args), DOUBLES(None))

    return QUAD_TYPE(QUAD_TYPE, QUAD_TYPE), emit


@intrinsic
def load(_context: Any, span: Any, index: Any) -> Any:
    """The three elements of `span` from `index` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(span.element), 3)
        three = builder.load(vector_pointer(context, builder, span, args, stored), align=4)
        four = shuffle(builder, three, stored(None), [0, 1, 2, 3])
        widen = builder.sitofp if isinstance(span.element, types.Integer) else builder.fpext
        return widen(four, DOUBLES)

    return QUAD_TYPE(span, types.int64), emit


@intrinsic
def store(_context: Any, span: Any, index: Any, triple: Any) -> Any:
    """Write three elements to a span of floats, from `index` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        four = builder.fptrunc(args[2], ir.VectorType(context.get_data_type(span.element), QUAD))
        three = shuffle(builder, four, four, [0, 1, 2])
        builder.store(three, vector_pointer(context, builder, span, args, three.type), align=4)

    return types.none(span, types.int64, QUAD_TYPE), emit
