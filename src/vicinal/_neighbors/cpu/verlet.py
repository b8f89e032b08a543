"""A Verlet list's candidates on the CPU: searching among them, and renewing stale ones."""

from typing import Any

import numpy as np

from ..._runtime import memory
from ..._runtime.native import element_dtype
from ..._runtime.simd import LANES
from ..drift import HOLDS, MOTION, STALE
from ..kept import CLUSTER_BITS, as_float64, roomy, too_few_slots
from ..request import Request
from . import faults, following, index, keeping, layers, listed
from .search import SITE_FIELDS, Search
from .state import LISTED, Kept

Arrays = dict[str, np.ndarray]
_OF_THE_UPDATE = {"cells", "rebuilt"}
# Rough nanoseconds, which only decide whether a phase is worth more threads.
_FOLLOW_ATOM, _TEST_ENTRY, _KEEP_ENTRY = 10, 1.0, 1.5


def among_candidates(request: Request, kept: Arrays) -> Search | None:
    """A search that is ready to scan; `None` if the candidates are not for these positions."""
    search = request.handover.pop() if request.handover else None
    if search is None:
        search, verdicts = _followed(request, kept, True)
        search.any_faulty = not kept["valid"].all()
        if (verdicts[kept["valid"]] == STALE).any() or (request.check and search.any_faulty):
            return None
    else:
        search.take_over(request)
    job, atoms = search.job, len(request.batch.positions)
    if job.any_reduced and (request.half or job.sorts):
        index.number_images_by_shift(search.systems(), search.buffer(job, "images"))
    following.place_images.run(search.address)
    job.expected_cost = _TEST_ENTRY * job.expected_pairs
    job.row_share, job.methods_used = request.rows / max(atoms, request.rows, 1), 0
    search.link_options()
    if _has_clusters(kept):
        job.gatherers[LISTED] = listed.gather.address
        job.expected_pairs = min(job.expected_pairs, 64.0 * atoms)  # which sizes the first block
    else:
        search.scanner = listed.scan
    return search


def _has_clusters(kept: Arrays) -> bool:
    return bool(as_float64(kept["frames"])[:, CLUSTER_BITS].any())


def _attach(search: Search, kept: Arrays) -> None:
    for name in kept.keys() - _OF_THE_UPDATE:
        array = np.ascontiguousarray(kept[name]).view(element_dtype(Kept, name))
        search.attach(search.job.kept, name, array)


def _followed(request: Request, kept: Arrays, places: bool) -> tuple[Search, np.ndarray]:
    search, batch = Search.acquire(), request.batch
    job, atoms, systems = search.job, len(batch.positions), batch.num_systems
    search.describe(request, max(request.cutoffs), None, request.rows)
    _attach(search, kept)
    verdicts, drifts, wrapped = np.zeros((3, systems), np.int64)
    for name, array in (("verdicts", verdicts), ("drift_bits", drifts), ("wrapped", wrapped)):
        search.attach(job.kept, name, array)
    search.attach(job.kept, "drifts", drifts.view(np.float64))
    search.reserve(job.kept, MOTION * systems, "motions")
    following.adopt_frames.run(
        search.address, job.sorts and not _has_clusters(kept), request.targets is None
    )
    if places:
        search.reserve(job.sites, atoms + LANES, *SITE_FIELDS)
        search.reserve(job, atoms, "queue", "hits", "slots")
        search.reserve(job, 4 * atoms, "wraps")
        search.reserve(job, 4 * job.image_total, "images")
        search.reserve(job, 4 * (atoms + 1), "records")
        search.reserve(job, 4 * job.image_total, "image_records")
        job.image_numbers = job.image_records  # type: ignore[assignment]
        job.records_slots = request.targets is not None
        search.attach(job.kept, "near_wraps", np.zeros(atoms, bool))
    search.run(following.follow_atoms, search.share_out(atoms, _FOLLOW_ATOM * atoms), places)
    return search, verdicts


def refresh(request: Request, options: dict[str, Any]) -> Arrays:
    """Candidates that hold for these positions. The arrays of the earlier ones are not written."""
    batch, kept = request.batch, request.candidates
    search, verdicts = _followed(request, kept, request.handover is not None)
    cells = np.zeros((batch.num_systems, 3, 3))
    if batch.cells is not None:
        cells[:] = batch.cells
    stale = (verdicts != HOLDS) | options["force"]
    if stale.any():
        search.release()
        kept = _rebuilt(request, kept, stale, options)
    elif request.handover is None:
        search.release()
    else:
        search.any_faulty = False
        request.handover.append(search)
    return kept | {"cells": cells.view(np.int32), "rebuilt": stale}


def _rebuilt(request: Request, kept: Arrays, stale: np.ndarray, options: dict[str, Any]) -> Arrays:
    batch, skin, clustered = request.batch, options["skin"], options["clustered"]
    wider = request.widened(skin, sort=(request.sort or request.nearest > 0) and not clustered)
    if not stale.all():
        wider.search_only(stale)
    search = Search.surveyed(wider)
    job, atoms = search.job, len(batch.positions)
    new = {name: kept[name].copy() for name in kept.keys() - _OF_THE_UPDATE - {"entries"}}
    _attach(search, kept | new)
    search.build_index(clustered or wider.targets is not None)
    if wider.targets is not None:
        search.hit_counts().fill(0)
    job.kept.skin = skin / job.cutoff
    if (
        not (clustered or job.sorts or job.refines or job.self_pairs)
        and job.kept.skin > layers.LEAST_SKIN
    ):
        job.layerer = layers.order_by_layer.address
    search.scan(None if wider.targets is None else wider.searched_atoms, False)

    search.attach(job.kept, "verdicts", stale.astype(np.int64))
    search.reserve(job, job.image_total, "image_places")
    keeping.describe_systems.run(search.address, skin, keeping.CLUSTER_BITS * clustered)
    cost = _KEEP_ENTRY * job.expected_pairs
    if clustered and atoms:
        threads, searched = search.share_out(atoms, cost), search.systems()["method"] >= 0
        longest = search.hit_counts()[0, searched.repeat(batch.sizes())].max(initial=0)
        for worker in search.workers[:threads]:
            search.reserve(worker, (2 * int(longest) + 1) << keeping.CLUSTER_BITS, "keys")
        search.run(keeping.pair_clusters, threads)

    total, slots = keeping.count_entries.run(search.address), len(kept["entries"])
    if total > slots and options["grows"]:
        slots = roomy(total)
        faults.check_fits(wider, slots // 4, total)
    if total > slots and request.check:
        raise too_few_slots(slots, total, request.half)
    new["entries"] = memory.empty((slots,), np.dtype(np.int32))
    new["entries"][0 if total > slots else total :] = 0  # a pickle must not hold stray memory
    search.attach(job.kept, "entries", new["entries"])
    earlier = map(np.ascontiguousarray, (kept["entries"], kept["begins"]))
    keeping.place_entries.run(search.address, slots, *earlier)
    search.run(keeping.write_entries, search.share_out(atoms, cost))
    search.release()
    return kept | new
