"""One search on a GPU, launch by launch. Only `status` and `peek` wait for the device."""

from typing import Any

import numpy as np

from ..._arrays.device import DeviceArray
from ..._runtime.cuda.driver import Stream
from ..._runtime.cuda.intrinsics import BLOCK, WARP
from ..._runtime.cuda.parameters import Parameters
from ..calls import Arguments
from ..pair_compiler import explaining
from . import (
    cell_list,
    cluster_tile,
    fill,
    index,
    inputs,
    listed,
    naive,
    pairwise,
    placement,
    reuse,
)
from .arguments import bind, fields_of
from .blueprint import Blueprint, kind_of
from .prefix import running_sums
from .records import (
    ANY_STALE,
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
from .sorting import sort
from .survey import survey

SCANS = (
    naive.naive_scalar,
    naive.naive_tile,
    cell_list.cell_list_atom_centric,
    cell_list.cell_list_pair_centric,
    cluster_tile.cluster_tile,
)
# The selection repeats a row until it is settled, which threads that share tiles cannot do.
_SELECTS_WITH = {NAIVE_TILE: NAIVE_SCALAR, PAIR_CENTRIC: ATOM_CENTRIC}
_PAIR_FIELDS = {name: name for name in ("i", "j", "shifts", "vectors", "distances")} | {
    "indices": "j",
    "pair_energies": "energies",
    "pair_forces": "forces",
}
_USUAL_ATOMS_PER_BIN = 8


class Search:
    """Call `count`, then `write`. In between, nothing of any result has been changed."""

    def __init__(
        self, blueprint: Blueprint, arguments: Arguments, stream: Stream, scratch: int
    ) -> None:
        self.blueprint, self.stream, self.scratch = blueprint, stream, scratch
        self.jobs, self.given = (
            blueprint.jobs_at(scratch),
            fields_of(blueprint.matrix, arguments),
        )
        _, self.rows, self.atoms, self.systems = blueprint.extents
        for job, fields in zip(self.jobs, self.given, strict=True):
            job["most_pairs"] = stream.gpu.limits.memory_bytes / blueprint.bytes_per_pair
            for field, value in fields.items():
                if type(value) is DeviceArray:
                    bind(job, field, value.address, value.dtype)
        self._arrays: list[dict[str, DeviceArray]] = [{} for _ in self.jobs]

    def attach(self, channel: int, arrays: dict[str, DeviceArray]) -> None:
        """Name a result's arrays: before `count` if they hold an earlier result."""
        self._arrays[channel] = arrays
        for name, array in arrays.items():
            part = (
                f"pairs.{_PAIR_FIELDS[name]}"
                if name in _PAIR_FIELDS
                else f"books.{name.lstrip('_')}"
            )
            bind(self.jobs[channel], f"out.{part}", array.address, array.dtype)

    def address(self, field: str, channel: int | None = None) -> int:
        return self.scratch + self.blueprint.regions[field, channel].offset

    def count(self) -> None:
        self.read_inputs()
        self.build_index()
        launch, items = self.stream.launch, max(self.rows, self.atoms, self.systems + 1)
        for job in self.jobs:  # any of these can refuse the whole call
            if job["out.layout"] == SEGMENTED:
                launch(reuse.read_segments, self.systems + 1, job)
                if not job["out.reused"]:
                    self.running_sums(job["out.bounds"], self.systems)
            if job["out.reused"] and (job["out.layout"] == SEGMENTED or job["batch.rebuild.width"]):
                launch(reuse.check_kept, items, job)
        if self.blueprint.nearest:
            self.scan(self.jobs[0], SELECT)
        for job in self.jobs:
            self.scan(job, COUNT)
            launch(placement.count_rows, self.rows, job)
            self.running_sums(job["out.sums"], self.rows)
            launch(placement.place_rows, max(self.rows, self.systems, 1), job)

    def write(self, sizes: list[int]) -> None:
        launch, by_row = self.stream.launch, WARP * self.rows
        store_values = self.blueprint.pair_fn and self.with_function()
        for channel, (job, size) in enumerate(zip(self.jobs, sizes, strict=True)):
            job["out.size"], layout = size, self.blueprint.layouts[channel]
            if job["batch.rebuild.width"] and kind_of(layout) == PACKED:
                self._copy_pairs(channel)
            self.scan(job, WRITE)
            if job["batch.targets.width"]:
                launch(fill.copy_repeats, by_row, job)
            if self.blueprint.sorts:
                launch(fill.sort_rows, by_row, job)
            launch(fill.fill_rows, by_row, job)
            if store_values:
                launch(store_values, by_row, job)
            slots = size * self.rows if layout.matrix else size
            launch(
                fill.finish, max(slots // 16, self.rows + 1, self.atoms, WARP * self.systems), job
            )

    def read_inputs(self) -> None:
        stream, blueprint, job = self.stream, self.blueprint, self.jobs[0]
        stream.write(self.scratch, blueprint.constants)
        stream.clear(self.scratch + blueprint.cleared, blueprint.cleared_bytes)
        for each, fields in zip(self.jobs, self.given, strict=True):
            if type(fields["out.cutoff"]) is DeviceArray:
                stream.launch(inputs.read_cutoff, 1, each)
        items = max(self.atoms, self.rows, self.systems, 2 * job["rules.exclusions"], 1)
        stream.launch(inputs.read_inputs, items, job)
        self.running_sums(job["systems.offsets"], self.systems)
        stream.launch(survey, self.systems, job)
        if job["batch.batch_idx.width"] and blueprint.groups_apart:
            self._sort(self.atoms, "lookup.keys", "lookup.labels")

    def build_index(self) -> None:
        launch, job = self.stream.launch, self.jobs[0]
        if self.blueprint.is_listed:
            launch(listed.adopt_frames, self.systems, job)
            launch(listed.place_kept_sites, self.atoms, job)
        else:
            self._place_sites()
        if self.blueprint.sorts_rows:
            launch(index.assign_row_keys, self.rows, job)
            self._sort(self.rows, "lookup.row_keys", "lookup.row_order")

    def _place_sites(self) -> None:
        launch, job, method = self.stream.launch, self.jobs[0], self.blueprint.method
        launch(index.assign_keys, self.atoms, job)
        if job["batch.batch_idx.width"] or method >= ATOM_CENTRIC:
            self._sort(self.atoms, "lookup.keys", "lookup.order", bool(job["kept.renews"]))
        launch(index.place_sites, self.atoms, job)
        if method == CLUSTER_TILE:
            launch(cluster_tile.build_boxes, self.atoms + WARP * self.systems, job)

    def scan(self, job: Parameters, action: int) -> None:
        method, threads = self.blueprint.method, self.atoms
        if action == SELECT:
            method = _SELECTS_WITH.get(method, method)
        elif action == SUM and method == PAIR_CENTRIC:  # whose blocks would share a row's sums
            method = ATOM_CENTRIC
        if method == PAIR_CENTRIC:
            threads *= STENCIL * BLOCK // _USUAL_ATOMS_PER_BIN
        elif method == CLUSTER_TILE:
            threads += WARP * self.systems
        job["out.action"] = action
        kernel = listed.listed if self.blueprint.is_listed else SCANS[method]
        self.stream.launch(self.with_function(kernel) if action == SUM else kernel, threads, job)
        if method == PAIR_CENTRIC and action == COUNT:
            self.stream.launch(cell_list.add_up_parts, self.atoms, job)

    def with_function(self, scan: Any = None) -> Any:
        """A kernel that holds the call's pair function, compiled."""
        pair_fn, columns = self.blueprint.pair_fn, self.blueprint.columns
        with explaining(pair_fn, columns, " for a GPU"):
            for kernel in pairwise.kernels_for(pair_fn, columns, scan):
                self.stream.gpu.function(kernel)
        return kernel

    def running_sums(self, values: int, size: int) -> None:
        running_sums(self.stream, values, size, self.address("spare sums"))

    def _sort(self, size: int, keys: str, order: str, if_stale: bool = False) -> None:
        target = self.address(keys), self.address(order)
        spare = self.address("spare keys"), self.address("spare order")
        condition = self.address("status") + 8 * ANY_STALE if if_stale else 0
        sort(self.stream, self.address("lookup.unsorted_keys"), size, target, spare, condition)

    def _copy_pairs(self, channel: int) -> None:
        """A list without segments stays packed, so its kept rows may move."""
        for name, array in self._arrays[channel].items():
            field = f"out.kept.{_PAIR_FIELDS.get(name)}"
            if (field, channel) in self.blueprint.regions:
                self.stream.copy(self.address(field, channel), array.address, array.nbytes)

    def status(self) -> np.ndarray:
        """The job's, followed by each cutoff's."""
        last = self.blueprint.regions["out.status", len(self.jobs) - 1]
        return self.stream.read(self.scratch, last.offset // 8 + last.size, np.int64)

    def outputs_in(self, status: np.ndarray) -> list[np.ndarray]:
        regions = [self.blueprint.regions["out.status", k] for k in range(len(self.jobs))]
        return [status[region.offset // 8 :][: region.size] for region in regions]

    def peek(self, field: str, first: int, count: int = 1, channel: int = 0) -> Any:
        """A few values of an argument or of the scratch memory, for the text of an error."""
        array = self.given[channel].get(field)
        if type(array) is DeviceArray:
            address, dtype = array.address, array.dtype
        else:
            owner = channel if field.startswith("out.") else None
            address, dtype = self.address(field, owner), self.blueprint.regions[field, owner].dtype
        return self.stream.read(address + first * dtype.itemsize, count, dtype)
