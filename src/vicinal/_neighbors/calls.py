"""A call on host arrays, given as a dictionary of its arguments."""

import functools
from collections.abc import Iterable
from typing import Any

from .kept import as_float64
from .layout import EXACT_LIST, Layout, by_cutoff, read_layouts
from .request import SWITCHES, Request, SearchOptions

Arguments = dict[str, Any]
LAYOUT_NAMES = frozenset(("capacity", "width", "segments", "fill_value", "out", "rebuild", "check"))
DEFAULTS = dict.fromkeys(SWITCHES, False) | {"method": "auto"}  # the others are None
_REQUEST_NAMES = (
    "positions",
    "cutoff",
    "cell",
    "pbc",
    *SearchOptions.__annotations__,
    "candidates",
    "handover",
)
_REQUEST_DEFAULTS = tuple(map(DEFAULTS.get, _REQUEST_NAMES))


def read_call(
    matrix: bool, arguments: Arguments, writes: bool = True
) -> tuple[Request, list[Layout]]:
    """Unless it `writes`, the memory of `out` is not looked at."""
    if "candidates" in arguments:
        arguments = arguments | {"cell": cell_of(arguments)}
    get = arguments.get
    request = Request(*map(get, _REQUEST_NAMES, _REQUEST_DEFAULTS))
    if not matrix and LAYOUT_NAMES.isdisjoint(arguments):
        return request, [EXACT_LIST] * len(request.cutoffs)
    size = get("width" if matrix else "capacity")
    return request, read_layouts(
        request, matrix, size, get("segments"), get("fill_value"), get("out"), get("rebuild"),
        get("check", True), writes,
    )  # fmt: skip


def check_keywords(caller: str, names: Iterable[str]) -> None:
    for name in names:
        if name not in SearchOptions.__annotations__:
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")


def cell_of(arguments: Arguments) -> Any:
    """Unless a call names one, it is the cell that its candidates were last used with."""
    if "cell" in arguments or "candidates" not in arguments:
        return arguments.get("cell")
    return as_float64(arguments["candidates"]["cells"])


def choices(matrix: bool, arguments: Arguments) -> list[tuple[Any, Any, Any]]:
    """The size, the segments and the `out` of each cutoff."""
    cutoff, size = arguments["cutoff"], arguments.get("width" if matrix else "capacity")
    count = len(cutoff) if isinstance(cutoff, tuple) else None
    return by_cutoff(count, matrix, size, arguments.get("segments"), arguments.get("out"))


@functools.cache
def host_backend() -> Any:
    from .cpu import backend  # importing Numba takes longer than all else

    return backend
