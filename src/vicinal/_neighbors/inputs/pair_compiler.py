"""Compiling a pair function for the host, and telling its author why that failed on any device."""

import contextlib
import dis
import re
from collections.abc import Iterator
from typing import Any

import numba
from numba import types
from numba.core import ir, rewrites

from ..._runtime.functions import is_users, quoted_line, rebound
from ..._runtime.numba import integer_checks
from ..._runtime.numba.pipeline import HELPERS
from ...errors import InputError
from .pair_functions import PairFunction

_COLORS = re.compile(r"\x1b\[[\d;]*m")
_PLACE = re.compile(r'File "([^"]+)", line (\d+)')
_LOWERED = re.compile(r'During: lowering ".*" at (.+) \((\d+)\)')
_NUMBA_FOLDER = numba.__path__[0]
_NOISE = ("Failed in ", "Internal error at", "During:")


def for_host(value: Any) -> Any:
    """Division by zero gives inf or NaN, as in NumPy. An index out of range raises."""
    if not is_users(value) or value in HELPERS:
        return value
    compile_ = numba.njit(error_model="numpy", boundscheck=True, forceinline=True)
    return compile_(rebound(value, for_host))


integer_checks.install(rewrites, ir, for_host)


@contextlib.contextmanager
def explaining(pair_fn: PairFunction, columns: int, device: str) -> Iterator[None]:
    """Turns a failure to compile a kernel that holds the function into an error about that."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if "numba" not in type(error).__module__:
            raise
        raise _diagnosis(pair_fn, columns) or _failure(pair_fn, columns, device, error) from None


def _diagnosis(pair_fn: PairFunction, columns: int) -> InputError | None:
    """Compile the function on its own, since Numba's errors are then far shorter."""
    row = types.Tuple([types.float64] * columns)
    kinds = {"vector": types.UniTuple(types.float64, 3), "params_i": row, "params_j": row}
    names = (*pair_fn._leading, *["cutoff"] * pair_fn._takes_cutoff)
    arguments = tuple(kinds.get(name, types.float64) for name in names)
    try:
        *_, signatures = for_host(pair_fn._plain()).get_call_template(arguments, {})[0].cases
    except Exception as error:
        return _failure(pair_fn, columns, "", error)
    if _is_like(signatures.return_type, "vector" in names):
        return None
    code = pair_fn.function.__code__
    return InputError(
        f"{code.co_name} must return {pair_fn._returns}, but returns {signatures.return_type}\n"
        + quoted_line(code.co_filename, code.co_firstlineno)
    )


def _is_like(returned: Any, with_force: bool) -> bool:
    def are_numbers(kinds: Any, count: int) -> bool:
        real = types.Float, types.Integer
        return len(kinds) == count and all(isinstance(kind, real) for kind in kinds)

    if not isinstance(returned, types.BaseTuple) or len(returned) != 2:
        return False
    if not with_force:
        return are_numbers(returned, 2)
    force = returned[1]
    is_force = are_numbers(force, 3) if isinstance(force, types.BaseTuple) else False
    return are_numbers([returned[0]], 1) and (is_force or isinstance(force, types.Array))


def _failure(pair_fn: PairFunction, columns: int, device: str, error: Exception) -> InputError:
    code, text = pair_fn.function.__code__, _COLORS.sub("", str(error))
    # Numba names the innermost place first, and shortens paths.
    places = [(code.co_filename, code.co_firstlineno)]
    places += [(code.co_filename, int(line)) for line in re.findall(r"Line: (\d+)", text)]
    for path, line in reversed(_PLACE.findall(text)):
        if "site-packages" not in path and "_neighbors" not in path:
            own = code.co_filename.endswith(path.lstrip("./"))
            places.append((code.co_filename if own else path, int(line)))
    lowered = [(path, int(line)) for path, line in _LOWERED.findall(text)]
    places += [place for place in lowered if not place[0].startswith(_NUMBA_FOLDER)][:1]
    for name in re.findall(r"name '(\w+)' is not defined", text):
        uses = [step.positions for step in dis.get_instructions(code) if step.argval == name]
        places += [(code.co_filename, use.lineno) for use in uses[:1] if use and use.lineno]
    lines = [line.strip() for line in text.partition('File "')[0].splitlines()]
    reasons = [line for line in lines if line and not line.startswith(_NOISE)][:3]
    return InputError(
        f"Numba cannot compile {code.co_name}{device}: {' '.join(reasons)}\n"
        f"{quoted_line(*places[-1])}\n{_advice(text, columns)}"
    )


def _advice(error: str, columns: int) -> str:
    if "NRT required" in error:
        return (
            "It cannot allocate memory: use tuples in place of lists and arrays, and raise "
            "exceptions with constant arguments only."
        )
    if "Int value is too large" in error:
        return "Its integers have 64 bits, so write this number as a float."
    advice = f"It gets floats, and tuples of floats: here {columns} in each row of params."
    if not columns:
        advice += " If it reads params, pass them."
    if "Module(" in error or "Untyped global" in error:
        advice += " Import a function of your own by name, and not through a module or an object."
    return advice
