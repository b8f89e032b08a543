"""Updating a Verlet list on the CPU: check it, and rebuild the systems that need it."""

from typing import Any

import numpy as np

from ...._arrays.host import INT32, INT64
from ...._runtime.numba.native import element_dtype
from ...core.verlet_criterion import MOTION_SIZE, VALID
from ...core.verlet_state import (
    FOR_POTENTIALS,
    FOR_THE_CHECK,
    MAX_ENTRIES,
    RebuildRule,
    kernel_name,
    too_few_slots,
    with_headroom,
)
from ...inputs.request import Request
from .. import faults
from ..potential import evaluate, tiles
from ..records import SKIPPED, VerletArrays
from ..search import CpuSearch
from . import build, check

Arrays = dict[str, np.ndarray]
_LAST_UPDATE_KEYS = {"cells", "rebuilt"}
_TILE_KEYS = "ends", "layers", "order"
# Rough nanoseconds, which only decide whether a phase is worth more threads.
_PER_ATOM, _STORE_CANDIDATE = 5, 0.1
_CLUSTER_PAIR_BITS = 6  # with `cluster_tile`, a slot may stand for 8 × 8 candidates


def take_unusable_systems(request: Request) -> np.ndarray | None:
    """For a fresh search in place of a Verlet list's: the systems that must have no pairs."""
    state, request.verlet_state = request.verlet_state, None
    return None if state is None or request.check or state["valid"].all() else ~state["valid"]


def search_of_tiles(request: Request) -> CpuSearch | None:
    """A search that is ready for `tiles.scan_stored`, if the Verlet list has valid tiles."""
    state = request.verlet_state
    if state is None or not _has_fixed_exclusions(request):
        return None
    search, statuses, all_have_tiles = _with_checked_cells(request, state)
    is_usable = all_have_tiles and not (request.check and not state["valid"].all())
    if is_usable:
        _check_displacements(search, True)
    if not is_usable or (statuses[state["valid"]] != VALID).any():
        _release(search)
        return None
    job, order = search.job, np.ascontiguousarray(state["order"])
    if not state["valid"].all():  # such a system may never have been sorted
        is_valid = state["valid"].repeat(request.batch.sizes())
        order = np.where(is_valid, order, np.arange(len(order), dtype=INT32))
    search.attach(job.tiles, "order", order)
    job.methods_used = 0
    search.bind_options()
    return search


def _has_fixed_exclusions(request: Request) -> bool:
    """An exclusion with a shift names another image once an atom is wrapped."""
    return not request.exclusions or request.exclusions.shifts is None


def _attach(search: CpuSearch, state: Arrays) -> None:
    for key in state.keys() - _LAST_UPDATE_KEYS - {"slots"}:
        field = kernel_name(key)
        array = np.ascontiguousarray(state[key]).view(element_dtype(VerletArrays, field))
        search.attach(search.job.verlet, field, array)


def _release(search: CpuSearch) -> None:
    search.detach(search.job.verlet, "entries")  # which would count as memory of the search
    search.release()


def _with_checked_cells(request: Request, state: Arrays) -> tuple[CpuSearch, np.ndarray, bool]:
    """A search, each system's status, and whether all usable systems have tiles."""
    search, systems = CpuSearch.acquire(), request.batch.num_systems
    search.set_request(request, max(request.cutoffs), None, request.rows)
    _attach(search, state)
    statuses = np.empty(systems, INT64)
    search.attach(search.job.verlet, "statuses", statuses)
    search.reserve(search.job.verlet, MOTION_SIZE * systems, "motions")
    return search, statuses, check.check_cells.run(search.address)


def _check_displacements(search: CpuSearch, prepares_scan: bool) -> None:
    job, atoms = search.job, search.job.atom_count
    job.verlet.prepares_scan = prepares_scan
    if prepares_scan:
        search.reserve(job, 4 * atoms, "wraps")
        search.reserve(job, 4 * job.image_total, "images")
        search.longest_phase = job.expected_pairs
    search.run(check.check_displacements, search.split_into_tasks(atoms, _PER_ATOM * atoms))


