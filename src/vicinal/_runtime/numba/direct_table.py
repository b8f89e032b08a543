"""A hash table with one entry for each place, which is read for eight keys at once.

An entry is an int32 key above a value of 31 bits, or -1. It overwrites any other in its place, so a
key that was put in may be missed. The table serves one turn after another without being cleared,
for as many turns as it has places: a turn changes the top bits of each stored key, and two keys
that differ only in those never have the same place.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .compiler import helper
from .native import INT64, Span, element_address
from .simd import LANES, call_llvm, shuffle

EMPTY = -1
Hashing = tuple[int, int]  # the bits that a place drops of a hash, and what a turn does to a key
_MULTIPLIER = 0x61C88647  # it must be odd
_INT32 = ir.IntType(32)
_INTS, _WORDS = ir.VectorType(_INT32, LANES), ir.VectorType(INT64, LANES)


@helper
def hashing_of(bits: int, turn: int) -> Hashing:
    """For a table of `2**bits` places."""
    drop = 32 - bits & 31
    return drop, turn << drop


@helper
def put(table: Span[Any], entry: int, hashing: Hashing) -> None:
    drop, stamp = hashing
    table[((entry >> 32) * _MULTIPLIER & 0xFFFFFFFF) >> drop] = entry ^ stamp << 32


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
    _context: Any, span: Any, _index: Any, _count: Any, table: Any, _hashing: Any
) -> Any:
    """Replace up to eight of `count` keys, from `span[index]` on, by their values in the table.

    Returns the mask of the keys that are not in the table, which stay.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        keys_span, index, count, entries, hashing = args
        drop, stamp = (_splat(builder, each) for each in cgutils.unpack_tuple(builder, hashing))
        stored = _WORDS if span.element == types.int64 else _INTS
        kind, alignment = f"v{LANES}{stored.element.intrinsic_name}.p0", _INT32(4)
        address = element_address(context, builder, span, keys_span, index)
        pointer = builder.bitcast(address, stored.as_pointer())
        used = builder.icmp_signed("<", _INTS(list(range(LANES))), _splat(builder, count))
        keys = call_llvm(
            builder, f"llvm.masked.load.{kind}", stored, pointer, alignment, used, stored(None)
        )
        keys = builder.trunc(keys, _INTS)

        places = builder.lshr(builder.mul(keys, _INTS(_MULTIPLIER)), drop)
        found = _gathered(context, builder, table, entries, places)
        values, found_keys = (
            builder.trunc(a, _INTS) for a in (found, builder.lshr(found, _WORDS(32)))
        )
        is_same = builder.icmp_signed("==", builder.xor(keys, stamp), found_keys)
        hits = builder.and_(
            builder.and_(used, is_same), builder.icmp_signed(">=", values, _INTS(0))
        )
        values = builder.sext(values, stored)
        call_llvm(
            builder, f"llvm.masked.store.{kind}", ir.VoidType(), values, pointer, alignment, hits
        )
        return builder.zext(builder.bitcast(builder.xor(used, hits), ir.IntType(LANES)), INT64)

    return types.int64(span, types.int64, types.int64, table, types.UniTuple(types.int64, 2)), emit
