"""What the operations ask of a GPU: a launch plan, made from shapes alone, and the launches."""

from ..._arrays.device import Allocator, DeviceArray
from ..._runtime.cuda.driver import Limits, Stream
from ...errors import InputError, VicinalError, _MemoryLimitError
from ..inputs import messages
from ..inputs.call import Call
from ..inputs.layout import Layout
from ..inputs.request import Request
from ..inputs.shape_check import read_stand_ins
from .arguments import ZeroWidthCall
from .counting import launches
from .counting.launches import CountingPlan as CountingPlan
from .counting.launches import HistogramPlan as HistogramPlan
from .faults import checked_sizes
from .launch_plan import LaunchPlan
from .potential import evaluate
from .potential.evaluate import PotentialPlan as PotentialPlan
from .search import CudaSearch
from .verlet import update
from .verlet.update import VerletUpdatePlan as VerletUpdatePlan

DeviceArrays = dict[str, DeviceArray]
_OLDEST_CAPABILITY = (7, 0)  # the first with synchronizing warp intrinsics


def obstacle(plan: LaunchPlan, limits: Limits) -> str | None:
    """Why the search cannot run on a device, or `None` if it can."""
    if plan.scratch_bytes > limits.memory_bytes:
        return (
            f"needs {plan.scratch_bytes / 1e9:.3g} GB of scratch memory, "
            f"but the GPU has {limits.memory_bytes / 1e9:.3g} GB"
        )
    return None


def check_launch(plan: LaunchPlan, stream: Stream) -> None:
    limits = stream.gpu.limits
    if limits.capability < _OLDEST_CAPABILITY:
        raise VicinalError(
            "this GPU has compute capability {}.{}, but 7.0 is needed".format(*limits.capability)
        )
    if (why := obstacle(plan, limits)) is not None:
        remedy = "lower nearest" if plan.nearest else "split the batch, or use another method"
        raise InputError(f"{plan.strategy_name} {why}", remedy)
    for layout in plan.layouts:
        slots = (layout.size or 0) * (plan.extents.rows if layout.matrix else 1)
        if slots * plan.bytes_per_pair > limits.memory_bytes:
            raise _MemoryLimitError(
                f"{layout.size_name} of {layout.size} slots does not fit in memory"
            )


def plan_search(call: Call) -> LaunchPlan:
    request, layouts = read_stand_ins(call)
    plan = LaunchPlan(call, request, layouts)
    for layout in plan.layouts:
        if layout.size is None and not plan.check:
            size = "a list or a NumPy array as segments" if "segments" in call.arguments else None
            raise InputError(
                "check=False never reads from the GPU, so the result needs a fixed shape",
                f"pass {size or layout.size_name + '='}",
            )
    if "rebuild" in call.arguments:
        _check_same_rows(plan, request, layouts)
    return plan


def _check_same_rows(plan: LaunchPlan, request: Request, layouts: list[Layout]) -> None:
    """Check that a selective rebuild has the shapes of `out`. The kernels compare the values."""
    atoms = request.batch.num_atoms
    for layout in layouts:
        if layout.out._atom_count() != atoms:
            raise messages.other_rows("number of atoms")
        if layout.matrix and layout.out.fill_value != layout.padding_index(atoms):
            raise messages.other_rows("fill_value")
        if (layout.out._targets is None) != (request.targets is None):
            raise messages.other_rows("targets")
    if not plan.out_fits:
        raise messages.other_rows("batch")


def neighbors(
    plan: LaunchPlan, call: Call, stream: Stream, scratch: int, allocate: Allocator
) -> None:
    search, layouts = _search(plan, call, stream, scratch), plan.layouts
    sizes, reuses = [layout.size or 0 for layout in layouts], layouts[0].out is not None
    if reuses:
        for cutoff_index, size in enumerate(sizes):
            search.attach(cutoff_index, allocate(cutoff_index, size))
    search.count()
    if plan.check:
        sizes = checked_sizes(search)
    if not reuses:
        for cutoff_index, size in enumerate(sizes):
            search.attach(cutoff_index, allocate(cutoff_index, size))
    search.write(sizes)


def update_verlet(
    plan: LaunchPlan,
    call: Call,
    stream: Stream,
    scratch: int,
    state: DeviceArrays,
    force: DeviceArray,
) -> None:
    search = _search(plan, update.candidate_search(call), stream, scratch)
    update.update_state(search, call, state, force)


def sum_potential(
    plan: LaunchPlan, call: Call, stream: Stream, scratch: int, sums: DeviceArrays
) -> None:
    search = _search(plan, ZeroWidthCall.of(call.arguments, call), stream, scratch)
    evaluate.sum_potential(search, sums)


def count_neighbors(
    plan: LaunchPlan, call: Call, stream: Stream, scratch: int, outputs: list[DeviceArrays]
) -> None:
    search = _search(plan, ZeroWidthCall.of(call.arguments, call), stream, scratch)
    launches.count_neighbors(search, outputs)


def count_lengths(
    plan: HistogramPlan,
    call: Call,
    stream: Stream,
    scratch: int,
    arrays: dict[str, DeviceArray | None],
) -> None:
    search = _search(plan, ZeroWidthCall.of(call.arguments, call), stream, scratch)
    launches.count_lengths(plan, search, arrays)


def _search(plan: LaunchPlan, call: Call, stream: Stream, scratch: int) -> CudaSearch:
    if plan.check and stream.is_capturing:
        raise InputError(
            "a CUDA graph cannot wait for a check",
            "pass check=False, with capacity=, width= or segments=, and read .ok after the replay",
        )
    return CudaSearch(plan, call, stream, scratch)
