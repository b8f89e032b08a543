"""The table of a search's scratch memory. The options choose the regions, and the sizes do not.

A region is named after the field of `CudaJob` that points to it, which gives its dtype. One that no
field points to, or whose field takes several dtypes, is listed as a count and a dtype. A name that
begins with "out." stands for one region for each cutoff. `plan` is the `LaunchPlan` being made.
"""

from typing import Any

import numpy as np

from . import records
from .phases.cumsum import MAX_CHUNKS
from .records import ALL_ATOMS, BINS_IF_LARGE, NEARBY_BINS, NEARBY_CLUSTERS, PACKED, SEGMENTED
from .scratch import ATOMS, EXCLUSIONS, ROWS, SYSTEMS, Count

Regions = dict[str, Count | int | tuple[Count | int, Any]]
# These are cleared too. They lie together, so that one copy reads them all.
STATUSES: Regions = {"status": records.STATUS_SIZE, "out.status": records.OUTPUT_STATUS_SIZE}


def _has_bins(plan: Any) -> bool:
    return plan.strategy.method in (ALL_ATOMS, NEARBY_BINS, BINS_IF_LARGE)


def cleared_regions(plan: Any) -> Regions:
    """Those that must start as zero. They lie together, so that one call clears them all."""
    job = plan.jobs[0]
    return {
        "systems.offsets": SYSTEMS + 1,
        "systems.extremes": SYSTEMS * records.EXTREMES_SIZE,
        "systems.integers": SYSTEMS * records.INTEGERS_SIZE,
        "batch.first_rows": ATOMS * plan.has_targets,
        "rules.first_links": ATOMS * (job["rules.exclusion_columns"] > 0),
        "rules.types_present": job["rules.type_count"],
        "lookup.bin_starts": (ATOMS + 1) * _has_bins(plan),
        "lookup.first_in_bin": ATOMS * _has_bins(plan),
        "lookup.bin_totals": MAX_CHUNKS * _has_bins(plan),
        "verlet.new_entries": SYSTEMS * plan.updates_verlet,
        "out.totals": MAX_CHUNKS,
        "out.system_status": SYSTEMS * records.SYSTEM_STATUS_SIZE,
    }


def other_regions(plan: Any, layout: int, slots: Count) -> Regions:
    """For the job of one cutoff, whose result has this layout and these slots."""
    has_clusters = plan.strategy.method == NEARBY_CLUSTERS
    sorted_atoms, sorted_rows = ATOMS * (has_clusters or plan.has_labels), ROWS * plan.sorts_rows
    moves_rows = plan.rebuilds and layout == PACKED
    regions: Regions = {
        "systems.reals": SYSTEMS * records.REALS_SIZE,
        "batch.atom_systems": ATOMS,
        "rules.type_rows": ATOMS * plan.has_types,
        "rules.next_links": 2 * EXCLUSIONS,
        "rules.nearest_lengths": ATOMS * plan.nearest,
        "rules.nearest_codes": ATOMS * plan.nearest,
        "lookup.unsorted_keys": sorted_atoms + sorted_rows,
        "lookup.order": ATOMS,
        "lookup.labels": ATOMS * plan.has_labels,
        "lookup.fractions": 3 * ATOMS,
        "lookup.wraps": 3 * ATOMS,
        "lookup.sites": 4 * ATOMS,
        "lookup.next_in_bin": ATOMS * _has_bins(plan),
        "lookup.atom_bins": ATOMS * _has_bins(plan),
        "lookup.boxes": 6 * (ATOMS / 32 + SYSTEMS) * has_clusters,
        "lookup.row_keys": sorted_rows,
        "lookup.row_order": sorted_rows,
        "spare sorted keys": (sorted_atoms, np.int64),
        "spare keys": (sorted_atoms + sorted_rows, np.int64),
        "spare order": (sorted_atoms + sorted_rows, np.int32),
        "spare sums": (MAX_CHUNKS, np.int64),
        "out.bounds": (SYSTEMS + 1) * (layout == SEGMENTED),
        "out.atom_counts": ATOMS,
        "out.needed": ROWS,
        "out.sums": (ATOMS if plan.updates_verlet else ROWS) + 1,
        "out.counts": ROWS,
        "out.starts": ROWS,
        "out.sources": ROWS * moves_rows,
    }
    if plan.has_queries:
        regions |= {
            "joined.positions": (3 * ATOMS, plan.real),
            "joined.idx": (ATOMS * plan.has_labels, np.int32),
            "joined.radii": (ATOMS * plan.has_radii, np.float64),
            "joined.types": (ATOMS * plan.has_types, np.int64),
            "joined.groups": (ATOMS * plan.has_groups, np.int64),
            "joined_targets": (ROWS, np.int32),
        }
    if moves_rows:
        regions |= {"out.previous.j": (slots, plan.index_dtype), "out.previous.shifts": 3 * slots}
        for name, width in plan.floats_per_pair.items():
            if width:
                regions[f"out.previous.{name}"] = width * slots, plan.real
    return regions
