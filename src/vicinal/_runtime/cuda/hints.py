"""Hints that a CUDA kernel can give to the optimizer."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def keep_loops_rolled(_context: Any) -> Any:
    """Forbid loop unrolling, which uses up the registers in a kernel with many short loops."""

    def emit(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.none(), emit
