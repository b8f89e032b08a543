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
from ..records import ANY_NEEDS_REBUILD, CLUSTER_TILE, COUNT, ENTRIES, PACKED, WRITE
from ..search import CudaSearch
from . import build, check

# These apply to the pairs of each step, and not to the candidates.
_APPLIED_LATER = ("half", "sort", "nearest", "tie_tolerance", "vectors", "distances")


def candidate_search(call: Call) -> Call:
    """The search that finds the candidates. The kernels add the skin to its cutoff."""
    arguments, cutoff = without(call.arguments, _APPLIED_LATER), call.arguments["cutoff"]
    arguments["cutoff"] = max(cutoff) if isinstance(cutoff, tuple) else cutoff
    return ZeroWidthCall.of(arguments, call)


class VerletUpdatePlan(LaunchPlan):
    updates_verlet = True

    def __init__(self, call: Call, skin: float) -> None:
        assert call.verlet_state is not None
        self._skin, self._capacity = skin, len(call.verlet_state["entries"])
        read_stand_ins(call)  # this also checks the options that the candidates leave out
        search = candidate_search(call)
        super().__init__(search, *read_stand_ins(search))

    def _add_own_scratch(self) -> None:
        _, _, atoms, systems = self.extents
        self.jobs[0].set(
            **{"verlet.is_update": 1, "verlet.capacity": self._capacity, "rules.skin": self._skin}
        )
        for field in ("statuses", "next_ranges.begins", "next_ranges.needed", "next_ranges.valid"):
            self._add(f"verlet.{field}", systems)
        self._add("verlet.sums", atoms + 1)
        self._add("verlet.saved", self._capacity * (systems > 1))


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
    job["out.pairs.j"], job["out.layout"] = arrays["entries"].address, PACKED

    search.read_inputs()
    launch(check.check_cells, systems, job)
    launch(check.check_displacements, atoms, job)
    launch(check.skip_valid_systems, systems, job)
    # A checked call waits for the device anyway, so it can skip a rebuild that no system needs.
    if not launch_plan.check or search.status()[ANY_NEEDS_REBUILD]:
        search.build_index()
        _find_entries(search, COUNT)
        launch(build.count_entries, atoms, job)
        search.cumsum(job["verlet.sums"], atoms)
        launch(build.count_system_entries, systems, job)
        launch(build.place_entries, 1, job)
        if (
            launch_plan.check
            and (total := int(checked_status(search)[ENTRIES])) > job["verlet.capacity"]
        ):
            raise too_few_slots(job["verlet.capacity"], total, call.arguments["half"])
        moved = max(job["verlet.capacity"] // 16, WARP * systems) * (systems > 1)
        launch(build.save_entries, moved, job)
        launch(build.prepare_rows, max(moved, atoms), job)
        _find_entries(search, WRITE)
        launch(build.store_systems, systems, job)
        launch(build.store_rows, WARP * atoms, job)
    else:
        launch(build.store_systems, systems, job)


def _find_entries(search: CudaSearch, action: int) -> None:
    job = search.jobs[0]
    if search.launch_plan.method != CLUSTER_TILE:
        search.scan(job, action)
    else:
        job["out.action"], job["verlet.writes"] = COUNT, action == WRITE
        search.stream.launch(build.pair_clusters, search.atoms + WARP * search.systems, job)
