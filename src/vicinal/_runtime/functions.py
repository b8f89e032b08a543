"""Copies of Python functions in which global and enclosed names refer to other values.

This is how one plain function serves several targets: the compiler for a GPU, for example, gets a
copy in which each function that it calls is replaced by the device version.
"""

import dis
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def _global_names(code: CodeType) -> Iterator[str]:
    """The globals that the code reads. `co_names` would include the names of attributes."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _converted(cell: CellType, convert: Callable[[Any], Any]) -> CellType:
    try:
        value = cell.cell_contents
    except ValueError:  # the variable has no value yet
        return cell
    return CellType(convert(value))


def rebound(function: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of the function, with `convert` applied to each global and enclosed value it uses."""
    known, code = function.__globals__, function.__code__
    used = {name: convert(known[name]) for name in _global_names(code) if name in known}
    cells = [_converted(cell, convert) for cell in function.__closure__ or ()]
    scope = {"__name__": function.__module__} | used
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, tuple(cells))
    copy.__annotations__ = function.__annotations__
    return copy


def substituted(function: Any, substitutes: dict[Any, Any]) -> Any:
    """A copy of the function that calls `substitutes[f]` in place of `f`, at any depth of calls."""

    @functools.cache
    def copy_of(original: Any) -> Any:
        if original in substitutes:
            return substitutes[original]
        changed: list[Any] = []

        def convert(value: Any) -> Any:
            if isinstance(value, FunctionType) and copy_of(value) is not value:
                changed.append(value)
                return copy_of(value)
            return value

        copy = rebound(original, convert)
        return copy if changed else original

    return copy_of(function)


def is_packaged(function: Any) -> bool:
    """Whether the function is part of vicinal. The kernel cache sees changes to no other source."""
    # The module's name is not enough, since `functools.wraps` copies it to a user's wrapper.
    is_ours = function.__code__.co_filename.startswith(_PACKAGE)
    return is_ours and str(function.__module__).startswith("vicinal.")
