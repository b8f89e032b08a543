"""What the bindings ask of a GPU."""

from collections.abc import Callable

from ..._arrays.device import DeviceArray
from ..._runtime.cuda.driver import Limits, Stream
from ...errors import InputError, VicinalError
from ..calls import Arguments
from ..procedures import REFRESH
from . import procedures
from .arguments import as_search
from .blueprint import Blueprint
from .faults import checked_sizes
from .search import Search

_OLDEST_CAPABILITY = (7, 0)  # whose lanes can vote and wait for each other


def obstacle(blueprint: Blueprint, limits: Limits) -> str | None:
    """Why such a search cannot be launched on a device, if it cannot."""
    if blueprint.scratch_bytes > limits.memory_bytes:
        return (
            f"needs {blueprint.scratch_bytes / 1e9:.3g} GB of scratch memory, "
            f"but the GPU has {limits.memory_bytes / 1e9:.3g} GB"
        )
    return None


def check_launch(blueprint: Blueprint, stream: Stream) -> None:
    limits = stream.gpu.limits
    if limits.capability < _OLDEST_CAPABILITY:
        raise VicinalError(
            "this GPU has compute capability {}.{}, but 7.0 is needed".format(*limits.capability)
        )
    if (why := obstacle(blueprint, limits)) is not None:
        remedy = "lower nearest" if blueprint.nearest else "split the batch, or use another method"
        raise InputError(f"{blueprint.strategy} {why}; {remedy}")
    for layout in blueprint.layouts:
        slots = (layout.size or 0) * (blueprint.extents.rows if layout.matrix else 1)
        if slots * blueprint.bytes_per_pair > limits.memory_bytes:
            raise InputError(f"{layout.size_name} of {layout.size} slots does not fit in memory")


def run(
    blueprint: Blueprint,
    arguments: Arguments,
    stream: Stream,
    scratch: int,
    arrays_for: Callable[[int, int], dict[str, DeviceArray]],
) -> None:
    """`arrays_for(channel, size)` is asked once for the arrays of each cutoff's result."""
    search, layouts = _search(blueprint, arguments, stream, scratch), blueprint.layouts
    for channel, layout in enumerate(layouts):
        if layout.out is not None:
            search.attach(channel, arrays_for(channel, layout.size or 0))
    search.count()
    sizes = checked_sizes(search) if blueprint.check else [each.size or 0 for each in layouts]
    for channel, layout in enumerate(layouts):
        if layout.out is None:
            search.attach(channel, arrays_for(channel, sizes[channel]))
    search.write(sizes)


def run_procedure(
    blueprint: Blueprint,
    arguments: Arguments,
    stream: Stream,
    scratch: int,
    arrays: dict[str, DeviceArray],
) -> None:
    assert blueprint.procedure is not None
    arguments = as_search(blueprint.procedure, arguments)
    launch_all = procedures.refresh if blueprint.procedure == REFRESH else procedures.sums
    launch_all(_search(blueprint, arguments, stream, scratch), arguments, arrays)


def _search(blueprint: Blueprint, arguments: Arguments, stream: Stream, scratch: int) -> Search:
    if blueprint.check and stream.is_capturing:
        raise InputError(
            "a CUDA graph cannot wait for a check; pass check=False, with capacity=, width= or "
            "segments=, and read .ok after the replay"
        )
    return Search(blueprint, arguments, stream, scratch)
