"""The launches of one search on a GPU, in order. Only `status` and `peek` wait for the device."""

import functools
from typing import Any

import numpy as np

from ..._arrays.device import ArrayGroup, DeviceArray
from ..._runtime.cuda.driver import Stream
from ..._runtime.cuda.intrinsics import BLOCK, WARP
from ..._runtime.cuda.parameters import Parameters
from ..inputs.call import Call
from ..inputs.pair_compiler import explaining
from . import planner
from .arguments import bind, fields_of, rank_of, words_of
from .launch_plan import LaunchPlan, layout_code
from .methods import cell_list, cluster_tile
from .phases import fill, index, input_checks, placement, reuse
from .phases.cumsum import chunk_bits, chunk_threads, cumsum
from .phases.join import JoinJob, join_points
from .phases.scan import Scans
from .phases.small_systems import prepare_small_systems
from .phases.sorting import ALWAYS, sort
from .phases.survey import survey
from .potential import pair_values
from .records import (
    ALL_ATOMS,
    ANY_NEEDS_REBUILD,
    BINS_IF_LARGE,
    COUNT,
    HAS_UNSORTED_LABELS,
    MAX_CONSTANTS,
    NEARBY_BINS,
    NEARBY_CLUSTERS,
    OUTPUT_STATUS_SIZE,
    PACKED,
    SEGMENTED,
    SELECT,
    SUM,
    VERLET_ENTRIES,
    WRITE,
    CudaJob,
)
from .verlet import scan as verlet

SCANS = dict.fromkeys((ALL_ATOMS, NEARBY_BINS, BINS_IF_LARGE), cell_list.SCANS) | {
    NEARBY_CLUSTERS: cluster_tile.SCANS,
    VERLET_ENTRIES: verlet.SCANS,
}
# The device may give a row more lanes than the host expects. Its warps then take several turns.
_USUAL_LANE_BITS = 3
_MAX_NEIGHBORS = 2**21  # per atom, if none is stored; the survey raises at four times as many
_SLOTS_PER_THREAD = 128  # of those that pad a result
_PAIR_FIELDS = {name: name for name in ("i", "j", "shifts", "vectors", "distances")} | {
    "indices": "j",
    "pair_energies": "energies",
    "pair_forces": "forces",
}

# For each array of `Points`, the field of a `CudaJob` that holds that of the atoms.
_POINT_FIELDS = {
    "positions": "batch.positions",
    "ptr": "batch.batch_ptr",
    "idx": "batch.batch_idx",
    "radii": "rules.radii",
    "types": "rules.types",
    "groups": "rules.groups",
}


@functools.cache
def _result_words(names: tuple[str, ...], dtypes: tuple[np.dtype, ...]) -> tuple[Any, Any]:
    """The words that point to a result's arrays, each with its array's number; and the widths."""
    pointers, widths = list[tuple[int, int]](), list[tuple[int, int]]()
    for number, (name, dtype) in enumerate(zip(names, dtypes, strict=True)):
        is_by_pair = name in _PAIR_FIELDS
        part = f"pairs.{_PAIR_FIELDS[name]}" if is_by_pair else f"row_metadata.{name.lstrip('_')}"
        words, width = words_of(f"out.{part}")
        pointers += [(word, number) for word in words]
        widths += [] if width is None else [(width, dtype.itemsize)]
    return pointers, widths


