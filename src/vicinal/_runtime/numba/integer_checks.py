"""Checks that make users' compiled functions raise where an integer would differ from Python's.

Numba's integers have 64 bits and wrap silently, so `340**12` is wrong and `10**-3` is 0. After the
types are known, a check is put before each such operation. Arithmetic on floats is not touched.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from numba import types

from ...errors import InputError
from ..functions import USERS_CODE, quoted_line

_LIMIT = 9.2e18  # below 2**63 by more than the rounding of the checks, which use floats
_TOO_LARGE = "an integer does not fit in 64 bits", "make one of the numbers a float, as in 340.0"
_BAD_POWER = "an integer power is negative or does not fit in 64 bits", _TOO_LARGE[1]
_BAD_SHIFT = "a shift is not from 0 to 63, or does not fit in 64 bits", "use floats"
_BY_ZERO = "an integer is divided by zero", "test for that first"
_BAD_FLOAT = "a float is not finite, or does not fit in a 64-bit integer", "keep it a float"

_Rule = tuple[Callable[..., bool], tuple[str, str]]  # whether the operands are safe, and the error
_POWER: _Rule = (
    lambda a, b: (b >= 0 or abs(a) == 1) and abs(float(a)) ** float(b) < _LIMIT,
    _BAD_POWER,
)
_DIVISION: _Rule = (lambda a, b: b != 0, _BY_ZERO)
_OPERATORS: dict[Any, _Rule] = {
    operator.add: (lambda a, b: abs(float(a) + float(b)) < _LIMIT, _TOO_LARGE),
    operator.sub: (lambda a, b: abs(float(a) - float(b)) < _LIMIT, _TOO_LARGE),
    operator.mul: (lambda a, b: abs(float(a) * float(b)) < _LIMIT, _TOO_LARGE),
    operator.lshift: (lambda a, b: 0 <= b < 64 and abs(float(a)) * 2.0**b < _LIMIT, _BAD_SHIFT),
    operator.rshift: (lambda a, b: 0 <= b < 64, _BAD_SHIFT),
    **dict.fromkeys((operator.pow, pow), _POWER),
    **dict.fromkeys((operator.floordiv, operator.mod), _DIVISION),
}
_ONE_ARGUMENT: dict[Any, _Rule] = dict.fromkeys(
    (int, round, math.floor, math.ceil, math.trunc), (lambda x: abs(x) < _LIMIT, _BAD_FLOAT)
) | {sum: (lambda terms: abs(sum(terms, 0.0)) < _LIMIT, _TOO_LARGE)}


def _rule_for(value: Any, typemap: Any) -> tuple[_Rule | None, list[Any]]:
    """The rule for the right side of an assignment to an integer, and its operands."""
    kind = getattr(value, "op", None)
    if kind in ("binop", "inplace_binop"):
        function = value.fn if kind == "binop" else value.immutable_fn
        return _OPERATORS.get(function), [value.lhs, value.rhs]
    if kind == "unary" and value.fn is operator.neg:
        return (lambda a: abs(float(a)) < _LIMIT, _TOO_LARGE), [value.value]
    if kind == "call":
        rules = {1: _ONE_ARGUMENT, 2: _OPERATORS}.get(len(value.args), {})
        return rules.get(getattr(typemap[value.func.name], "typing_key", None)), value.args
    return None, []


def _is_numpy_unsigned(kind: Any) -> bool:
    """Those wrap in plain Python too. A literal is unsigned only because it is large."""
    return isinstance(kind, types.Integer) and not (kind.signed or isinstance(kind, types.Literal))


def _check(is_safe: Any, operands: int, message: str) -> Callable[..., None]:
    def check_one(x: Any) -> None:
        if not is_safe(x):
            raise InputError(message)

    def check_two(a: Any, b: Any) -> None:
        if not is_safe(a, b):
            raise InputError(message)

    return check_one if operands == 1 else check_two


def install(rewrites: Any, ir: Any, jit: Callable[[Any], Any]) -> None:
    """Add the checks to one target. Numba and numba-cuda each have their own two modules."""

    @rewrites.register_rewrite("after-inference")
    class CheckIntegers(rewrites.Rewrite):
        def __init__(self, state: Any) -> None:
            self._context = state.typingctx

        def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
            """Changes the block in place, since one returned by `apply` would be matched again."""
            if USERS_CODE in function.func_id.func.__globals__:
                for statement in list(block.body):
                    if type(statement).__name__ == "Assign":
                        self._add_check(block, statement, typemap, calltypes)
            return False

        def _add_check(self, block: Any, statement: Any, typemap: Any, calltypes: Any) -> None:
            if not isinstance(typemap[statement.target.name], types.Integer):
                return
            rule, operands = _rule_for(statement.value, typemap)
            if rule is None or any(_is_numpy_unsigned(typemap[each.name]) for each in operands):
                return
            place, (is_safe, (cause, remedy)) = statement.loc, rule
            message = f"{cause}; {remedy}\n{quoted_line(place.filename, place.line)}"
            check = jit(_check(jit(is_safe), len(operands), message))
            callee, nothing = (block.scope.make_temp(place) for _ in range(2))
            call = ir.Expr.call(callee, operands, (), place)
            typemap[callee.name] = self._context.resolve_value_type(check)
            typemap[nothing.name] = types.none
            operand_types = tuple(types.unliteral(typemap[each.name]) for each in operands)
            calltypes[call] = typemap[callee.name].get_call_type(self._context, operand_types, {})
            at = next(k for k, other in enumerate(block.body) if other is statement)
            block.body[at:at] = [
                ir.Assign(ir.Global("check", check, place), callee, place),
                ir.Assign(call, nothing, place),
            ]
