"""Comparing eight stored lengths at once, in the vectors of `doubles.py`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .native import INT64
from .simd import LANES, shuffle, vector_pointer


def _define_load(step: int) -> Any:
    @intrinsic
    def load(_context: Any, span: Any, index: Any, like: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            stored = ir.VectorType(context.get_data_type(span.element), step * LANES)
            values = builder.load(vector_pointer(context, builder, span, args, stored), align=4)
            parts = [
                shuffle(builder, values, values, [*range(k, step * LANES, step)])
                for k in range(step)
            ]
            if span.element == types.float32:
                parts = [builder.fpext(part, args[2].type) for part in parts]
            return context.make_tuple(builder, result, parts)

        result = types.UniTuple(like, step)
        return result(span, types.int64, like), emit

    return load


# These take `(span, index, like)`, and return for each component a vector of `doubles.py`.
load_lengths, load_vectors = _define_load(1), _define_load(3)


@intrinsic
def below(_context: Any, left: Any, right: Any) -> Any:
    """The mask of the lanes where `left < right`."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        flags = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(LANES))
        return builder.zext(flags, INT64)

    return types.int64(left, right), emit
