"""The plans and the launches of a count and of a histogram."""

from collections.abc import Callable

from ...._arrays.device import DeviceArray
from ...._runtime.cuda.intrinsics import WARP
from ...inputs.call import Call
from ...inputs.histogram import Binning
from ...inputs.request import Request
from ...inputs.shape_check import read_stand_ins
from ..arguments import ZeroWidthCall, bind
from ..faults import checked_status
from ..launch_plan import LaunchPlan
from ..records import COUNT
from ..regions import Regions
from ..scratch import ATOMS, SYSTEMS
from ..search import CudaSearch
from . import kernels

# Warps add to different copies of a histogram, so that few of them wait for the same counter.
_MAX_COPIES, _COUNTERS_IN_ALL_COPIES = 256, 2**17


class CountingPlan(LaunchPlan):
    def __init__(self, call: Call) -> None:
        search = ZeroWidthCall.of(call.arguments, call)
        super().__init__(search, *read_stand_ins(search))


class HistogramPlan(LaunchPlan):
    def __init__(self, call: Call, read_binning: Callable[[Request], Binning]) -> None:
        search = ZeroWidthCall.of(call.arguments, call)
        request, layouts = read_stand_ins(search)
        bins, self.type_count, _, max_count = read_binning(request)
        self.counters = self.type_count**2 * bins
        fitting = _COUNTERS_IN_ALL_COPIES // max(self.counters, 1)
        self._copies = min(1 << max(fitting.bit_length() - 1, 0), _MAX_COPIES)
        super().__init__(search, request, layouts)
        numbers = {"bins": bins, "type_count": self.type_count, "copies": self._copies}
        for name, number in (numbers | {"max_count": max_count}).items():
            self.jobs[0][f"histogram.{name}"] = number

    def _own_cleared_regions(self) -> Regions:
        return {
            "histogram.partial_counts": self._copies * self.counters,
            "histogram.repeats": ATOMS,
            "histogram.atoms_by_type": SYSTEMS * self.type_count,
            "histogram.rows_by_type": SYSTEMS * self.type_count,
        }


def count_neighbors(search: CudaSearch, outputs: list[dict[str, DeviceArray]]) -> None:
    search.prepare_without_storing()
    search.select_nearest()
    for job, arrays in zip(search.jobs, outputs, strict=True):
        bind(job, "out.row_metadata.counts", arrays["counts"].address, arrays["counts"].dtype)
        search.scan(job, COUNT)
        search.stream.launch(kernels.write_counts, search.rows, job)
    if search.launch_plan.check:
        checked_status(search)


def count_lengths(
    plan: HistogramPlan, search: CudaSearch, arrays: dict[str, DeviceArray | None]
) -> None:
    """`arrays` holds the outputs and the types, by their fields in the job's `Histogram`."""
    launch, job = search.stream.launch, search.jobs[0]
    for name, array in arrays.items():
        if array is not None:
            field = f"histogram.{name.lstrip('_')}"
            bind(job, field, array.address, array.dtype)
            search.given[0][field] = array
    query_types = arrays["query_types"]
    job["histogram.query_types_stride"] = 0 if query_types is None else query_types.ndim
    search.prepare_without_storing()
    launch(kernels.count_types, max(search.atoms, search.rows), job)
    search.select_nearest()
    search.scan(job, COUNT, kernel=kernels.HISTOGRAM_SCANS[search.scans.general])
    launch(kernels.sum_copies, WARP * plan.counters, job)
    launch(kernels.finish_histogram, max(WARP * plan.type_count**2, job["histogram.bins"] + 1), job)
    if plan.check:
        checked_status(search)
