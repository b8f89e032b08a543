"""All of a search that shapes and constants decide: its scratch memory and its parameters."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.scalars import as_switch
from ..._runtime.cuda.parameters import Parameters, pointed_dtype
from ..calls import Arguments
from ..cutoffs import TypeCutoffs
from ..drift import MOTION
from ..layout import Layout, extents_of
from ..procedures import REFRESH, SUMS
from ..request import Request
from ..sums import CELL_SLOPES, WITH_CELL_SLOPES
from . import planner, records
from .arguments import bind, fields_of, host_values, parts_of, rank_of, shape_of, type_tables
from .prefix import MOST_CHUNKS
from .records import (
    ATOM_CENTRIC,
    CLUSTER_TILE,
    MATRIX,
    PACKED,
    PAIR_CENTRIC,
    SEGMENTED,
    UNBOUNDED,
    Job,
)

_ALIGNMENT = 256


class Region(NamedTuple):
    """Of the scratch memory."""

    offset: int
    size: int
    dtype: np.dtype


class Blueprint:
    """`request` and `layouts` come from stand-ins, so only their shapes and options count."""

    def __init__(
        self, request: Request, layouts: list[Layout], arguments: Arguments, procedure: str | None
    ) -> None:
        self.procedure, self.pair_fn = procedure, request.pair_fn
        self.columns = 0 if request.params is None else request.params.shape[1]
        self.is_listed = "candidates" in arguments and procedure != REFRESH
        self.matrix, self.several = layouts[0].matrix, request.several
        self.sorts, self.nearest = request.sort or request.nearest > 0, request.nearest
        self.check = as_switch("check", arguments.get("check", True))
        self.bytes_per_pair, self.real = request.bytes_per_pair, request.batch.positions.dtype
        evaluated = request.pair_fn is not None
        self._floats = {"vectors": 3 * request.vectors, "distances": int(request.distances)}
        self._floats |= {"energies": int(evaluated), "forces": 3 * evaluated}
        self.extents = extents_of(request, None)
        method, periodic = arguments.get("method", "auto"), request.batch.cells is not None
        self.strategy = planner.choose(
            "naive_scalar" if self.is_listed else method, self.extents, periodic
        )
        self.method = planner.STRATEGIES.index(self.strategy)
        # Otherwise grouping the atoms by system is all that their sort does.
        self.groups_apart = self.method >= ATOM_CENTRIC or "candidates" in arguments

        given = fields_of(self.matrix, arguments)
        self.layouts = [_layout(*each) for each in zip(layouts, given, strict=True)]
        self.jobs = [Parameters(Job) for _ in layouts]
        self.regions: dict[tuple[str, int | None], Region] = {}
        self.scratch_bytes = 0
        self._add_constants(arguments["cutoff"], given)
        self._set_numbers(request, given)
        self._add_scratch(given[0])
        self._add_for_loops(request, arguments)
        self._is_scratch = [Parameters(Job) for _ in layouts]
        for (field, owner), region in self.regions.items():
            for channel in range(len(layouts)) if owner is None else [owner]:
                if not field.startswith("spare"):
                    bind(self.jobs[channel], field, region.offset, region.dtype)
                    self._is_scratch[channel].set(**dict.fromkeys(parts_of(field)[0], 1))

    def jobs_at(self, scratch: int) -> list[Parameters]:
        return [
            Parameters(Job, job.words + scratch * moves.words)
            for job, moves in zip(self.jobs, self._is_scratch, strict=True)
        ]

    def _add(self, field: str, count: int, owner: int | None = None, dtype: Any = None) -> None:
        dtype = pointed_dtype(Job, field) if dtype is None else np.dtype(dtype)
        self.regions[field, owner] = Region(self.scratch_bytes, count, dtype)
        self.scratch_bytes += (count * dtype.itemsize // self._alignment + 1) * self._alignment

    def _add_constants(self, cutoff: Any, given: list[dict[str, Any]]) -> None:
        """The statuses and the arguments that are on the host come first, and are sent as one."""
        values: dict[tuple[str, int | None], np.ndarray] = {}
        status = values["status", None] = np.zeros(records.STATUS, np.int64)
        for channel in range(len(given)):
            values["out.status", channel] = np.zeros(records.OUTPUT_STATUS, np.int64)
        if isinstance(cutoff, TypeCutoffs):
            values |= {(field, None): table for field, table in type_tables(cutoff).items()}
        for channel, fields in enumerate(given):
            for field, value in fields.items():
                key = field, channel if field.startswith("out.") else None
                if not (value is None or isinstance(value, DeviceArray) or key in values):
                    values[key] = host_values(field, value)
        lengths = [array[0] for (field, _), array in values.items() if field == "out.cutoff"]
        status.view(np.float64)[records.GIVEN_CUTOFF] = max(lengths, default=0.0)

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
        names = self.regions.get(("rules.type_names", None))
        ruled = "rules.radii" in shared or "rules.types" in shared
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
            "rules.refines": bool(ruled or exclusions or request.nearest),
            "rules.type_count": 0 if names is None else names.size + 1,
            "rules.exclusions": exclusions,
            "rules.exclusion_columns": shape_of(exclude)[1] if exclusions else 0,
            "rules.nearest": request.nearest,
            "lookup.method": self.method,
            "lookup.rows_sorted": self.sorts_rows,
        }
        for channel, (job, layout) in enumerate(zip(self.jobs, self.layouts, strict=True)):
            job.set(**numbers)
            job["out.channel"], job["out.reused"] = channel, layout.out is not None
            job["out.layout"] = kind_of(layout)
            job["out.size"] = UNBOUNDED if layout.size is None else layout.size
            job["out.fill_value"] = layout.padding_index(atoms)
            job["out.segments_stride"] = rank_of(given[channel]["out.segments"])

    def _add_scratch(self, given: dict[str, Any]) -> None:
        (_, rows, atoms, systems), job, method = self.extents, self.jobs[0], self.method
        exclusions, labelled = job["rules.exclusions"], given["batch.batch_idx"] is not None
        self.cleared = self.scratch_bytes
        for field, count in {
            "systems.offsets": systems + 1,
            "systems.extremes": systems * records.EXTREMES,
            "systems.integers": systems * records.INTEGERS,
            "batch.first_rows": atoms * (given["batch.targets"] is not None),
            "rules.first_links": atoms * (exclusions > 0),
            "rules.types_present": job["rules.type_count"],
        }.items():
            self._add(field, count)
        for channel in range(len(self.layouts)):
            self._add("out.marks", systems * records.MARKS, channel)
        self.cleared_bytes = self.scratch_bytes - self.cleared

        sorted_atoms = atoms * (method >= ATOM_CENTRIC or labelled)
        for field, count in {
            "systems.reals": systems * records.REALS,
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
        if not self.groups_apart:
            self.regions["lookup.labels", None] = self.regions["lookup.order", None]
        self._add("spare keys", max(sorted_atoms, rows * self.sorts_rows), dtype=np.int64)
        self._add("spare order", max(sorted_atoms, rows * self.sorts_rows), dtype=np.int32)
        self._add("spare sums", MOST_CHUNKS, dtype=np.int64)
        for channel, layout in enumerate(self.layouts):
            self._add_output(channel, layout, given["batch.rebuild"] is not None)

    def _add_for_loops(self, request: Request, arguments: Arguments) -> None:
        (_, _, atoms, systems), job = self.extents, self.jobs[0]
        for each in self.jobs if request.params is not None else ():
            each["pairing.stride"] = self.columns * (len(request.params) > 1)  # type: ignore[arg-type]
        if "candidates" in arguments:
            self._add("kept.motions", MOTION * systems)
        if self.procedure == SUMS:
            with_cell = arguments.get("differentiated", 0) > 1
            job["pairing.width"] = WITH_CELL_SLOPES if with_cell else CELL_SLOPES
            self._add("pairing.sums", job["pairing.width"] * atoms)
        elif self.procedure == REFRESH:
            slots = len(arguments["candidates"]["entries"])
            job.set(**{"kept.renews": 1, "kept.room": slots, "rules.skin": arguments["skin"]})
            for field in ("verdicts", "next.begins", "next.needed", "next.valid"):
                self._add(f"kept.{field}", systems)
            self._add("kept.sums", atoms + 1)
            self._add("kept.saved", slots * (systems > 1))

    def _add_output(self, channel: int, layout: Layout, rebuilds: bool) -> None:
        _, rows, atoms, systems = self.extents
        moves_kept = rebuilds and kind_of(layout) == PACKED
        for field, count in {
            "bounds": (systems + 1) * (layout.segment_ptr is not None),
            "atom_counts": atoms,
            "stencil_counts": atoms * records.STENCIL * (self.method == PAIR_CENTRIC),
            "needed": rows,
            "sums": rows + 1,
            "counts": rows,
            "starts": rows,
            "sources": rows * moves_kept,
        }.items():
            self._add(f"out.{field}", count, channel)
        if moves_kept:
            assert layout.size is not None
            self._add("out.kept.j", layout.size, channel)
            self._add("out.kept.shifts", 3 * layout.size, channel)
            for name, width in self._floats.items():
                if width:
                    self._add(f"out.kept.{name}", width * layout.size, channel, self.real)


def kind_of(layout: Layout) -> int:
    return MATRIX if layout.matrix else PACKED if layout.segment_ptr is None else SEGMENTED


def _layout(layout: Layout, given: dict[str, Any]) -> Layout:
    """Without the stand-ins. `out` and `segment_ptr` only tell whether there are any."""
    unknown = layout.out is None and isinstance(given["out.segments"], DeviceArray)
    return layout._replace(
        size=None if unknown else layout.size,
        out=None if layout.out is None else True,
        usable_segments=None,
    )
