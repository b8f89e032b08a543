"""The scratch memory and the kernel parameters of a search, which shapes and constants decide."""

from typing import Any, Self

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.host import INT64
from ..._arrays.scalars import as_switch
from ..._runtime.cuda.parameters import Parameters, pointed_dtype, word_indices
from ..core.verlet_criterion import MOTION_SIZE
from ..inputs.call import Call
from ..inputs.cutoffs import INFINITE_CUTOFF, TypeCutoffs
from ..inputs.layout import Layout, extents_of
from ..inputs.request import Request
from ..inputs.shape_check import outs_fit, result_names
from ..inputs.terms import TermParams
from ..results.fields import Extents, FieldList
from . import planner, regions
from .arguments import fields_of, host_values, rank_of, shape_of, type_tables, words_of
from .phases.scan import PLAIN
from .records import (
    AS_CODES,
    AS_RESULT,
    MATRIX,
    MAX_CONSTANTS,
    PACKED,
    SEGMENTED,
    UNBOUNDED,
    CudaJob,
)
from .regions import Regions
from .scratch import SYSTEMS, Count, RegionKey, ScratchTable, in_words, slots_of
from .terms import TermPlan

_Values = dict[RegionKey, np.ndarray]
_ATOMS, _QUERIES, _ROWS, _SYSTEMS, _EXCLUSIONS, _SIZE, _FILL_VALUE, _CONSTANTS = (
    word_indices(CudaJob)[name]
    for name in (
        *("batch.atoms", "batch.queries", "batch.rows", "batch.systems", "rules.exclusions"),
        *("out.size", "out.fill_value", "constants.target"),
    )
)


