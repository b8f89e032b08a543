"""The launches that update a Verlet list on a GPU, in order."""

from ...._arrays.device import DeviceArray
from ...._runtime.cuda.intrinsics import WARP
from ...core.verlet_state import too_few_slots
from ...inputs.call import Call
from ...inputs.options import without
from ...inputs.shape_check import read_stand_ins
from ..arguments import STATE_FIELDS, ZeroWidthCall, bind
from ..faults import checked_status
from ..launch_plan import LaunchPlan
from ..phases.cumsum import chunk_threads
from ..records import ANY_NEEDS_REBUILD, AS_ENTRIES, COUNT, ENTRIES, NEARBY_CLUSTERS, PACKED, WRITE
from ..regions import Regions
from ..scratch import SYSTEMS
from ..search import CudaSearch
from . import build, check, wraps

# These apply to the pairs of each step, and not to the candidates.
_APPLIED_LATER = (
    "half",
    "sort",
    "exclude",
    "nearest",
    "tie_tolerance",
    "vectors",
    "distances",
    "index_dtype",
)
_ENTRIES_PER_THREAD = 16  # of those that move entries


def candidate_search(call: Call) -> Call:
    """The search that finds the candidates. The kernels add the skin to its cutoff."""
    arguments, cutoff = without(call.arguments, _APPLIED_LATER), call.arguments["cutoff"]
    arguments["cutoff"] = max(cutoff) if isinstance(cutoff, tuple) else cutoff
    return ZeroWidthCall.of(arguments, call)


class VerletUpdatePlan(LaunchPlan):
    updates_verlet = True

    def __init__(self, call: Call, skin: float, keeps_candidates: bool) -> None:
        self.keeps_candidates = keeps_candidates
        state = call.verlet_state  # its sizes are a part of the kind of call
        assert state is not None
        self._capacity, self._is_batch = len(state["entries"]), len(state["valid"]) > 1
        read_stand_ins(call)  # this also checks the options that the candidates leave out
        search = candidate_search(call)
        super().__init__(search, *read_stand_ins(search))
        self.jobs[0].set(**{"verlet.capacity": self._capacity, "rules.skin": skin})

    def _own_regions(self) -> Regions:
        return {
            "verlet.statuses": SYSTEMS,
            **{f"verlet.next_ranges.{name}": SYSTEMS for name in ("begins", "needed", "valid")},
            "verlet.saved_begins": SYSTEMS,
            "verlet.saved": self._capacity * self._is_batch,
        }


def update_state(
    search: CudaSearch, call: Call, arrays: dict[str, DeviceArray], force: DeviceArray
) -> None:
    """Write the new state to `arrays`. The old one is first copied there, unless it is the same."""
    assert call.verlet_state is not None
    stream, job, launch_plan = search.stream, search.jobs[0], search.launch_plan
    launch, atoms, systems = stream.launch, search.atoms, search.systems
    for name, array in arrays.items():
        earlier = call.verlet_state[name]
        if earlier.address != array.address:
            stream.copy(array.address, earlier.address, array.nbytes)
        bind(job, STATE_FIELDS[name], array.address, array.dtype)
    bind(job, "verlet.force", force.address, force.dtype)
    job["out.form"], job["out.layout"] = AS_ENTRIES, PACKED

    search.start()
    search.read_inputs()
    launch(check.check_cells, systems, job)
    launch(check.check_displacements, atoms, job)
    assert isinstance(launch_plan, VerletUpdatePlan)
    if not launch_plan.keeps_candidates:
        if launch_plan.check:
            checked_status(search)
        stream.clear(arrays["jumped"].address, 1)
        launch(wraps.store_wraps_and_references, max(atoms, systems), job)
        return
    # A checked call waits for the device anyway, so it can skip a rebuild that no system needs.
    if launch_plan.check and not search.status()[ANY_NEEDS_REBUILD]:
        launch(build.store_rebuilt, systems, job)
        return
    capacity = job["verlet.capacity"]
    moving = max(capacity // _ENTRIES_PER_THREAD, WARP * systems) * (systems > 1)
    search.build_index()
    _find_entries(search, COUNT)
    launch(build.place_entries, max(chunk_threads(atoms, search.chunk_bits), moving), job)
    if launch_plan.check and (total := int(checked_status(search)[ENTRIES])) > capacity:
        raise too_few_slots(capacity, total, call.arguments["half"])
    launch(build.store_rebuilt, max(atoms, systems, moving), job)
    _find_entries(search, WRITE)


def _find_entries(search: CudaSearch, action: int) -> None:
    job = search.jobs[0]
    if search.launch_plan.strategy.method != NEARBY_CLUSTERS:
        search.scan(job, action)
    else:
        job["out.action"], job["verlet.writes"] = COUNT, action == WRITE
        search.stream.launch(build.pair_clusters, search.atoms + WARP * search.systems, job)