class CudaSearch:
    """Call `count`, then `write`. Only `write` changes a result, so errors come before it."""

    def __init__(self, launch_plan: LaunchPlan, call: Call, stream: Stream, scratch: int) -> None:
        self.launch_plan, self.stream, self.scratch = launch_plan, stream, scratch
        _, self.rows, self.atoms, self.systems = launch_plan.extents
        self.given = fields_of(call)
        self.jobs: list[Parameters] = []
        self._arrays: dict[int, ArrayGroup] = {}
        for cutoff_index, fields in enumerate(self.given):
            job = stream.parameters(CudaJob, cutoff_index)
            launch_plan.fill_job(job, cutoff_index, scratch, fields)
            job["most_pairs"] = stream.gpu.limits.memory_bytes / launch_plan.bytes_per_pair
            self.jobs.append(job)

    def attach(self, cutoff_index: int, arrays: ArrayGroup) -> None:
        """Bind a result's arrays. If they hold an earlier result, do so before `count`."""
        self._arrays[cutoff_index], words = arrays, self.jobs[cutoff_index].integers
        (pointers, widths), addresses = _result_words(arrays.names, arrays.dtypes), arrays.addresses
        for word, number in pointers:
            words[word] = addresses[number]
        for word, width in widths:
            words[word] = width

    def address(self, field: str, cutoff_index: int | None = None) -> int:
        return self.scratch + self.launch_plan.offset_of((field, cutoff_index))

    def count(self) -> None:
        self.prepare()
        launch, plan, rows, systems = self.stream.launch, self.launch_plan, self.rows, self.systems
        if plan.has_segments or plan.rebuilds:
            self._check_layouts()
        self.select_nearest()
        for job, layout in zip(self.jobs, plan.layouts, strict=True):
            self.scan(job, COUNT)
            if not job["out.totals_in_scan"]:
                launch(placement.total_rows, rows, job)
            launch(placement.place_rows, max(chunk_threads(rows, self.chunk_bits), systems), job)
            if layout.segment_ptr is not None:
                launch(placement.place_rows_in_segments, max(rows, 1), job)

    def write(self, sizes: list[int]) -> None:
        launch, plan, by_row = self.stream.launch, self.launch_plan, WARP * self.rows
        store_values = plan.pair_fn and self.compile_with_pair_fn()
        for cutoff_index, (job, size) in enumerate(zip(self.jobs, sizes, strict=True)):
            job["out.size"], layout = size, plan.layouts[cutoff_index]
            if plan.rebuilds and layout_code(layout) == PACKED:
                self._copy_pairs(cutoff_index)
            slots = size * self.rows if layout.matrix else size
            self.scan(job, WRITE, max(slots // _SLOTS_PER_THREAD, self.rows, self.systems + 1))
            if plan.has_targets:
                launch(fill.copy_repeated_targets, by_row, job)
            if plan.sorts_by_distance:
                launch(fill.sort_rows_by_distance, by_row, job)
            if plan.writes_codes:
                launch(fill.decode_rows, by_row, job)
            if store_values:
                launch(store_values, by_row, job)

    def prepare(self) -> None:
        """Everything that comes before the first scan."""
        launch, plan, job = self.stream.launch, self.launch_plan, self.jobs[0]
        largest = plan.largest_system()
        per_block = planner.systems_per_block(plan.strategy, self.atoms, self.systems, largest)
        self.start()
        if plan.has_queries:
            self._join_queries()
        if plan.terms is not None:
            plan.terms.launch(self)
        if per_block:
            job["lookup.systems_per_block"] = per_block
            if plan.has_labels or plan.has_types:  # these concern the whole batch
                job["lookup.inputs_are_read"] = 1
                self.read_inputs(sorts_labels=False)
            launch(prepare_small_systems, BLOCK * max(-(-self.systems // per_block), 1), job)
        elif plan.scans_verlet:
            self.read_inputs()
            launch(verlet.load_search_cells, self.systems, job)
            launch(verlet.place_verlet_sites, self.atoms, job)
        else:
            self.read_inputs()
            launch(survey, self.systems, job)
            self.build_index()
        if plan.sorts_rows:
            launch(index.assign_row_keys, self.rows, job)
            self._sort(self.rows, "lookup.row_keys", "lookup.row_order")

    def prepare_without_storing(self) -> None:
        """`prepare` for a search whose pairs are limited by time, and not by memory."""
        self.jobs[0]["most_pairs"] = float(_MAX_NEIGHBORS * self.atoms)
        self.prepare()

    def start(self) -> None:
        """Send the host's values, and clear what the kernels add to."""
        stream, plan = self.stream, self.launch_plan
        self.chunk_bits = chunk_bits(max(self.atoms, self.rows))
        self.lane_bits = planner.least_lane_bits(plan.strategy, self.atoms)
        # A few constants travel in a `CudaJob`, but some kernels come before the first of those.
        if len(plan.constants) > MAX_CONSTANTS or plan.has_queries or plan.terms is not None:
            stream.write(self.scratch, plan.constants)
        stream.clear(self.scratch + plan.cleared, plan.cleared_bytes)
        for job, fields in zip(self.jobs, self.given, strict=True):
            job["lookup.chunk_bits"] = self.chunk_bits
            job["lookup.least_lane_bits"] = self.lane_bits
            if type(fields["out.cutoff"]) is DeviceArray:
                stream.launch(input_checks.read_cutoff, 1, job)

    def _join_queries(self) -> None:
        """Append the queries' arrays to the atoms', and point the jobs at the joined ones."""
        plan, given, join = self.launch_plan, self.given[0], self.stream.parameters(JoinJob)
        join.words[:] = 0
        join.set(status=self.address("status"), extremes=self.address("systems.extremes"))
        join.set(systems=self.systems, rows=self.rows)
        join["atoms.size"], join["queries.size"] = self.atoms - plan.queries, plan.queries
        for name in ("radii", "types", "groups"):
            join[f"atoms.{name}_stride"] = 1
            join[f"queries.{name}_stride"] = rank_of(given.get(f"queries.{name}"))
        sources, joined = {"targets": "batch.targets"}, {"joined_targets": "batch.targets"}
        for name, field in _POINT_FIELDS.items():
            sources |= {f"atoms.{name}": field, f"queries.{name}": f"queries.{name}"}
            if name != "ptr" and (plan.has_labels if name == "idx" else field in given):
                joined[f"joined.{name}"] = field
        for name, field in sources.items():
            if given.get(field) is not None:
                bind(join, name, *self.locate(field))
        for name, field in joined.items():
            bind(join, name, *self.locate(name))
            for job in self.jobs:
                bind(job, field, *self.locate(name))
        for job in self.jobs:
            job["batch.batch_ptr.width"] = 0
        self.stream.launch(join_points, max(self.atoms, self.rows, self.systems), join)

    def read_inputs(self, sorts_labels: bool = True) -> None:
        job = self.jobs[0]
        items = max(self.atoms, self.rows, self.systems, 2 * job["rules.exclusions"], 1)
        self.stream.launch(input_checks.read_inputs, items, job)
        if self.launch_plan.has_labels:
            self.cumsum(job["systems.offsets"], self.systems)
            if sorts_labels:
                self._sort(self.atoms, "spare sorted keys", "lookup.labels", HAS_UNSORTED_LABELS)

    def build_index(self) -> None:
        launch, plan, job, atoms = self.stream.launch, self.launch_plan, self.jobs[0], self.atoms
        launch(index.count_bins, atoms, job)
        if plan.strategy.method == NEARBY_CLUSTERS:
            condition = ANY_NEEDS_REBUILD if plan.updates_verlet else ALWAYS
            self._sort(atoms, "spare sorted keys", "lookup.order", condition)
            launch(index.place_sites, atoms, job)
            launch(cluster_tile.build_boxes, atoms + WARP * self.systems, job)
        else:
            launch(index.sum_bins, chunk_threads(atoms, self.chunk_bits), job)
            launch(index.place_sites, atoms, job)

    def _check_layouts(self) -> None:
        """This comes before the first count, since any cutoff's layout can stop the whole call."""
        launch, systems = self.stream.launch, self.systems
        for job in self.jobs:
            is_segmented = job["out.layout"] == SEGMENTED
            if is_segmented:
                launch(reuse.read_segments, systems + 1, job)
                if not job["out.reused"]:
                    self.cumsum(job["out.bounds"], systems)
            if job["out.reused"] and (is_segmented or self.launch_plan.rebuilds):
                launch(reuse.check_previous, max(self.rows, self.atoms, systems + 1), job)

    def select_nearest(self) -> None:
        """One lane takes each row, since it inserts the pairs one by one."""
        if not self.launch_plan.nearest:
            return
        job = self.jobs[0]
        job["lookup.least_lane_bits"] = job["lookup.most_lane_bits"] = 0
        self.scan(job, SELECT)
        job["lookup.least_lane_bits"] = self.lane_bits
        job["lookup.most_lane_bits"] = self.launch_plan.strategy.most_lane_bits

    @property
    def scans(self) -> Scans:
        return SCANS[self.launch_plan.strategy.method]

    def _scan_kernel(self, action: int) -> Any:
        plan, scans = self.launch_plan, self.scans
        if action == SUM:
            return self.compile_with_pair_fn(scans.general)
        if action == COUNT and plan.is_plain:
            return scans.lean_count
        if action == WRITE and plan.is_plain and not plan.writes_codes:
            return scans.lean_write
        return scans.general

    def scan(
        self, job: Parameters, action: int, least_threads: int = 0, kernel: Any = None
    ) -> None:
        plan, groups, kernel = self.launch_plan, self.atoms, kernel or self._scan_kernel(action)
        if plan.strategy.method == NEARBY_CLUSTERS:
            groups += WARP * self.systems
        job["out.action"] = action
        threads = groups << max(self.lane_bits, _USUAL_LANE_BITS)
        self.stream.launch(kernel, max(threads, least_threads), job)

    def compile_with_pair_fn(self, scan: Any = None) -> Any:
        """Compile and return a kernel that calls the pair function, as `kernels_for` describes."""
        plan = self.launch_plan
        widths = () if plan.terms is None else plan.terms.pair_widths
        with explaining(plan.pair_fn, plan.columns + sum(widths), " for a GPU"):
            for kernel in pair_values.kernels_for(plan.pair_fn, plan.columns, scan, *widths):
                self.stream.gpu.function(kernel)
        return kernel

    def cumsum(self, values: int, size: int) -> None:
        cumsum(self.stream, values, size, self.address("spare sums"))

    def _sort(self, size: int, keys: str, order: str, only_if: int = ALWAYS) -> None:
        """`only_if` names a flag in the status, without which nothing is done."""
        target = self.address(keys), self.address(order)
        spare = self.address("spare keys"), self.address("spare order")
        condition = self.address("status"), only_if
        sort(self.stream, self.address("lookup.unsorted_keys"), size, target, spare, condition)

    def _copy_pairs(self, cutoff_index: int) -> None:
        """Save a packed list, because the rows that are not rebuilt may have to move."""
        for name, array in self._arrays[cutoff_index].items():
            field = f"out.previous.{_PAIR_FIELDS.get(name)}"
            if (field, cutoff_index) in self.launch_plan.regions:
                self.stream.copy(self.address(field, cutoff_index), array.address, array.nbytes)

    def status(self) -> np.ndarray:
        """The status of the call, followed by that of each cutoff."""
        first, last = self.address("status"), self.address("out.status", len(self.jobs) - 1)
        return self.stream.read(first, (last - first) // 8 + OUTPUT_STATUS_SIZE, np.int64)

    def outputs_in(self, status: np.ndarray) -> list[np.ndarray]:
        first = self.address("status")
        starts = [(self.address("out.status", k) - first) // 8 for k in range(len(self.jobs))]
        return [status[start : start + OUTPUT_STATUS_SIZE] for start in starts]

    def peek(self, field: str, first: int, count: int = 1, cutoff_index: int = 0) -> Any:
        """Read a few values of an argument or of the scratch memory, for an error message."""
        address, dtype = self.locate(field, cutoff_index)
        return self.stream.read(address + first * dtype.itemsize, count, dtype)

    def locate(self, field: str, cutoff_index: int = 0) -> tuple[int, np.dtype]:
        """The address and the dtype of an argument, or of a region of the scratch memory."""
        array = self.given[cutoff_index].get(field)
        if type(array) is DeviceArray:
            return array.address, array.dtype
        owner = cutoff_index if field.startswith("out.") else None
        return self.address(field, owner), self.launch_plan.regions[field, owner].dtype
