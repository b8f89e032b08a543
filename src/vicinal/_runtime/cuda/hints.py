"""What a kernel may tell the optimizer."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def keep_loops_rolled(_context: Any) -> Any:
    """For a kernel with many short loops, whose unrolled counters would fill the registers."""

    def emit(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.none(), emit
