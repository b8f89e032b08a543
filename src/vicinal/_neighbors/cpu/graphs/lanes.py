"""The steps of reverse pairs and of triplets that take eight pairs at once, as portable LLVM IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ...._runtime.numba.native import INT64, element_address
from ...._runtime.numba.simd import LANES, call_llvm, shuffle, vector_pointer
from ...core.graphs import GOLDEN_RATIO

_INT32 = ir.IntType(32)
_INTS, _WORDS = ir.VectorType(_INT32, LANES), ir.VectorType(INT64, LANES)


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


def _splat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_INTS(None), builder.trunc(value, _INT32), _INT32(0))
    return shuffle(builder, vector, vector, [0] * LANES)


def _gathered(context: Any, builder: Any, span_type: Any, span: Any, places: Any) -> Any:
    """A gather instruction would take half as long again."""
    words = _WORDS(None)
    for lane in map(_INT32, range(LANES)):
        place = builder.zext(builder.extract_element(places, lane), INT64)
        address = element_address(context, builder, span_type, span, place)
        word = builder.load(builder.bitcast(address, INT64.as_pointer()))
        words = builder.insert_element(words, word, lane)
    return words


@intrinsic
def replace_keys(
    _context: Any, span: Any, _index: Any, _count: Any, table: Any, _drop: Any, _stamp: Any
) -> Any:
    """Replace up to eight of `count` keys, from `span[index]` on, by their slots in a direct table.

    `matching.py` describes the table. Returns the mask of the keys that are not there, which stay.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        keys_span, index, count, entries, drop, stamp = args
        stored = _WORDS if span.element == types.int64 else _INTS
        kind, alignment = f"v{LANES}{stored.element.intrinsic_name}.p0", _INT32(4)
        address = element_address(context, builder, span, keys_span, index)
        pointer = builder.bitcast(address, stored.as_pointer())
        used = builder.icmp_signed("<", _INTS(list(range(LANES))), _splat(builder, count))
        keys = call_llvm(
            builder, f"llvm.masked.load.{kind}", stored, pointer, alignment, used, stored(None)
        )
        keys = builder.trunc(keys, _INTS)

        places = builder.lshr(builder.mul(keys, _INTS(GOLDEN_RATIO)), _splat(builder, drop))
        found = _gathered(context, builder, table, entries, places)
        slots, found_keys = (
            builder.trunc(a, _INTS) for a in (found, builder.lshr(found, _WORDS(32)))
        )
        is_same = builder.icmp_signed("==", builder.xor(keys, _splat(builder, stamp)), found_keys)
        hits = builder.and_(builder.and_(used, is_same), builder.icmp_signed(">=", slots, _INTS(0)))
        slots = builder.sext(slots, stored)
        call_llvm(
            builder, f"llvm.masked.store.{kind}", ir.VoidType(), slots, pointer, alignment, hits
        )
        return builder.zext(builder.bitcast(builder.xor(used, hits), ir.IntType(LANES)), INT64)

    return types.int64(span, types.int64, types.int64, table, types.int64, types.int64), emit
