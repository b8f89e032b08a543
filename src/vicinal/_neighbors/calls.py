"""A call on host arrays, given as a dictionary of its arguments."""

import functools
from typing import Any

from .layout import EXACT_LIST, Layout, read_layouts
from .request import SWITCHES, Request, SearchOptions

Arguments = dict[str, Any]
LAYOUT_NAMES = frozenset(("capacity", "width", "segments", "fill_value", "out", "rebuild", "check"))
DEFAULTS = dict.fromkeys(SWITCHES, False) | {"method": "auto"}  # the others are None
_REQUEST_NAMES = ("positions", "cutoff", "cell", "pbc", *SearchOptions.__annotations__)
_REQUEST_DEFAULTS = tuple(map(DEFAULTS.get, _REQUEST_NAMES))


def read_call(matrix: bool, arguments: Arguments) -> tuple[Request, list[Layout]]:
    get = arguments.get
    request = Request(*map(get, _REQUEST_NAMES, _REQUEST_DEFAULTS))
    if not matrix and LAYOUT_NAMES.isdisjoint(arguments):
        return request, [EXACT_LIST] * len(request.cutoffs)
    size = get("width" if matrix else "capacity")
    return request, read_layouts(
        request, matrix, size, get("segments"), get("fill_value"), get("out"), get("rebuild"),
        get("check", True),
    )  # fmt: skip


@functools.cache
def host_backend() -> Any:
    from .cpu import backend  # importing Numba takes longer than all else

    return backend
