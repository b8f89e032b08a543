"""Sets of small integers that kernels hold by value, each as one wide LLVM integer.

They have `&`, `|`, `^`, `~` and a truth value, and a loop takes their members in rising order.
The width is part of the type, so one helper serves every width.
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

from .native import INT64, is_for_gpu

Bits = Any  # how annotations spell a set


class _BitsType(types.IterableType):
    def __init__(self, bitwidth: int) -> None:
        self.bitwidth = bitwidth
        super().__init__(f"bits{bitwidth}")

    @property
    def iterator_type(self) -> Any:
        return _MembersType(self.bitwidth)


class _MembersType(types.SimpleIteratorType):
    def __init__(self, bitwidth: int) -> None:
        self.bitwidth = bitwidth
        super().__init__(f"members{bitwidth}", types.int64)


@register_model(_BitsType)
class _BitsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, bits: _BitsType) -> None:
        super().__init__(manager, bits, ir.IntType(bits.bitwidth))


@register_model(_MembersType)
class _MembersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, members: _MembersType) -> None:
        super().__init__(manager, members, ir.IntType(members.bitwidth).as_pointer())


def _define_operator(symbol: Any, arity: int, emit: Callable[..., Any], result: Any = None) -> None:
    def typed(first: Any, second: Any) -> Any:
        return (result or first) if isinstance(first, _BitsType) and first == second else None

    typer = typed if arity == 2 else lambda only: typed(only, only)
    type_callable(symbol)(lambda _context: typer)
    lower_builtin(symbol, *[_BitsType] * arity)(lambda _c, builder, _s, args: emit(builder, *args))


def _is_filled(builder: Any, bits: Any) -> Any:
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _narrowed(builder: Any, value: Any) -> Any:
    return value if value.type == INT64 else builder.trunc(value, INT64)


def _parts(builder: Any, bits: Any) -> list[Any]:
    """That can be counted at once: a GPU's compiler counts in 64 bits at most."""
    shifts = range(0, bits.type.width, 64)
    if not is_for_gpu(builder):
        return [bits]
    return [_narrowed(builder, builder.lshr(bits, bits.type(shift))) for shift in shifts]


def _size(builder: Any, bits: Any) -> Any:
    sizes = [_narrowed(builder, builder.ctpop(part)) for part in _parts(builder, bits)]
    return functools.reduce(builder.add, sizes)


def _lowest(builder: Any, bits: Any) -> Any:
    found = None
    for k, part in reversed(list(enumerate(_parts(builder, bits)))):
        own = builder.add(_narrowed(builder, builder.cttz(part, cgutils.true_bit)), INT64(64 * k))
        found = own if found is None else builder.select(_is_filled(builder, part), own, found)
    return found


def _rest(builder: Any, bits: Any) -> Any:
    return builder.and_(bits, builder.sub(bits, bits.type(1)))


def _only(builder: Any, like: Any, member: Any) -> Any:
    return builder.shl(like.type(1), builder.zext(member, like.type))


for _symbol in (operator.and_, operator.iand):
    _define_operator(_symbol, 2, ir.IRBuilder.and_)
for _symbol in (operator.or_, operator.ior):
    _define_operator(_symbol, 2, ir.IRBuilder.or_)
for _symbol in (operator.xor, operator.ixor):
    _define_operator(_symbol, 2, ir.IRBuilder.xor)
_define_operator(operator.invert, 1, ir.IRBuilder.not_)
_define_operator(bool, 1, _is_filled, types.boolean)
_define_operator(operator.not_, 1, lambda b, bits: b.not_(_is_filled(b, bits)), types.boolean)


@lower_builtin("getiter", _BitsType)
def _lower_iteration(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
    return cgutils.alloca_once_value(builder, args[0])


@iternext_impl(RefType.UNTRACKED)
def _lower_next(_context: Any, builder: Any, _signature: Any, args: Any, result: Any) -> None:
    left = builder.load(args[0])
    result.set_valid(_is_filled(builder, left))
    with builder.if_then(_is_filled(builder, left)):
        result.yield_(_lowest(builder, left))
        builder.store(_rest(builder, left), args[0])


_lower_next.__module__ = __name__  # numba-cuda leaves out what seems to be Numba's own
lower_builtin("iternext", _MembersType)(_lower_next)


def _define_function(emit: Callable[..., Any], result: Any = None) -> Any:
    @intrinsic
    def of_a_set(_context: Any, bits: Any) -> Any:
        return (result or bits)(bits), lambda _c, builder, _s, args: emit(builder, *args)

    return of_a_set


# This one takes an int64 too.
size_of = _define_function(_size, types.int64)
lowest = _define_function(_lowest, types.int64)  # of a set that is not empty
rest = _define_function(_rest)  # all but the lowest
empty_like = _define_function(lambda _builder, bits: bits.type(0))


@intrinsic
def only(_context: Any, like: Any, member: Any) -> Any:
    """The set of one member, as wide as `like`."""
    return like(like, types.int64), lambda _c, builder, _s, args: _only(builder, *args)


@intrinsic
def from_word(_context: Any, like: Any, word: Any, first: Any) -> Any:
    """The set whose members from `first` on are the bits of a 32-bit word."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.shl(*(builder.zext(each, args[0].type) for each in args[1:]))

    return like(like, types.uint32, types.int64), emit


@intrinsic
def has(_context: Any, bits: Any, member: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _is_filled(builder, builder.and_(args[0], _only(builder, *args)))

    return types.boolean(bits, types.int64), emit


@intrinsic
def width_of(_context: Any, sets: Any) -> Any:
    """How many members each set of a span has room for."""
    return types.int64(sets), lambda *_arguments: INT64(sets.element.bitwidth)


@functools.cache
def sets_of_width(width: int) -> Any:
    """A function that takes a span of 64-bit words, aligned to 16 bytes, as one of sets."""

    @intrinsic
    def as_sets(_context: Any, words: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            size = builder.udiv(builder.extract_value(args[0], 1), INT64(width // 64))
            return builder.insert_value(args[0], size, 1)

        return type(words)(_BitsType(width))(words), emit

    return as_sets
