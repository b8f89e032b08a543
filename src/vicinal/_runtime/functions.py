"""Copies of Python functions in which global and enclosed names refer to other values.

This is how one plain function serves several targets: the compiler for a GPU, for example, gets a
copy in which each function that it calls is replaced by the device version.
"""

import contextlib
import dis
import functools
import linecache
import os
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from . import sources

_PACKAGE = f"{sources.PACKAGE}{os.sep}"
USERS_CODE = "__vicinal_users_code__"  # a global that marks the copy of a pair function


def _names(code: CodeType, *opnames: str) -> Iterator[str]:
    """The names that such instructions read. `co_names` mixes globals and attributes."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in opnames)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant, *opnames)


@functools.cache
def _globals_and_attributes(code: CodeType) -> tuple[list[str], list[str]]:
    attributes = _names(code, "LOAD_ATTR", "LOAD_METHOD")
    return sorted(set(_names(code, "LOAD_GLOBAL"))), sorted(set(attributes))


def values_used(function: Any) -> dict[str, Any]:
    """What Numba takes as constants: globals, enclosed values, defaults and modules' attributes.

    Decorated functions are given as the plain functions behind them.
    """
    code, known = function.__code__, function.__globals__
    names, attributes = _globals_and_attributes(code)
    used = {name: known[name] for name in names if name in known}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable has no value yet
            used[name] = cell.cell_contents
    if function.__defaults__:
        used["defaults="] = function.__defaults__
    pending, modules = list(used.items()), set()
    for name, value in pending:
        if isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            pending += [(f"{name}.{a}", vars(value)[a]) for a in attributes if a in vars(value)]
        elif callable(value) and not isinstance(value, FunctionType):
            value = getattr(value, "__wrapped__", value)
        used[name] = value
    return used


def _converted(cell: CellType, convert: Callable[[Any], Any]) -> CellType:
    try:
        value = cell.cell_contents
    except ValueError:  # the variable has no value yet
        return cell
    return CellType(convert(value))


def rebound(function: Any, convert: Callable[[Any], Any], keeps_annotations: bool = True) -> Any:
    """A copy of the function, with `convert` applied to each global and enclosed value it uses.

    Python 3.14 evaluates annotations when they are copied, which may fail for a user's function.
    """
    known, code = function.__globals__, function.__code__
    names = *_names(code, "LOAD_GLOBAL"), USERS_CODE
    used = {name: convert(known[name]) for name in names if name in known}
    cells = [_converted(cell, convert) for cell in function.__closure__ or ()]
    scope = {"__name__": function.__module__} | used
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, tuple(cells))
    if keeps_annotations:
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


def is_users(value: Any) -> bool:
    """Whether this is a Python function that Numba does not know already."""
    return isinstance(value, FunctionType) and not str(value.__module__).startswith(
        ("numpy.", "numba.")
    )


def quoted_line(path: str, line: int) -> str:
    """A line of source, as a traceback shows it."""
    return f'  File "{path}", line {line}\n    {linecache.getline(path, line).strip()}'


def is_packaged(function: Any) -> bool:
    """Whether the function is part of vicinal. The kernel cache sees changes to no other source."""
    # The module's name is not enough, since `functools.wraps` copies it to a user's wrapper.
    is_ours = function.__code__.co_filename.startswith(_PACKAGE)
    return is_ours and str(function.__module__).startswith("vicinal.")
