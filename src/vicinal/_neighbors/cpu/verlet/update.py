"""Updating a Verlet list on the CPU: check it, rebuild the systems that need it, prepare a scan."""

import numpy as np

from ...._runtime import pool
from ...._runtime.numba.native import element_dtype
from ...._runtime.numba.simd import LANES
from ...core.verlet_criterion import MOTION_SIZE, NEEDS_REBUILD, VALID
from ...core.verlet_state import (
    CLUSTER_BITS,
    RebuildRule,
    as_float64,
    kernel_name,
    too_few_slots,
    with_headroom,
)
from ...inputs.request import Request
from .. import faults
from ..records import VERLET_SCAN, VerletArrays
from ..search import SITE_FIELDS, CpuSearch
from . import build, check, scan, shells

Arrays = dict[str, np.ndarray]
_LAST_UPDATE_KEYS = {"cells", "rebuilt"}
# Rough nanoseconds, which only decide whether a phase is worth more threads.
_CHECK_ATOM, _TEST_ENTRY, _STORE_ENTRY = 10, 1.0, 1.5


def verlet_search(request: Request) -> CpuSearch | None:
    """A search that is ready to scan the request's Verlet list, or `None` if none is valid."""
    state = request.verlet_state
    if state is None:
        return None
    search, statuses = _checked(request, state, True)
    search.any_faulty = not state["valid"].all()
    if (statuses[state["valid"]] == NEEDS_REBUILD).any() or (request.check and search.any_faulty):
        return None
    return _ready_to_scan(search, state)


def _ready_to_scan(search: CpuSearch, state: Arrays) -> CpuSearch:
    request = search.request
    job, atoms = search.job, len(request.batch.positions)
    search.order_images()
    check.place_images.run(search.address)
    job.expected_cost = _TEST_ENTRY * job.expected_pairs
    job.row_fraction, job.methods_used = request.rows / max(atoms, request.rows, 1), 0
    search.bind_options(keeps_excesses=False)
    if _has_clusters(state):
        job.gather_kernels[VERLET_SCAN] = scan.gather.address
        job.expected_pairs = min(job.expected_pairs, 64.0 * atoms)  # this sizes the first block
    else:
        search.scan_kernel = scan.scan
    return search


def _has_clusters(state: Arrays) -> bool:
    return bool(as_float64(state["frames"])[:, CLUSTER_BITS].any())


def _attach(search: CpuSearch, state: Arrays) -> None:
    for key in state.keys() - _LAST_UPDATE_KEYS:
        field = kernel_name(key)
        array = np.ascontiguousarray(state[key]).view(element_dtype(VerletArrays, field))
        search.attach(search.job.verlet, field, array)


def _checked(request: Request, state: Arrays, prepares_scan: bool) -> tuple[CpuSearch, np.ndarray]:
    """Check the list against the request's positions. Returns a search and each system's status."""
    search, batch = CpuSearch.acquire(), request.batch
    job, atoms, systems = search.job, len(batch.positions), batch.num_systems
    search.set_request(request, max(request.cutoffs), None, request.rows)
    _attach(search, state)
    statuses, drifts, wrapped_atoms = np.zeros((3, systems), np.int64)
    for name, array in (
        ("statuses", statuses),
        ("drift_bits", drifts),
        ("wrapped_atoms", wrapped_atoms),
    ):
        search.attach(job.verlet, name, array)
    search.attach(job.verlet, "drifts", drifts.view(np.float64))
    search.reserve(job.verlet, MOTION_SIZE * systems, "motions")
    check.check_cells.run(
        search.address, job.sorts and not _has_clusters(state), request.targets is None
    )
    if prepares_scan:
        search.reserve(job.sites, atoms + LANES, *SITE_FIELDS)
        search.reserve(job, atoms, "queue", "hits", "sorted_indices")
        search.reserve(job, 4 * atoms, "wraps")
        search.reserve(job, 4 * job.image_total, "images")
        search.reserve(job, 4 * (atoms + 1), "site_records")
        search.reserve(job, 4 * job.image_total, "image_records")
        job.image_numbers = job.image_records  # type: ignore[assignment]
        job.stores_sorted_indices = request.targets is not None
        search.attach(job.verlet, "row_has_wraps", np.zeros(atoms, bool))
    search.run(
        check.check_displacements,
        search.split_into_tasks(atoms, _CHECK_ATOM * atoms),
        prepares_scan,
    )
    return search, statuses


