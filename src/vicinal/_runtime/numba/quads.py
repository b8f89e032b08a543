"""Quads: SIMD vectors of four float64, with `+`, `-` and `*`.

Kernels use them to transpose records of four fields into one column for each field.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .compiler import helper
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
_FOUR = types.UniTuple(QUAD_TYPE, QUAD)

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
def transposed(_context: Any, _quads: Any) -> Any:
    """Four quads, of which each has one lane from each of these four."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (a, b, c, d), columns = (builder.extract_value(args[0], k) for k in range(QUAD)), []
        for lanes in ([0, 1, 4, 5], [2, 3, 6, 7]):
            even, odd = shuffle(builder, a, c, lanes), shuffle(builder, b, d, lanes)
            columns += [shuffle(builder, even, odd, each) for each in ([0, 4, 2, 6], [1, 5, 3, 7])]
        return context.make_tuple(builder, _FOUR, columns)

    return _FOUR(_FOUR), emit


@helper
def store_columns(span: Any, index: int, stride: int, records: Any) -> None:
    """Write field `f` of four records to `span` from `index + f * stride` on."""
    a, b, c, d = transposed(records)
    store(span, index, a)
    store(span, index + stride, b)
    store(span, index + 2 * stride, c)
    store(span, index + 3 * stride, d)
