"""The launches of one search on a GPU, in order. Only `status` and `peek` wait for the device."""

from typing import Any

import numpy as np

from ..._arrays.device import DeviceArray
from ..._runtime.cuda.driver import Stream
from ..._runtime.cuda.intrinsics import BLOCK, WARP
from ..._runtime.cuda.parameters import Parameters
from ..inputs.call import Call
from ..inputs.pair_compiler import explaining
from .arguments import bind, fields_of
from .launch_plan import LaunchPlan, kind_of
from .methods import cell_list, cluster_tile, naive
from .phases import fill, index, input_checks, placement, reuse
from .phases.cumsum import cumsum
from .phases.sorting import sort
from .phases.survey import survey
from .potential import pair_values
from .records import (
    ANY_NEEDS_REBUILD,
    ATOM_CENTRIC,
    CLUSTER_TILE,
    COUNT,
    NAIVE_SCALAR,
    NAIVE_TILE,
    PACKED,
    PAIR_CENTRIC,
    SEGMENTED,
    SELECT,
    STENCIL,
    SUM,
    WRITE,
)
from .verlet import scan as verlet

SCANS = (
    naive.naive_scalar,
    naive.naive_tile,
    cell_list.cell_list_atom_centric,
    cell_list.cell_list_pair_centric,
    cluster_tile.cluster_tile,
)
# The search for the k nearest repeats some rows, which threads that share tiles cannot do.
_SELECTS_WITH = {NAIVE_TILE: NAIVE_SCALAR, PAIR_CENTRIC: ATOM_CENTRIC}
_PAIR_FIELDS = {name: name for name in ("i", "j", "shifts", "vectors", "distances")} | {
    "indices": "j",
    "pair_energies": "energies",
    "pair_forces": "forces",
}
_USUAL_ATOMS_PER_BIN = 8


