"""The scratch memory and the kernel parameters of a search, which shapes and constants decide."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.scalars import as_switch
from ..._runtime.cuda.parameters import Parameters, pointed_dtype
from ..core.verlet_criterion import MOTION_SIZE
from ..inputs.call import Call
from ..inputs.cutoffs import INFINITE_CUTOFF, TypeCutoffs
from ..inputs.layout import Layout, extents_of
from ..inputs.request import Request
from ..inputs.shape_check import outs_fit
from . import planner, records
from .arguments import bind, fields_of, host_values, parts_of, rank_of, shape_of, type_tables
from .phases.cumsum import MAX_CHUNKS
from .records import (
    ATOM_CENTRIC,
    CLUSTER_TILE,
    MATRIX,
    PACKED,
    PAIR_CENTRIC,
    SEGMENTED,
    UNBOUNDED,
    CudaJob,
)

_ALIGNMENT = 256


class Region(NamedTuple):
    """One array in the scratch memory."""

    offset: int
    size: int
    dtype: np.dtype


class LaunchPlan:
    """Made once for each kind of call, and then reused.

    The request and the layouts come from stand-ins, so only their shapes and options count. Each
    cutoff has its own job. A region's `owner` is a cutoff index, or `None` if all jobs share it.
    """

    updates_verlet = False  # if not, a call with a Verlet list scans it

    def __init__(self, call: Call, request: Request, layouts: list[Layout]) -> None:
        arguments, has_verlet_list = call.arguments, call.verlet_state is not None
        self.pair_fn, self.out_fits = request.pair_fn, outs_fit(call, request, layouts)
        self.columns = 0 if request.params is None else request.params.shape[1]
        self.scans_verlet = has_verlet_list and not self.updates_verlet
        self.matrix, self.has_many_cutoffs = layouts[0].matrix, request.has_many_cutoffs
        self.sorts, self.nearest = request.sort or request.nearest > 0, request.nearest
        self.check = as_switch("check", call.check)
        self.bytes_per_pair, self.real = request.bytes_per_pair, request.batch.positions.dtype
        evaluated = request.pair_fn is not None
        self._floats = {"vectors": 3 * request.vectors, "distances": int(request.distances)}
        self._floats |= {"energies": int(evaluated), "forces": 3 * evaluated}
        self.extents = extents_of(request, None)
        method, periodic = arguments.get("method", "auto"), request.batch.cells is not None
        self.strategy = planner.choose(
            "naive_scalar" if self.scans_verlet else method, self.extents, periodic
        )
        self.method = planner.STRATEGIES.index(self.strategy)
        # Whether `labels` needs its own sort. If not, it is the same array as `order`.
        self.sorts_labels = self.method >= ATOM_CENTRIC or has_verlet_list

        given = fields_of(call)
        self.layouts = [_layout(*each) for each in zip(layouts, given, strict=True)]
        self.jobs = [Parameters(CudaJob) for _ in layouts]
        self.regions: dict[tuple[str, int | None], Region] = {}
        self.scratch_bytes = 0
        self._add_constants(arguments["cutoff"], given)
        self._set_numbers(request, given)
        self._add_scratch(given[0])
        if request.params is not None:
            for job in self.jobs:
                job["pair_values.stride"] = self.columns * (len(request.params) > 1)
        if has_verlet_list:
            self._add("verlet.motions", MOTION_SIZE * self.extents.systems)
        self._add_own_scratch()
        self._is_scratch = [Parameters(CudaJob) for _ in layouts]
        for (field, owner), region in self.regions.items():
            for cutoff_index in range(len(layouts)) if owner is None else [owner]:
                if not field.startswith("spare"):
                    bind(self.jobs[cutoff_index], field, region.offset, region.dtype)
                    self._is_scratch[cutoff_index].set(**dict.fromkeys(parts_of(field)[0], 1))

    def jobs_at(self, scratch: int) -> list[Parameters]:
        """Copies of the jobs that point into the scratch memory at this address."""
        return [
            Parameters(CudaJob, job.words + scratch * moves.words)
            for job, moves in zip(self.jobs, self._is_scratch, strict=True)
        ]

    def _add(self, field: str, count: int, owner: int | None = None, dtype: Any = None) -> None:
        dtype = pointed_dtype(CudaJob, field) if dtype is None else np.dtype(dtype)
        self.regions[field, owner] = Region(self.scratch_bytes, count, dtype)
        self.scratch_bytes += (count * dtype.itemsize // self._alignment + 1) * self._alignment

    def _add_constants(self, cutoff: Any, given: list[dict[str, Any]]) -> None:
        """The statuses and the host's arguments come first, so that one copy sends them all."""
        values: dict[tuple[str, int | None], np.ndarray] = {}
        status = values["status", None] = np.zeros(records.STATUS_SIZE, np.int64)
        for cutoff_index in range(len(given)):
            values["out.status", cutoff_index] = np.zeros(records.OUTPUT_STATUS_SIZE, np.int64)
        if isinstance(cutoff, TypeCutoffs):
            values |= {(field, None): table for field, table in type_tables(cutoff).items()}
        for cutoff_index, fields in enumerate(given):
            for field, value in fields.items():
                key = field, cutoff_index if field.startswith("out.") else None
                if not (value is None or isinstance(value, DeviceArray) or key in values):
                    values[key] = host_values(field, value)
        lengths = [array[0] for (field, _), array in values.items() if field == "out.cutoff"]
        status.view(np.float64)[records.GIVEN_CUTOFF] = min(
            max(lengths, default=0.0), INFINITE_CUTOFF
        )

        self._alignment = 8
        for (field, owner), array in values.items():
            self._add(field, array.size, owner, array.dtype)
        self.constants = np.zeros(self.scratch_bytes // 8, np.int64)
        for key, array in values.items():
            offset = self.regions[key].offset
            self.constants.view(np.uint8)[offset : offset + array.nbytes] = array.ravel().view(
                np.uint8
            )
        self._alignment = _ALIGNMENT
        self.scratch_bytes += -self.scratch_bytes % _ALIGNMENT

    def _set_numbers(self, request: Request, given: list[dict[str, Any]]) -> None:
        _, rows, atoms, systems = self.extents
        shared = given[0]
        exclude = shared["rules.exclude"]
        exclusions = 0 if exclude is None else shape_of(exclude)[0]
        names, keys = (self.regions.get((f"rules.type_{part}", None)) for part in ("names", "keys"))
        has_pair_cutoffs = "rules.radii" in shared or "rules.types" in shared
        self.sorts_rows = any(layout.segment_ptr is not None for layout in self.layouts) and (
            shared["batch.targets"] is not None or shared["batch.batch_idx"] is not None
        )
        numbers = {
            "batch.atoms": atoms,
            "batch.systems": systems,
            "batch.rows": rows,
            "batch.cell_stride": 3 * (rank_of(shared["batch.cell"]) == 3),
            "batch.pbc_stride": 3 * (rank_of(shared["batch.pbc"]) == 2),
            "batch.pbc_axis_stride": rank_of(shared["batch.pbc"]) > 0,
            "batch.rebuild_stride": rank_of(shared["batch.rebuild"]),
            "rules.half": request.half,
            "rules.self_pairs": request.self_pairs,
            "rules.has_rules": bool(has_pair_cutoffs or exclusions or request.nearest),
            "rules.type_count": 0 if names is None else names.size + 1,
            "rules.type_key_count": 0 if keys is None else keys.size,
            "rules.exclusions": exclusions,
            "rules.exclusion_columns": shape_of(exclude)[1] if exclusions else 0,
            "rules.nearest": request.nearest,
            "lookup.method": self.method,
            "lookup.rows_sorted": self.sorts_rows,
        }
        for cutoff_index, (job, layout) in enumerate(zip(self.jobs, self.layouts, strict=True)):
            job.set(**numbers)
            job["out.cutoff_index"], job["out.reused"] = cutoff_index, layout.out is not None
            job["out.layout"] = kind_of(layout)
            job["out.size"] = UNBOUNDED if layout.size is None else layout.size
            job["out.fill_value"] = layout.padding_index(atoms)
            job["out.segments_stride"] = rank_of(given[cutoff_index]["out.segments"])

    def _add_scratch(self, given: dict[str, Any]) -> None:
        """The regions that must start as zero come first, so that one call clears them all."""
        (_, rows, atoms, systems), job, method = self.extents, self.jobs[0], self.method
        exclusions, labelled = job["rules.exclusions"], given["batch.batch_idx"] is not None
        self.cleared = self.scratch_bytes
        for field, count in {
            "systems.offsets": systems + 1,
            "systems.extremes": systems * records.EXTREMES_SIZE,
            "systems.integers": systems * records.INTEGERS_SIZE,
            "batch.first_rows": atoms * (given["batch.targets"] is not None),
            "rules.first_links": atoms * (exclusions > 0),
            "rules.types_present": job["rules.type_count"],
        }.items():
            self._add(field, count)
        for cutoff_index in range(len(self.layouts)):
            self._add("out.system_status", systems * records.SYSTEM_STATUS_SIZE, cutoff_index)
        self.cleared_bytes = self.scratch_bytes - self.cleared

        sorted_atoms = atoms * (method >= ATOM_CENTRIC or labelled)
        for field, count in {
            "systems.reals": systems * records.REALS_SIZE,
            "batch.atom_systems": atoms,
            "rules.type_rows": atoms * ("rules.types" in given),
            "rules.next_links": 2 * exclusions,
            "rules.nearest_lengths": atoms * self.nearest,
            "rules.nearest_codes": atoms * self.nearest,
            "lookup.unsorted_keys": max(atoms, rows * self.sorts_rows),
            "lookup.keys": sorted_atoms,
            "lookup.order": atoms,
            "lookup.labels": atoms * labelled,
            "lookup.fractions": 3 * atoms,
            "lookup.wraps": 3 * atoms,
            **{f"lookup.sites.{axis}": atoms for axis in "xyz"},
            "lookup.bin_starts": atoms * (method in (ATOM_CENTRIC, PAIR_CENTRIC)),
            "lookup.cell_tasks": atoms * (method == PAIR_CENTRIC),
            "lookup.boxes": 6 * (atoms // 32 + systems) * (method == CLUSTER_TILE),
            "lookup.row_keys": rows * self.sorts_rows,
            "lookup.row_order": rows * self.sorts_rows,
        }.items():
            self._add(field, count)
        if not self.sorts_labels:
            self.regions["lookup.labels", None] = self.regions["lookup.order", None]
        self._add("spare keys", max(sorted_atoms, rows * self.sorts_rows), dtype=np.int64)
        self._add("spare order", max(sorted_atoms, rows * self.sorts_rows), dtype=np.int32)
        self._add("spare sums", MAX_CHUNKS, dtype=np.int64)
        for cutoff_index, layout in enumerate(self.layouts):
            self._add_output(cutoff_index, layout, given["batch.rebuild"] is not None)

    def _add_own_scratch(self) -> None:
        """A subclass adds here what its operation needs beyond a search."""

    def _add_output(self, cutoff_index: int, layout: Layout, rebuilds: bool) -> None:
        _, rows, atoms, systems = self.extents
        moves_rows = rebuilds and kind_of(layout) == PACKED
        for field, count in {
            "bounds": (systems + 1) * (layout.segment_ptr is not None),
            "atom_counts": atoms,
            "stencil_counts": atoms * records.STENCIL * (self.method == PAIR_CENTRIC),
            "needed": rows,
            "sums": rows + 1,
            "counts": rows,
            "starts": rows,
            "sources": rows * moves_rows,
        }.items():
            self._add(f"out.{field}", count, cutoff_index)
        if moves_rows:
            assert layout.size is not None
            self._add("out.previous.j", layout.size, cutoff_index)
            self._add("out.previous.shifts", 3 * layout.size, cutoff_index)
            for name, width in self._floats.items():
                if width:
                    self._add(f"out.previous.{name}", width * layout.size, cutoff_index, self.real)


def kind_of(layout: Layout) -> int:
    return MATRIX if layout.matrix else PACKED if layout.segment_ptr is None else SEGMENTED


def _layout(layout: Layout, given: dict[str, Any]) -> Layout:
    """The layout as the plan stores it: `out` and `segment_ptr` only tell if there are any."""
    unknown = layout.out is None and isinstance(given["out.segments"], DeviceArray)
    return layout._replace(
        size=None if unknown else layout.size,
        out=None if layout.out is None else True,
        usable_segments=None,
    )
