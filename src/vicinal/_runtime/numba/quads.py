"""Quads: SIMD vectors of four float64, with `+`, `-` and `*`.

Kernels use them to transpose records of four fields into one column for each field.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .native import INT64
from .simd import shuffle, vector_pointer

QUAD = 4
DOUBLES = ir.VectorType(ir.DoubleType(), QUAD)


class _QuadType(types.Type):
    pass


@register_model(_QuadType)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, quad: _QuadType) -> None:
        super().__init__(manager, quad, DOUBLES)


QUAD_TYPE = _QuadType("float64x4")

for _symbol, _name in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    type_callable(_symbol)(
        lambda _: lambda left, right: left if left == right == QUAD_TYPE else None
    )
    lower_builtin(_symbol, _QuadType, _QuadType)(
        lambda _context, builder, _signature, args, name=_name: getattr(builder, name)(*args)
    )


@intrinsic
def load(_context: Any, span: Any, index: Any) -> Any:
    """The four elements of `span` from `index` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(vector_pointer(context, builder, span, args, DOUBLES), align=8)

    return QUAD_TYPE(span, types.int64), emit


@intrinsic
def store(_context: Any, span: Any, index: Any, quad: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], vector_pointer(context, builder, span, args, DOUBLES), align=8)

    return types.none(span, types.int64, QUAD_TYPE), emit


@intrinsic
def load_vector(_context: Any, span: Any, index: Any) -> Any:
    """Like `load`, but the fourth lane is set to zero. The span must still have four elements."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        quad = builder.load(vector_pointer(context, builder, span, args, DOUBLES), align=8)
        return shuffle(builder, quad, DOUBLES(None), [0, 1, 2, 7])

    return QUAD_TYPE(span, types.int64), emit


@intrinsic
def store_columns(_context: Any, span: Any, index: Any, stride: Any, records: Any) -> Any:
    """Write field `f` of four records to `span` from `index + f * stride` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        a, b, c, d = (builder.extract_value(args[3], k) for k in range(QUAD))
        for half, lanes in enumerate(([0, 1, 4, 5], [2, 3, 6, 7])):
            even, odd = shuffle(builder, a, c, lanes), shuffle(builder, b, d, lanes)
            for field, picks in enumerate(([0, 4, 2, 6], [1, 5, 3, 7]), 2 * half):
                place = args[0], builder.add(args[1], builder.mul(args[2], INT64(field)))
                pointer = vector_pointer(context, builder, span, place, DOUBLES)
                builder.store(shuffle(builder, even, odd, picks), pointer, align=8)

    return types.none(span, types.int64, types.int64, types.UniTuple(QUAD_TYPE, QUAD)), emit