def update_state(
    request: Request, rule: RebuildRule, prepares_scan: bool
) -> tuple[Arrays, CpuSearch | None]:
    """A state that is valid for these positions. The arrays of the old state are not changed.

    With `prepares_scan`, if nothing was rebuilt, it also returns a search that is ready to scan.
    """
    batch, state = request.batch, request.verlet_state
    assert state is not None
    search, statuses = _checked(request, state, prepares_scan)
    cells = np.zeros((batch.num_systems, 3, 3))
    if batch.cells is not None:
        cells[:] = batch.cells
    needs_rebuild = (statuses != VALID) | rule.force
    last_update = {"cells": cells.view(np.int32), "rebuilt": needs_rebuild}
    rebuilds = needs_rebuild.any()
    if prepares_scan and not rebuilds:
        search.any_faulty = False
        return state | last_update, _ready_to_scan(search, state)
    search.release()
    new = _rebuilt(request, state, needs_rebuild, rule) if rebuilds else state
    return new | last_update, None


def _rebuilt(
    request: Request, state: Arrays, needs_rebuild: np.ndarray, rule: RebuildRule
) -> Arrays:
    """Search the flagged systems at `cutoff + skin`. The other systems keep their entries."""
    batch, skin, clustered = request.batch, rule.skin, rule.clustered
    wider = request.widened(skin, sort=(request.sort or request.nearest > 0) and not clustered)
    if not needs_rebuild.all():
        wider.search_only(needs_rebuild)
    search = CpuSearch.surveyed(wider)
    job, atoms = search.job, len(batch.positions)
    new = {name: state[name].copy() for name in state.keys() - _LAST_UPDATE_KEYS - {"entries"}}
    _attach(search, state | new)
    job.cluster_atoms = clustered << build.CLUSTER_BITS
    search.build_index(clustered or wider.targets is not None)
    if wider.targets is not None:
        search.hit_counts().fill(0)
    job.verlet.skin = skin / job.cutoff
    if (
        not (clustered or job.sorts or job.selects or job.self_pairs)
        and job.verlet.skin > shells.MIN_SKIN
    ):
        job.shell_sorter = shells.sort_by_shell.address
    search.scan(None if wider.targets is None else wider.searched_atoms, False)

    search.attach(job.verlet, "statuses", needs_rebuild.astype(np.int64))
    search.reserve(job, job.image_total, "image_places")
    build.store_search_cells.run(search.address, skin, build.CLUSTER_BITS * clustered)
    cost = _STORE_ENTRY * job.expected_pairs
    if clustered and atoms:
        threads, searched = search.split_into_tasks(atoms, cost), search.systems()["method"] >= 0
        longest = search.hit_counts()[0, searched.repeat(batch.sizes())].max(initial=0)
        for worker in search.workers[:threads]:
            search.reserve(worker, (2 * int(longest) + 1) << build.CLUSTER_BITS, "keys")
        search.run(build.pair_clusters, threads)

    total, slots = build.count_entries.run(search.address), len(state["entries"])
    if total > slots and rule.grows:
        slots = with_headroom(total)
        faults.check_fits(wider, slots // 4, total)
    if total > slots and request.check:
        raise too_few_slots(slots, total, request.half)
    new["entries"] = pool.empty((slots,), np.dtype(np.int32))
    new["entries"][0 if total > slots else total :] = 0  # keeps uninitialised memory out of pickles
    search.attach(job.verlet, "entries", new["entries"])
    old = map(np.ascontiguousarray, (state["entries"], state["begins"]))
    build.place_entries.run(search.address, slots, *old)
    search.run(build.write_entries, search.split_into_tasks(atoms, cost))
    search.release()
    return state | new
