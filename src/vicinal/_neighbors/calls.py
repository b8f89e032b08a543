"""A call on host arrays, given as a dictionary of its arguments."""

import functools
from typing import Any

from .layout import EXACT_LIST, Layout, read_layouts
from .request import Request

Arguments = dict[str, Any]
LAYOUT_NAMES = frozenset(("capacity", "width", "segments", "fill_value", "out", "rebuild", "check"))


def read_call(matrix: bool, arguments: Arguments) -> tuple[Request, list[Layout]]:
    if not matrix and LAYOUT_NAMES.isdisjoint(arguments):
        request = Request(**arguments)
        return request, [EXACT_LIST] * len(request.cutoffs)
    options = dict(arguments)
    layout = {name: options.pop(name) for name in LAYOUT_NAMES.intersection(arguments)}
    request = Request(**options)
    size = layout.pop("width", layout.pop("capacity", None))
    return request, read_layouts(request, matrix, size, **layout)


@functools.cache
def host_backend() -> Any:
    from .cpu import backend  # importing Numba takes longer than all else

    return backend
