"""Bitsets: sets of small integers that kernels hold by value.

They have `&`, `|`, `^`, `~` and a truth value, and a `for` loop takes their members in rising
order. The width is part of the type, so one helper serves every width.

On the CPU a set is one LLVM integer, however wide. NVVM miscompiles integers of more than 64 bits,
so on a GPU a wider set is a vector of 64-bit words. Each operation below works on the *parts* of a
set: those words on a GPU, or the one integer on the CPU.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .native import INT64

Bits = Any  # the annotation for a set
_INT32 = ir.IntType(32)


class _BitsType(types.IterableType):
    def __init__(self, bitwidth: int, in_words: bool) -> None:
        self.bitwidth = bitwidth
        self.layout = ir.VectorType(INT64, bitwidth // 64) if in_words else ir.IntType(bitwidth)
        super().__init__(f"{'words' if in_words else 'bits'}{bitwidth}")

    @property
    def iterator_type(self) -> Any:
        return _MembersType(self)


class _MembersType(types.SimpleIteratorType):
    def __init__(self, bits: _BitsType) -> None:
        self.layout = bits.layout
        super().__init__(f"members of {bits}", types.int64)


@register_model(_BitsType)
class _BitsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, bits: _BitsType) -> None:
        super().__init__(manager, bits, bits.layout)


@register_model(_MembersType)
class _MembersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, members: _MembersType) -> None:
        super().__init__(manager, members, members.layout.as_pointer())


def _define_operator(symbol: Any, arity: int, emit: Callable[..., Any], result: Any = None) -> None:
    def typed(first: Any, second: Any) -> Any:
        return (result or first) if isinstance(first, _BitsType) and first == second else None

    typer = typed if arity == 2 else lambda operand: typed(operand, operand)
    type_callable(symbol)(lambda _context: typer)
    lower_builtin(symbol, *[_BitsType] * arity)(lambda _c, builder, _s, args: emit(builder, *args))


def _parts(builder: Any, bits: Any) -> list[Any]:
    """The parts of a set, starting with the one that holds the lowest members."""
    if not isinstance(bits.type, ir.VectorType):
        return [bits]
    return [builder.extract_element(bits, _INT32(k)) for k in range(bits.type.count)]


def _from_parts(builder: Any, like: Any, parts: list[Any]) -> Any:
    if not isinstance(like.type, ir.VectorType):
        return parts[0]
    for k, part in enumerate(parts):
        like = builder.insert_element(like, part, _INT32(k))
    return like


def _is_nonempty(builder: Any, bits: Any) -> Any:
    union = functools.reduce(builder.or_, _parts(builder, bits))
    return builder.icmp_unsigned("!=", union, union.type(0))


def _narrowed(builder: Any, value: Any) -> Any:
    return value if value.type == INT64 else builder.trunc(value, INT64)


def _size(builder: Any, bits: Any) -> Any:
    sizes = [_narrowed(builder, builder.ctpop(part)) for part in _parts(builder, bits)]
    return functools.reduce(builder.add, sizes)


def _lowest(builder: Any, bits: Any) -> Any:
    found = None
    for k, part in reversed(list(enumerate(_parts(builder, bits)))):
        own = builder.add(_narrowed(builder, builder.cttz(part, cgutils.true_bit)), INT64(64 * k))
        found = own if found is None else builder.select(_is_nonempty(builder, part), own, found)
    return found


def _without_lowest(builder: Any, bits: Any) -> Any:
    """`bits & (bits - 1)`, where the subtraction borrows through the empty parts."""
    parts, borrows = [], cgutils.true_bit
    for part in _parts(builder, bits):
        parts.append(builder.and_(part, builder.sub(part, builder.zext(borrows, part.type))))
        borrows = builder.and_(borrows, builder.not_(_is_nonempty(builder, part)))
    return _from_parts(builder, bits, parts)


def _complement(builder: Any, bits: Any) -> Any:
    return _from_parts(builder, bits, [builder.not_(part) for part in _parts(builder, bits)])


def _shifted(builder: Any, like: Any, value: Any, first: Any) -> Any:
    """`value << first`, as wide as `like`. Its bits must all land in the same 64-bit word."""
    if not isinstance(like.type, ir.VectorType):
        return builder.shl(builder.zext(value, like.type), builder.zext(first, like.type))
    # PTX's own shift gives zero for an amount outside 0 to 63, which is right for the other words.
    # NVVM cannot see into inline assembly, so it cannot turn `~(1 << k)` into a faulty rotation.
    shift = ir.FunctionType(INT64, [INT64, _INT32])
    value, first = builder.zext(value, INT64), builder.trunc(first, _INT32)
    amounts = [builder.sub(first, _INT32(64 * k)) for k in range(like.type.count)]
    parts = [
        builder.asm(shift, "shl.b64 $0, $1, $2;", "=l,l,r", [value, amount], side_effect=False)
        for amount in amounts
    ]
    return _from_parts(builder, like, parts)


def _singleton(builder: Any, like: Any, member: Any) -> Any:
    return _shifted(builder, like, INT64(1), member)


for _symbol in (operator.and_, operator.iand):
    _define_operator(_symbol, 2, ir.IRBuilder.and_)
for _symbol in (operator.or_, operator.ior):
    _define_operator(_symbol, 2, ir.IRBuilder.or_)
for _symbol in (operator.xor, operator.ixor):
    _define_operator(_symbol, 2, ir.IRBuilder.xor)
_define_operator(operator.invert, 1, _complement)
_define_operator(bool, 1, _is_nonempty, types.boolean)
_define_operator(operator.not_, 1, lambda b, bits: b.not_(_is_nonempty(b, bits)), types.boolean)


@lower_builtin("getiter", _BitsType)
def _lower_iteration(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
    return cgutils.alloca_once_value(builder, args[0])


@iternext_impl(RefType.UNTRACKED)
def _lower_next(_context: Any, builder: Any, _signature: Any, args: Any, result: Any) -> None:
    left = builder.load(args[0])
    result.set_valid(_is_nonempty(builder, left))
    with builder.if_then(_is_nonempty(builder, left)):
        result.yield_(_lowest(builder, left))
        builder.store(_without_lowest(builder, left), args[0])


_lower_next.__module__ = __name__  # numba-cuda skips functions from Numba's own modules.
lower_builtin("iternext", _MembersType)(_lower_next)


def _define_function(emit: Callable[..., Any], result: Any = None) -> Any:
    @intrinsic
    def of_a_set(_context: Any, bits: Any) -> Any:
        return (result or bits)(bits), lambda _c, builder, _s, args: emit(builder, *args)

    return of_a_set


size_of = _define_function(_size, types.int64)  # It also counts the bits of an int64.
lowest = _define_function(_lowest, types.int64)  # The set must not be empty.
without_lowest = _define_function(_without_lowest)
empty_like = _define_function(lambda _builder, bits: bits.type(None))


@intrinsic
def singleton(_context: Any, like: Any, member: Any) -> Any:
    """The set of one member, as wide as `like`."""
    return like(like, types.int64), lambda _c, builder, _s, args: _singleton(builder, *args)


@intrinsic
def from_word(_context: Any, like: Any, word: Any, first: Any) -> Any:
    """The set `word << first`, as wide as `like`, for a 32-bit word and a multiple of 32."""
    signature = like(like, types.uint32, types.int64)
    return signature, lambda _c, builder, _s, args: _shifted(builder, *args)


@intrinsic
def contains(_context: Any, bits: Any, member: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _is_nonempty(builder, builder.and_(args[0], _singleton(builder, *args)))

    return types.boolean(bits, types.int64), emit


@intrinsic
def width_of(_context: Any, sets: Any) -> Any:
    """The number of bits in each set of a span."""
    return types.int64(sets), lambda *_arguments: INT64(sets.element.bitwidth)


@functools.cache
def sets_of_width(width: int, on_gpu: bool = False) -> Any:
    """A function that views a span of 64-bit words as one of sets. Align the span to 16 bytes."""
    bits = _BitsType(width, in_words=on_gpu and width > 64)

    @intrinsic
    def as_sets(_context: Any, words: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            size = builder.udiv(builder.extract_value(args[0], 1), INT64(width // 64))
            return builder.insert_value(args[0], size, 1)

        return type(words)(bits)(words), emit

    return as_sets
