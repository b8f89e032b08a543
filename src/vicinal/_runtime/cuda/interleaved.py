"""Memory in which the arrays of 32 workers are interleaved, as CUDA does with local memory.

Entry `k` of one worker lies next to entry `k` of the next. Lanes that read the same field then
share a cache line, where separate arrays would cost a line for each lane.
"""

from typing import Any

from numba import types
from numba.core.datamodel import default_manager
from numba.extending import intrinsic, register_model

from ..numba.native import SpanType, window
from .intrinsics import WARP


class _InterleavedSpanType(SpanType):
    stride = WARP


register_model(_InterleavedSpanType)(type(default_manager[SpanType(types.int64)]))


@intrinsic
def _as_interleaved(_context: Any, span: Any) -> Any:
    kind = _InterleavedSpanType(span.element)
    return kind(span), lambda _context, _builder, _signature, args: args[0]


def interleaved_part(memory: Any, worker: int, size: int) -> Any:
    """A worker's `size` entries. `memory` must have room for a multiple of 32 workers."""
    column = worker & (WARP - 1)
    group = window(memory, (worker - column) * size, WARP * size)
    return _as_interleaved(window(group, column, size))