class LaunchPlan:
    """Made once for each kind of call, and then `adapted` to other sizes and host values.

    The request and the layouts come from stand-ins, so only their shapes and options count. Each
    cutoff has its own job. Threads and compiled code share a plan, so a call must not change it.

    Attributes:
        jobs: the words that are the same for all sizes. `fill_job` adds the others.
        extents, queries, layouts, constants, cleared, cleared_bytes, scratch_bytes: these are for
            one call. No other public attribute may depend on its sizes.
    """

    updates_verlet = False  # if not, a call with a Verlet list scans it

    def __init__(self, call: Call, request: Request, layouts: list[Layout]) -> None:
        arguments, has_verlet_list = call.arguments, call.candidates is not None
        self.pair_fn, self.out_fits = request.pair_fn, outs_fit(call, request, layouts)
        self.columns = 0 if request.params is None else request.params.shape[1]
        self.terms, params = None, arguments.get("params")
        if isinstance(params, TermParams):
            self.terms = TermPlan(params, request.term_columns)
            self.columns = self.terms.columns
        self.scans_verlet = has_verlet_list and not self.updates_verlet
        self.matrix, self.has_many_cutoffs = layouts[0].matrix, request.has_many_cutoffs
        self.nearest, self.has_queries = request.nearest, "queries" in arguments
        self.sorts_by_distance = request.sort_by_distance
        self.sorts = (request.sort or request.nearest > 0) and not self.sorts_by_distance
        self.check = as_switch("check", call.check)
        self.bytes_per_pair, self.real = request.bytes_per_pair, request.batch.positions.dtype
        evaluated = request.pair_fn is not None
        self.floats_per_pair = {"vectors": 3 * request.vectors, "distances": int(request.distances)}
        self.floats_per_pair |= {"energies": int(evaluated), "forces": 3 * evaluated}
        self.index_dtype = request.index_dtype
        self.result_fields = [
            FieldList(result_names(call, *each[1:]), self.index_dtype is INT64)
            for each in call.layout_arguments()
        ]
        self.strategy_name = planner.name_of(arguments.get("method", "auto"))
        self.strategy = planner.STRATEGIES.get(self.strategy_name, planner.AUTO)
        if self.scans_verlet:
            self.strategy = planner.STORED_CANDIDATES

        given = fields_of(call)
        exclude = given[0]["rules.exclude"]
        self.extents = extents_of(request, None)
        self.queries = self.extents.atoms - request.batch.num_atoms
        self._exclusions = 0 if exclude is None else shape_of(exclude)[0]
        self.layouts = [_layout(*each) for each in zip(layouts, given, strict=True)]
        self.jobs = [Parameters(CudaJob) for _ in layouts]
        values = _constants(arguments["cutoff"], given)
        if self.terms is not None:
            values |= {(field, None): array for field, array in self.terms.constants.items()}
        self._constants = {key: array.tobytes() for key, array in values.items()}
        self._read_options(request, given[0])
        self._set_numbers(request, given, values)
        self._make_table(values, has_verlet_list)
        self._find_words(given)
        is_plain = all(self.jobs[0][name] == value for name, value in PLAIN.items())
        self.is_plain = is_plain and not self.has_queries  # whose fields are set by each call
        self._join_constants()
        self._lay_out()

    def adapted(self, sizes: dict[str, Any] | None, values: dict[str, np.ndarray]) -> Self:
        """The plan for another call of this kind, as `bindings/call_kinds.py` describes it."""
        plan = object.__new__(type(self))
        plan.__dict__ = self.__dict__.copy()
        if sizes is not None:
            get, atoms = sizes.get, sizes["atoms"]
            queries = plan.queries = get("queries", 0)
            rows = get("rows", queries or atoms)
            plan.extents = Extents(None, rows, atoms + queries, sizes["systems"])
            plan._exclusions, plan.layouts = get("exclusions", 0), []
            for k, (matrix, size, ptr, _, fill_value, out, _) in enumerate(self.layouts):
                size, fill_value = get("size", size), get("fill_value", fill_value)
                size = size[k] if type(size) is tuple else size
                plan.layouts.append(Layout(matrix, size, ptr, None, fill_value, out))
        if values:
            plan._constants = self._constants.copy()
            for field, array in values.items():
                if (field, None) in plan._constants:  # a Verlet update leaves some options out
                    plan._constants[field, None] = array.tobytes()
            plan._join_constants()
        plan._lay_out()
        return plan

    def fill_job(
        self, job: Parameters, cutoff_index: int, scratch: int, given: dict[str, Any]
    ) -> None:
        """Make it the job of a cutoff, with these arguments and the scratch memory there."""
        words, layout = job.integers, self.layouts[cutoff_index]
        (in_scratch, on_device), offsets = self._words[cutoff_index], self._offsets
        words[:] = self.jobs[cutoff_index].integers
        for word, place in in_scratch:  # for so few words, NumPy would be slower
            words[word] = scratch + offsets[place]
        for word, field in on_device:
            words[word] = given[field].address
        _, rows, atoms, systems = self.extents
        words[_ATOMS], words[_ROWS], words[_SYSTEMS] = atoms, rows, systems
        words[_EXCLUSIONS], words[_QUERIES] = self._exclusions, self.queries
        words[_FILL_VALUE] = layout.padding_index(atoms - self.queries)
        words[_SIZE] = UNBOUNDED if layout.size is None else layout.size
        constants = self.constants.data
        if len(constants) <= MAX_CONSTANTS:
            words[_CONSTANTS], words[_CONSTANTS + 1] = scratch, len(constants)
            words[_CONSTANTS + 2 : _CONSTANTS + 2 + len(constants)] = constants

    def largest_system(self) -> int | None:
        """Its atoms, if `batch_ptr` is on the host and there are no queries."""
        offsets = self._constants.get(("batch.batch_ptr", None))
        if offsets is None or self.has_queries:
            return None
        return int(np.diff(np.frombuffer(offsets, INT64)).max(initial=0))

    def offset_of(self, key: RegionKey) -> int:
        return self._offsets[self.regions[key].place]

    def elements_of(self, key: RegionKey) -> int:
        _, dtype, count = self.regions[key]
        return (
            len(self._constants[key]) // dtype.itemsize if count is None else count.at(self._sizes)
        )

    def _own_regions(self) -> Regions:
        """A subclass lists here what its operation needs beyond a search."""
        return {}

    def _own_cleared_regions(self) -> Regions:
        """And here, those of them that must start as zero."""
        return {}

    def _join_constants(self) -> None:
        parts = list(map(in_words, self._constants.values()))
        self.constants = np.frombuffer(b"".join(parts), INT64)
        self._constant_sizes = tuple(map(len, parts))

    def _lay_out(self) -> None:
        _, rows, atoms, systems = self.extents
        sizes = self._sizes = [atoms, rows, systems, self._exclusions]
        for layout in self.layouts:
            sizes.append((layout.size or 0) * (rows if layout.matrix else 1))
        offsets = self._offsets = self._table.offsets(sizes, self._constant_sizes)
        self.scratch_bytes, self.cleared = offsets[-1], offsets[len(self._constants)]
        self.cleared_bytes = offsets[self._first_uncleared] - self.cleared

    def _make_table(self, values: _Values, has_verlet_list: bool) -> None:
        cutoffs = len(self.layouts)
        counted: dict[RegionKey, tuple[Count, np.dtype]] = {}

        def add(listed: Regions, cutoff_index: int) -> None:
            for field, entry in listed.items():
                count, dtype = entry if isinstance(entry, tuple) else (entry, None)
                dtype = pointed_dtype(CudaJob, field) if dtype is None else np.dtype(dtype)
                counted[_key(field, cutoff_index)] = Count({}) + count, dtype

        for index in range(cutoffs):
            add(regions.STATUSES, index)
        for index in range(cutoffs):
            add(regions.cleared_regions(self), index)
        add(self._own_cleared_regions(), 0)
        add({} if self.terms is None else self.terms.cleared_regions, 0)
        self._first_uncleared = len(values) + len(counted)
        for index, layout in enumerate(self.layouts):
            add(regions.other_regions(self, layout_code(layout), slots_of(index)), index)
        if has_verlet_list:
            add({"verlet.motions": MOTION_SIZE * SYSTEMS}, 0)
        add(self._own_regions(), 0)
        add({} if self.terms is None else self.terms.regions, 0)
        constants = {key: array.dtype for key, array in values.items()}
        self._table = ScratchTable(constants, counted, cutoffs)
        self.regions = self._table.regions

    def _find_words(self, given: list[dict[str, Any]]) -> None:
        """Set the width of each array, and note which words of each job point to it."""
        self._words = []
        for cutoff_index, (job, fields) in enumerate(zip(self.jobs, given, strict=True)):

            def pointers_to(field: str, dtype: np.dtype, job: Parameters = job) -> tuple[int, ...]:
                pointers, width = words_of(field)
                if width is not None:
                    job.integers[width] = dtype.itemsize
                return pointers

            in_scratch = [
                (word, region.place)
                for (field, owner), region in self.regions.items()
                if owner in (None, cutoff_index)
                for word in pointers_to(field, region.dtype)
            ]
            on_device = [
                (word, field)
                for field, value in fields.items()
                if isinstance(value, DeviceArray)
                for word in pointers_to(field, value.dtype)
            ]
            self._words.append((in_scratch, on_device))

    def _read_options(self, request: Request, given: dict[str, Any]) -> None:
        """Note the options that decide which kernels run."""
        self.has_labels, self.has_targets, self.rebuilds = (
            given[f"batch.{name}"] is not None for name in ("batch_idx", "targets", "rebuild")
        )
        self.is_batched = self.has_labels or given["batch.batch_ptr"] is not None
        if self.has_queries:
            self.has_labels, self.has_targets = self.is_batched, True
        self.has_radii, self.has_types = "rules.radii" in given, "rules.types" in given
        self.has_groups = "rules.groups" in given
        excludes = self.has_groups or self._exclusions
        self._has_rules = bool(self.has_types or self.has_radii or excludes or self.nearest)
        self.has_segments = any(layout.segment_ptr is not None for layout in self.layouts)
        self.sorts_rows = self.has_segments and (self.has_targets or self.has_labels)
        self.writes_codes = self.sorts or self.sorts_by_distance or self.has_targets

    def _set_numbers(self, request: Request, given: list[dict[str, Any]], values: _Values) -> None:
        shared, exclusions, params = given[0], self._exclusions, request.params
        names, keys = (values.get((f"rules.type_{part}", None)) for part in ("names", "keys"))
        cutoffs = [array[0] for (field, _), array in values.items() if field == "out.cutoff"]
        numbers = {
            "host_cutoff": float(min(max(cutoffs, default=0.0), INFINITE_CUTOFF)),
            "batch.cell_stride": 3 * (rank_of(shared["batch.cell"]) == 3),
            "batch.pbc_stride": 3 * (rank_of(shared["batch.pbc"]) == 2),
            "batch.pbc_axis_stride": rank_of(shared["batch.pbc"]) > 0,
            "batch.rebuild_stride": rank_of(shared["batch.rebuild"]),
            "rules.half": request.half,
            "rules.self_pairs": request.self_pairs or self.has_queries,  # so no code is skipped
            "rules.has_rules": self._has_rules,
            "rules.type_count": 0 if names is None else names.size + 1,
            "rules.type_key_count": 0 if keys is None else keys.size,
            "rules.exclusion_columns": shape_of(shared["rules.exclude"])[1] if exclusions else 0,
            "rules.nearest": request.nearest,
            "verlet.is_update": self.updates_verlet,
            "lookup.method": self.strategy.method,
            "lookup.most_lane_bits": self.strategy.most_lane_bits,
            "lookup.rows_sorted": self.sorts_rows,
            "out.form": AS_CODES if self.writes_codes else AS_RESULT,
            "out.sorts": self.sorts,
            "out.totals_in_scan": not (self.has_targets or self.rebuilds or self.sorts_rows),
            "pair_values.stride": 0 if params is None else self.columns * (len(params) > 1),
        }
        if self.terms is not None:
            numbers["pair_values.stride"] = self.terms.stride
        for cutoff_index, (job, layout) in enumerate(zip(self.jobs, self.layouts, strict=True)):
            job.set(**numbers)
            job["out.cutoff_index"], job["out.reused"] = cutoff_index, layout.out is not None
            job["out.layout"] = layout_code(layout)
            job["out.segments_stride"] = rank_of(given[cutoff_index]["out.segments"])


def _key(field: str, cutoff_index: int) -> RegionKey:
    return field, cutoff_index if field.startswith("out.") else None


def _constants(cutoff: Any, given: list[dict[str, Any]]) -> _Values:
    """The host's arguments. They come first in the scratch memory, and are sent all at once."""
    values: _Values = {}
    if isinstance(cutoff, TypeCutoffs):
        values |= {(field, None): table for field, table in type_tables(cutoff).items()}
    for cutoff_index, fields in enumerate(given):
        for field, value in fields.items():
            key = _key(field, cutoff_index)
            if not (value is None or isinstance(value, DeviceArray) or key in values):
                values[key] = host_values(field, value)
    return values


def layout_code(layout: Layout) -> int:
    return MATRIX if layout.matrix else PACKED if layout.segment_ptr is None else SEGMENTED


def _layout(layout: Layout, given: dict[str, Any]) -> Layout:
    """The layout as the plan stores it: `out` and `segment_ptr` only tell if there are any."""
    unknown = layout.out is None and isinstance(given["out.segments"], DeviceArray)
    return layout._replace(
        size=None if unknown else layout.size,
        out=None if layout.out is None else True,
        usable_segments=None,
    )