class CudaSearch:
    """Call `count`, then `write`. Only `write` changes a result, so errors come before it."""

    def __init__(self, launch_plan: LaunchPlan, call: Call, stream: Stream, scratch: int) -> None:
        self.launch_plan, self.stream, self.scratch = launch_plan, stream, scratch
        self.jobs, self.given = launch_plan.jobs_at(scratch), fields_of(call)
        _, self.rows, self.atoms, self.systems = launch_plan.extents
        for job, fields in zip(self.jobs, self.given, strict=True):
            job["most_pairs"] = stream.gpu.limits.memory_bytes / launch_plan.bytes_per_pair
            for field, value in fields.items():
                if type(value) is DeviceArray:
                    bind(job, field, value.address, value.dtype)
        self._arrays: list[dict[str, DeviceArray]] = [{} for _ in self.jobs]

    def attach(self, cutoff_index: int, arrays: dict[str, DeviceArray]) -> None:
        """Bind a result's arrays. If they hold an earlier result, do so before `count`."""
        self._arrays[cutoff_index] = arrays
        for name, array in arrays.items():
            part = (
                f"pairs.{_PAIR_FIELDS[name]}"
                if name in _PAIR_FIELDS
                else f"row_metadata.{name.lstrip('_')}"
            )
            bind(self.jobs[cutoff_index], f"out.{part}", array.address, array.dtype)

    def address(self, field: str, cutoff_index: int | None = None) -> int:
        return self.scratch + self.launch_plan.regions[field, cutoff_index].offset

    def count(self) -> None:
        self.read_inputs()
        self.build_index()
        launch, items = self.stream.launch, max(self.rows, self.atoms, self.systems + 1)
        for job in self.jobs:  # these checks come first, as each can stop the whole call
            if job["out.layout"] == SEGMENTED:
                launch(reuse.read_segments, self.systems + 1, job)
                if not job["out.reused"]:
                    self.cumsum(job["out.bounds"], self.systems)
            if job["out.reused"] and (job["out.layout"] == SEGMENTED or job["batch.rebuild.width"]):
                launch(reuse.check_previous, items, job)
        if self.launch_plan.nearest:
            self.scan(self.jobs[0], SELECT)
        for job in self.jobs:
            self.scan(job, COUNT)
            launch(placement.count_rows, self.rows, job)
            self.cumsum(job["out.sums"], self.rows)
            launch(placement.place_rows, max(self.rows, self.systems, 1), job)

    def write(self, sizes: list[int]) -> None:
        launch, by_row = self.stream.launch, WARP * self.rows
        store_values = self.launch_plan.pair_fn and self.compile_with_pair_fn()
        for cutoff_index, (job, size) in enumerate(zip(self.jobs, sizes, strict=True)):
            job["out.size"], layout = size, self.launch_plan.layouts[cutoff_index]
            if job["batch.rebuild.width"] and kind_of(layout) == PACKED:
                self._copy_pairs(cutoff_index)
            self.scan(job, WRITE)
            if job["batch.targets.width"]:
                launch(fill.copy_repeated_targets, by_row, job)
            if self.launch_plan.sorts:
                launch(fill.sort_rows, by_row, job)
            launch(fill.fill_rows, by_row, job)
            if store_values:
                launch(store_values, by_row, job)
            slots = size * self.rows if layout.matrix else size
            launch(
                fill.finish_result,
                max(slots // 16, self.rows + 1, self.atoms, WARP * self.systems),
                job,
            )

    def read_inputs(self) -> None:
        stream, launch_plan, job = self.stream, self.launch_plan, self.jobs[0]
        stream.write(self.scratch, launch_plan.constants)
        stream.clear(self.scratch + launch_plan.cleared, launch_plan.cleared_bytes)
        for each, fields in zip(self.jobs, self.given, strict=True):
            if type(fields["out.cutoff"]) is DeviceArray:
                stream.launch(input_checks.read_cutoff, 1, each)
        items = max(self.atoms, self.rows, self.systems, 2 * job["rules.exclusions"], 1)
        stream.launch(input_checks.read_inputs, items, job)
        self.cumsum(job["systems.offsets"], self.systems)
        stream.launch(survey, self.systems, job)
        if job["batch.batch_idx.width"] and launch_plan.sorts_labels:
            self._sort(self.atoms, "lookup.keys", "lookup.labels")

    def build_index(self) -> None:
        launch, job = self.stream.launch, self.jobs[0]
        if self.launch_plan.scans_verlet:
            launch(verlet.load_search_cells, self.systems, job)
            launch(verlet.place_verlet_sites, self.atoms, job)
        else:
            self._place_sites()
        if self.launch_plan.sorts_rows:
            launch(index.assign_row_keys, self.rows, job)
            self._sort(self.rows, "lookup.row_keys", "lookup.row_order")

    def _place_sites(self) -> None:
        launch, job, method = self.stream.launch, self.jobs[0], self.launch_plan.method
        launch(index.assign_keys, self.atoms, job)
        if job["batch.batch_idx.width"] or method >= ATOM_CENTRIC:
            self._sort(self.atoms, "lookup.keys", "lookup.order", bool(job["verlet.is_update"]))
        launch(index.place_sites, self.atoms, job)
        if method == CLUSTER_TILE:
            launch(cluster_tile.build_boxes, self.atoms + WARP * self.systems, job)

    def scan(self, job: Parameters, action: int) -> None:
        method, threads = self.launch_plan.method, self.atoms
        if action == SELECT:
            method = _SELECTS_WITH.get(method, method)
        elif action == SUM and method == PAIR_CENTRIC:  # its blocks would race on a row's sums
            method = ATOM_CENTRIC
        if method == PAIR_CENTRIC:
            threads *= STENCIL * BLOCK // _USUAL_ATOMS_PER_BIN
        elif method == CLUSTER_TILE:
            threads += WARP * self.systems
        job["out.action"] = action
        kernel = verlet.verlet_scan if self.launch_plan.scans_verlet else SCANS[method]
        self.stream.launch(
            self.compile_with_pair_fn(kernel) if action == SUM else kernel, threads, job
        )
        if method == PAIR_CENTRIC and action == COUNT:
            self.stream.launch(cell_list.sum_stencil_counts, self.atoms, job)

    def compile_with_pair_fn(self, scan: Any = None) -> Any:
        """Compile and return a kernel that calls the pair function, as `kernels_for` describes."""
        pair_fn, columns = self.launch_plan.pair_fn, self.launch_plan.columns
        with explaining(pair_fn, columns, " for a GPU"):
            for kernel in pair_values.kernels_for(pair_fn, columns, scan):
                self.stream.gpu.function(kernel)
        return kernel

    def cumsum(self, values: int, size: int) -> None:
        cumsum(self.stream, values, size, self.address("spare sums"))

    def _sort(self, size: int, keys: str, order: str, if_rebuilding: bool = False) -> None:
        target = self.address(keys), self.address(order)
        spare = self.address("spare keys"), self.address("spare order")
        condition = self.address("status") + 8 * ANY_NEEDS_REBUILD if if_rebuilding else 0
        sort(self.stream, self.address("lookup.unsorted_keys"), size, target, spare, condition)

    def _copy_pairs(self, cutoff_index: int) -> None:
        """Save a packed list, because the rows that are not rebuilt may have to move."""
        for name, array in self._arrays[cutoff_index].items():
            field = f"out.previous.{_PAIR_FIELDS.get(name)}"
            if (field, cutoff_index) in self.launch_plan.regions:
                self.stream.copy(self.address(field, cutoff_index), array.address, array.nbytes)

    def status(self) -> np.ndarray:
        """The status of the call, followed by that of each cutoff."""
        last = self.launch_plan.regions["out.status", len(self.jobs) - 1]
        return self.stream.read(self.scratch, last.offset // 8 + last.size, np.int64)

    def outputs_in(self, status: np.ndarray) -> list[np.ndarray]:
        regions = [self.launch_plan.regions["out.status", k] for k in range(len(self.jobs))]
        return [status[region.offset // 8 :][: region.size] for region in regions]

    def peek(self, field: str, first: int, count: int = 1, cutoff_index: int = 0) -> Any:
        """Read a few values of an argument or of the scratch memory, for an error message."""
        array = self.given[cutoff_index].get(field)
        if type(array) is DeviceArray:
            address, dtype = array.address, array.dtype
        else:
            owner = cutoff_index if field.startswith("out.") else None
            address, dtype = (
                self.address(field, owner),
                self.launch_plan.regions[field, owner].dtype,
            )
        return self.stream.read(address + first * dtype.itemsize, count, dtype)