def update_state(request: Request, rule: RebuildRule) -> Arrays:
    """A state that is valid for these positions. The arrays of the old state are not changed."""
    batch, state = request.batch, request.verlet_state
    assert state is not None
    search, statuses, _ = _with_checked_cells(request, state)
    _check_displacements(search, False)
    _release(search)
    cells = np.zeros((batch.num_systems, 3, 3))
    if batch.cells is not None:
        cells[:] = batch.cells
    needs_rebuild = (statuses != VALID) | rule.force
    new = _rebuilt(request, state, needs_rebuild, rule) if needs_rebuild.any() else state
    return new | {"cells": cells.view(np.int32), "rebuilt": needs_rebuild}


def _rebuilt(
    request: Request, state: Arrays, needs_rebuild: np.ndarray, rule: RebuildRule
) -> Arrays:
    """Search the flagged systems at `cutoff + skin`. The other systems keep their state."""
    wider = request.widened(rule.skin)
    if not needs_rebuild.all():
        wider.search_only(needs_rebuild)
    search = CpuSearch.surveyed(wider)
    job, atoms = search.job, search.job.atom_count
    stores_tiles = rule.purpose == FOR_POTENTIALS and wider.targets is None
    stores_tiles &= _has_fixed_exclusions(request)
    changed = "homes", "frames", "begins", "needed", "valid", *(_TILE_KEYS if stores_tiles else ())
    new = state | {name: state[name].copy() for name in changed}
    _attach(search, new)
    search.attach(job.verlet, "statuses", needs_rebuild.astype(INT64))
    build.store_search_cells.run(search.address, rule.skin)
    search.run(build.store_reference_positions, search.split_into_tasks(atoms, _PER_ATOM * atoms))

    counts = _count_candidates(search) if atoms and rule.purpose != FOR_THE_CHECK else 0
    slots = _fit(request, rule, new, needs_rebuild, counts)
    if stores_tiles or slots > len(state["entries"]):
        faults.check_fits(wider, slots // 4, slots)
        new["entries"] = np.zeros(slots, INT32)  # which takes no memory until it is written
        search.attach(job.verlet, "entries", new["entries"])
    old = np.ascontiguousarray(state["entries"]) if stores_tiles else None
    build.place_entries.run(search.address, slots, old, np.ascontiguousarray(state["begins"]))
    if stores_tiles and atoms:
        new["layers"][needs_rebuild.repeat(request.batch.sizes())] = 0
        _store_tiles(search, request)
    _release(search)
    return new


def _count_candidates(search: CpuSearch) -> np.ndarray:
    """For each system. These are the slots that it needs on any device."""
    wider, batch = search.request, search.request.batch
    search.build_index(wider.targets is not None)
    by_atom = search.hit_counts()[0]
    by_atom.fill(0)
    search.scan(None if wider.targets is None else wider.searched_atoms, True)
    totals = np.append(0, by_atom.cumsum(dtype=INT64))
    counts: np.ndarray = np.diff(totals[np.append(0, batch.sizes().cumsum())])
    counts[search.systems()["method"] == SKIPPED] = 0
    return counts


def _fit(
    request: Request, rule: RebuildRule, state: Arrays, rebuilt: np.ndarray, counts: Any
) -> int:
    """Set the slots that the rebuilt systems need, and return how many the list has."""
    slots, needed = len(state["entries"]), np.where(rebuilt, counts, state["needed"])
    if needed.sum() > slots and rule.grows:
        slots = with_headroom(int(needed.sum()))
    if needed.sum() > slots and rule.clustered:
        needed = np.where(rebuilt, -(-needed >> _CLUSTER_PAIR_BITS), needed)
    if needed.sum() > slots and request.check:
        raise too_few_slots(slots, int(needed.sum()), request.half)
    state["needed"][:] = np.minimum(needed, MAX_ENTRIES + 1)
    return slots


def _store_tiles(search: CpuSearch, request: Request) -> None:
    job, atoms = search.job, search.job.atom_count
    search.request.exclusions = request.exclusions
    job.selects = bool(job.selects or request.exclusions)
    search.bind_options()
    evaluate.number_by_sorted_index(search)
    job.tiles.sum_kernel, job.count_only = 0, False
    candidates, job.expected_pairs = job.expected_pairs, job.expected_pairs / 4  # as words of tiles
    threads = evaluate.split_into_blocks(search, job.expected_cost)
    search.run_scan(tiles.scan_new, threads, search.supply)
    build.place_tiles.run(search.address)
    cost = _PER_ATOM * atoms + _STORE_CANDIDATE * candidates
    search.run(build.store_tiles, search.split_into_tasks(atoms, cost))
