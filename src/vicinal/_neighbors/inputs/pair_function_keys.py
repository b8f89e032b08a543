"""The names by which Verlet lists and exported programs refer to pair functions.

A shipped potential has a fixed key. A user's function has its name and a hash of what it computes,
which is the same on every Python and survives edits to comments, docstrings and annotations. A sum
has the keys of its terms.
"""

import ast
import hashlib
import inspect
import linecache
import re
import tokenize
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ..._runtime.functions import is_packaged, is_users, rebound, values_used
from ...errors import InputError

# Numba never frees the functions' machine code either.
_by_key: dict[str, Any] = {}
_SUM, _BETWEEN_TERMS = "sum of ", " | "


def register(pair_fn: Any, key: str, aliases: Iterable[str]) -> str:
    """Returns the key, which gets a `+` for each earlier function that had the same one."""
    for alias in dict.fromkeys(aliases):
        _claim(pair_fn, alias)
    return _claim(pair_fn, key)


def _claim(pair_fn: Any, key: str) -> str:
    while _by_key.setdefault(key, pair_fn) is not pair_fn:
        key += "+"
    return key


def sum_key(terms: Iterable[Any]) -> str:
    return _SUM + _BETWEEN_TERMS.join([term._key for term in terms])


def function_with_key(key: str) -> Any:
    if key.startswith(_SUM):  # so only its terms need to be defined, and not the sum
        first, *others = [function_with_key(k) for k in key[len(_SUM) :].split(_BETWEEN_TERMS)]
        return first._plus(others)
    if key not in _by_key:
        name = re.sub(r"-[0-9a-f]{12}\+*$", "", key)
        raise InputError(
            f"this program uses the pair function {name}",
            "define or import it first, as it was when the program was made",
        )
    return _by_key[key]


class StoredKey(str):
    """A key from a file. It equals any key of the same function, once that is defined."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and _current(str(self)) == _current(str(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _current(key: str) -> str:
    return _by_key[key]._key if key in _by_key else key


def source_key(function: Any) -> str:
    return hashed_key(function.__module__, function.__qualname__, _content(function, ()))


def bytecode_key(function: Any) -> str:
    """The key in programs of formats 1 and 2, if they were exported with this Python."""
    code = function.__code__
    constants = [value for value in code.co_consts if not inspect.iscode(value)]
    rebound(function, lambda value: constants.append(value) if np.isscalar(value) else None, False)
    content = code.co_code, code.co_names, constants
    return hashed_key(function.__module__, function.__qualname__, content)


def hashed_key(module: str, name: str, content: object) -> str:
    return f"{module}.{name}-{hashlib.sha256(repr(content).encode()).hexdigest()[:12]}"


def _content(value: Any, callers: tuple[Any, ...]) -> Any:
    """Plain data that describes a function, or a value that it uses."""
    if isinstance(value, np.ndarray | np.generic):
        return hashlib.sha256(value.tobytes()).hexdigest() if value.dtype.kind != "O" else None
    if isinstance(value, tuple):
        return [_content(each, callers) for each in value]
    if not isinstance(value, FunctionType):
        return value if isinstance(value, bool | int | float | complex | str) else None
    if value in callers or not is_users(value):
        return None
    used = [(name, _content(each, (*callers, value))) for name, each in values_used(value).items()]
    body = value.__name__ if is_packaged(value) else _statements(value.__code__)
    return body, [(name, content) for name, content in used if content is not None]


def _statements(code: CodeType) -> Any:
    """The parameters and the body as normalized text. Without a source, the bytecode serves."""
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    try:
        block = "".join(inspect.getblock(lines))
        is_nested = block[0].isspace()
        first: Any = ast.parse("if True:\n" * is_nested + block).body[0]
        definition = first.body[0] if is_nested else first
    except (IndexError, SyntaxError, tokenize.TokenError):
        definition = None
    # The source of a lambda is its whole line, which may hold others.
    if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name:
        constants = [_statements(c) if inspect.iscode(c) else c for c in code.co_consts]
        return code.co_code, code.co_names, constants
    body = definition.body[ast.get_docstring(definition) is not None :]
    return code.co_varnames[: code.co_argcount], [ast.unparse(each) for each in body]
