"""Triples: a vector of three float64 in one SIMD register, with `+`, `-` and `*`.

They are loaded from spans of any dtype. The fourth lane is zero, or has no meaning.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .simd import shuffle, vector_pointer

Triple = Any  # the annotation
PADDED = 4  # the elements that `load_padded` and `store_padded` move
_DOUBLES = ir.VectorType(ir.DoubleType(), PADDED)


class _TripleType(types.Type):
    pass


@register_model(_TripleType)
class _TripleModel(models.PrimitiveModel):
    def __init__(self, manager: Any, triple: _TripleType) -> None:
        super().__init__(manager, triple, _DOUBLES)


_triple = _TripleType("float64x3")

for _symbol, _name in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    type_callable(_symbol)(lambda _: lambda left, right: left if left == right == _triple else None)
    lower_builtin(_symbol, _TripleType, _TripleType)(
        lambda _context, builder, _signature, args, name=_name: getattr(builder, name)(*args)
    )


@intrinsic
def splat(_context: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = builder.insert_element(_DOUBLES(None), args[0], ir.IntType(32)(0))
        return shuffle(builder, first, first, [0] * PADDED)

    return _triple(types.float64), emit


@intrinsic
def components(_context: Any, triple: Any) -> Any:
    """Three triples, each with one component in every lane."""
    result = types.UniTuple(_triple, 3)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lanes = [shuffle(builder, args[0], args[0], [k] * PADDED) for k in range(3)]
        return context.make_tuple(builder, result, lanes)

    return result(_triple), emit


@intrinsic
def product_or_zero(_context: Any, weight: Any, value: Any) -> Any:
    """`weight * value`, but zero where the weight is, even if the value is not finite."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        counts = builder.fcmp_unordered("!=", args[0], _DOUBLES(None))
        return builder.select(counts, builder.fmul(*args), _DOUBLES(None))

    return _triple(_triple, _triple), emit


@intrinsic
def load(_context: Any, span: Any, index: Any) -> Any:
    """The three elements of `span` from `index` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(span.element), 3)
        three = builder.load(vector_pointer(context, builder, span, args, stored), align=4)
        four = shuffle(builder, three, stored(None), [0, 1, 2, 3])
        widen = builder.sitofp if isinstance(span.element, types.Integer) else builder.fpext
        return widen(four, _DOUBLES)

    return _triple(span, types.int64), emit


@intrinsic
def store(_context: Any, span: Any, index: Any, triple: Any) -> Any:
    """Write three elements to a span of floats, from `index` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        four = builder.fptrunc(args[2], ir.VectorType(context.get_data_type(span.element), PADDED))
        three = shuffle(builder, four, four, [0, 1, 2])
        builder.store(three, vector_pointer(context, builder, span, args, three.type), align=4)

    return types.none(span, types.int64, _triple), emit


@intrinsic
def load_padded(_context: Any, span: Any, index: Any) -> Any:
    """`load` in one access, from a span of float64 that gives each triple four elements."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(vector_pointer(context, builder, span, args, _DOUBLES), align=8)

    return _triple(span, types.int64), emit


@intrinsic
def store_padded(_context: Any, span: Any, index: Any, triple: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], vector_pointer(context, builder, span, args, _DOUBLES), align=8)

    return types.none(span, types.int64, _triple), emit
