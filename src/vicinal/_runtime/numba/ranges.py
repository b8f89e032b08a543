"""Loops over ranges that a helper computes one at a time, since kernels have no generators."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_args

from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from .compiler import helper

First = TypeVar("First")
Second = TypeVar("Second")
Range = TypeVar("Range")


class _RangesType(types.SimpleIteratorType):
    def __init__(self, step: Callable[..., Any], arguments: Any) -> None:
        self.step, self.arguments = step, arguments
        width = len(get_args(step.__annotations__["return"]))
        super().__init__(f"{step.__name__}{arguments}", types.UniTuple(types.int64, width))


@register_model(_RangesType)
class _RangesModel(models.StructModel):
    def __init__(self, manager: Any, loop: _RangesType) -> None:
        members = [("arguments", loop.arguments), ("last", types.EphemeralPointer(loop.yield_type))]
        super().__init__(manager, loop, members)


@lower_builtin("iternext", _RangesType)
@iternext_impl(RefType.UNTRACKED)
def _lower_next(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    loop, typing = signature.args[0], context.typing_context
    state, step = context.make_helper(builder, loop, args[0]), typing.resolve_value_type(loop.step)
    typed = step.get_call_type(typing, (*loop.arguments, loop.yield_type), {})
    values = [*cgutils.unpack_tuple(builder, state.arguments), builder.load(state.last)]
    found = context.get_function(step, typed)(builder, values)
    builder.store(found, state.last)
    result.set_valid(builder.icmp_signed("<", *cgutils.unpack_tuple(builder, found)[:2]))
    result.yield_(found)


def ranges(
    step: Callable[[First, Second, Range], Range],
) -> Callable[[First, Second], Iterable[Range]]:
    """Decorate `step(a, b, last)` so that a kernel can write `for begin, end in step(a, b)`.

    `step` returns the next range as a tuple: its begin, its end, and any further integers. `last`
    is the tuple that it returned before, or zeros at first. The first empty range ends the loop.
    """
    helper(step)

    @intrinsic
    def begin_loop(_context: Any, first: Any, second: Any) -> Any:
        loop = _RangesType(step, types.Tuple([first, second]))

        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            state = context.make_helper(builder, loop)
            state.arguments = context.make_tuple(builder, loop.arguments, args)
            zeros = context.get_constant_null(loop.yield_type)
            state.last = cgutils.alloca_once_value(builder, zeros)
            return state._getvalue()

        return loop(first, second), emit

    return begin_loop  # type: ignore[no-any-return]
