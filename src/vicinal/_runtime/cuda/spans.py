"""Spans of device memory, so that a CUDA kernel can call the CPU's helpers as they are."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.datamodel import default_manager
from numba.extending import intrinsic, lower_builtin, register_model

from ..numba.native import SpanType, emit_store, make_span
from .intrinsics import Pointer


class Region(NamedTuple):
    """How a span is passed to a CUDA kernel. `spans_of` turns it into a span."""

    start: Pointer[np.uint8]
    size: int  # in elements


class _WarpSpanType(SpanType):
    """Memory of a warp whose lanes all run the same code on the same values.

    Each store first waits for the warp, so that no lane changes what another has yet to read.
    """


register_model(_WarpSpanType)(type(default_manager[SpanType(types.int64)]))


@lower_builtin(operator.setitem, _WarpSpanType, types.int64, types.Any)
def _lower_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    mask = ir.IntType(32)
    barrier = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(ir.VoidType(), [mask]), "llvm.nvvm.bar.warp.sync"
    )
    builder.call(barrier, [mask(-1)])
    return emit_store(context, builder, signature, args)


@functools.cache
def spans_of(element: type, of_a_warp: bool = False) -> Any:
    """A device function that turns a `Region` into a span of this element type."""
    kind = (_WarpSpanType if of_a_warp else SpanType)(from_dtype(np.dtype(element)))

    @intrinsic
    def as_span(_context: Any, region: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return make_span(context, builder, kind, *cgutils.unpack_tuple(builder, args[0]))

        return kind(region), emit

    return as_span


@intrinsic
def of_one_lane(_context: Any, span: Any) -> Any:
    """A warp's span as a plain one, whose stores do not wait. Use it where lanes diverge."""
    return SpanType(span.element)(span), lambda _context, _builder, _signature, args: args[0]
