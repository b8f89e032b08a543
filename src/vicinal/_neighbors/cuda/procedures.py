"""The launches of the procedures that `procedures.py` one folder up describes."""

from ..._arrays.device import DeviceArray
from ..._runtime.cuda.intrinsics import WARP
from ..calls import Arguments
from ..kept import too_few_slots
from . import keeping, pairwise
from .arguments import KEPT_FIELDS, bind
from .faults import checked_status
from .records import ANY_STALE, CLUSTER_TILE, COUNT, ENTRIES, PACKED, SUM, WRITE
from .search import Search

_NAN_BYTE = 0xFF
_MOST_NEIGHBORS = 2**21  # the survey refuses four times as many


def refresh(search: Search, arguments: Arguments, arrays: dict[str, DeviceArray]) -> None:
    """Works in `arrays`, after copying the candidates there unless they are the same."""
    stream, job, blueprint = search.stream, search.jobs[0], search.blueprint
    launch, atoms, systems = stream.launch, search.atoms, search.systems
    for name, array in arrays.items():
        earlier = arguments["candidates"][name]
        if earlier.address != array.address:
            stream.copy(array.address, earlier.address, array.nbytes)
        bind(job, KEPT_FIELDS[name], array.address, array.dtype)
    job["out.pairs.j"], job["out.layout"] = arrays["entries"].address, PACKED

    search.read_inputs()
    launch(keeping.judge_cells, systems, job)
    launch(keeping.judge_atoms, atoms, job)
    launch(keeping.leave_out_kept, systems, job)
    # A check waits for the device anyway, so it may as well save the launches.
    if not blueprint.check or search.status()[ANY_STALE]:
        search.build_index()
        _find_entries(search, COUNT)
        launch(keeping.count_entries, atoms, job)
        search.running_sums(job["kept.sums"], atoms)
        launch(keeping.measure_systems, systems, job)
        launch(keeping.find_room, 1, job)
        if blueprint.check and (total := int(checked_status(search)[ENTRIES])) > job["kept.room"]:
            raise too_few_slots(job["kept.room"], total, arguments["halved"])
        moved = max(job["kept.room"] // 16, WARP * systems) * (systems > 1)
        launch(keeping.save_entries, moved, job)
        launch(keeping.open_rows, max(moved, atoms), job)
        _find_entries(search, WRITE)
        launch(keeping.keep_systems, systems, job)
        launch(keeping.keep_rows, WARP * atoms, job)
    else:
        launch(keeping.keep_systems, systems, job)


def _find_entries(search: Search, action: int) -> None:
    job = search.jobs[0]
    if search.blueprint.method != CLUSTER_TILE:
        search.scan(job, action)
    else:
        job["out.action"], job["kept.writes"] = COUNT, action == WRITE
        search.stream.launch(keeping.pair_clusters, search.atoms + WARP * search.systems, job)


def sums(search: Search, _arguments: Arguments, arrays: dict[str, DeviceArray]) -> None:
    stream, job, atoms = search.stream, search.jobs[0], search.atoms
    for name, array in arrays.items():
        bind(job, f"pairing.{name}", array.address, array.dtype)
    job["most_pairs"] = float(_MOST_NEIGHBORS * atoms)
    search.read_inputs()
    search.build_index()
    if search.blueprint.check:
        checked_status(search)
    stream.clear(job["pairing.sums"], 8 * job["pairing.width"] * atoms, _NAN_BYTE)
    search.scan(job, SUM)
    stream.launch(pairwise.write_atoms, atoms, job)
    job["pairing.step"] = 1
    while job["pairing.step"] < atoms:
        stream.launch(pairwise.add_slots, atoms, job)
        job["pairing.step"] *= pairwise.FAN_IN
    stream.launch(pairwise.write_systems, search.systems, job)
