"""Packing the `params` of a sum's terms, or of a `TypeParams`, into one table by atom.

An atom's row there holds its own columns, and then two numbers for each `TypeParams`. The first of
atom i plus the second of atom j is where the pair's row begins in `PairValues.pair_rows`.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.host import as_integers
from ..._runtime.cuda.intrinsics import Pointer, strided, thread_count, thread_index
from ...errors import InputError
from ..core.bisection import lower_bound
from ..inputs.leaves import map_leaves
from ..inputs.params import BY_ATOM, BY_PAIR, Columns, dense_table, missing_rows, read_rows
from ..inputs.terms import TermParams, TypedTerm
from .access import flag_bad_input, read_integer, read_real
from .arguments import bind, rank_of, term_field
from .records import MISSING_PARAMS, Integers, Reals
from .scratch import ATOMS

_OF_ATOM, _OF_QUERY = range(2)


class TermJob(NamedTuple):
    status: Pointer[np.int64]
    term: int
    points: int
    atoms: int  # the points after these are queries
    packed: Pointer[np.float64]
    stride: int
    column: int  # the first of this term in `packed`
    width: int
    table: Reals
    table_stride: int
    types: Integers
    query_types: Integers
    query_stride: int
    names: Pointer[np.int64]  # the types that have rows, sorted
    type_count: int
    first_entry: int  # of this term in `PairValues.pair_rows`
    has_row: Pointer[np.uint8]  # by pair of types
    present: Pointer[np.int32]  # by type: whether an atom has it, and whether a query has


def pack_table(job: TermJob) -> None:
    for point in strided(thread_index(), job.points, thread_count()):
        for k in range(job.width):
            value = read_real(job.table, point * job.table_stride + k)
            job.packed[point * job.stride + job.column + k] = value


def pack_types(job: TermJob) -> None:
    for point in strided(thread_index(), job.points, thread_count()):
        if point < job.atoms:
            kind, role = read_integer(job.types, point), _OF_ATOM
        else:
            query = (point - job.atoms) * job.query_stride
            kind, role = read_integer(job.query_types, query), _OF_QUERY
        row = lower_bound(job.names, 0, job.type_count, kind)
        if row < job.type_count and job.names[row] == kind:
            job.present[2 * row + role] = 1
        else:
            flag_bad_input(job.status, MISSING_PARAMS, job.term)
            row = 0
        place = point * job.stride + job.column
        job.packed[place] = job.first_entry + row * job.type_count * job.width
        job.packed[place + 1] = row * job.width


def check_pairs_of_types(job: TermJob) -> None:
    role = _OF_QUERY if job.points > job.atoms else _OF_ATOM
    for first in strided(thread_index(), job.type_count, thread_count()):
        for second in range(job.type_count if job.present[2 * first + role] else 0):
            if job.present[2 * second] and not job.has_row[first * job.type_count + second]:
                flag_bad_input(job.status, MISSING_PARAMS, job.term)


class _Step(NamedTuple):
    """The kernels for one term, and the numbers of its job that no size changes."""

    kernels: tuple[Any, ...]
    numbers: dict[str, int]


class TermPlan:
    """The part of a launch plan for `TermParams`.

    Attributes:
        columns: how many of an atom's own there are, and `stride` the length of its packed row.
        pair_widths: the length of the rows of each `TypeParams`.
        constants, cleared_regions, regions: what the scratch memory must hold.
    """

    def __init__(self, params: TermParams, term_columns: tuple[Columns, ...]) -> None:
        widths = [(kind, end - begin) for kind, begin, end in term_columns]
        self.pair_widths = tuple(width for kind, width in widths if kind == BY_PAIR and width)
        self.columns = sum(width for kind, width in widths if kind != BY_PAIR)
        self.stride = self.columns + 2 * len(self.pair_widths)
        self.constants = {"pair_values.pair_rows": np.empty(0)}
        self.cleared_regions: dict[str, Any] = {}
        self.regions: dict[str, Any] = {"pair_values.params": (self.stride * ATOMS, np.float64)}
        self._steps: list[_Step] = []
        self._entries: dict[int, Any] = {}
        for index, (kind, begin, end) in enumerate(term_columns):
            numbers = {"term": index, "stride": self.stride, "width": end - begin}
            if kind == BY_PAIR and begin < end:
                numbers["column"] = self.columns + 2 * len(self._entries)
                self._add_typed(index, params.terms[index], numbers)
            elif begin < end:
                numbers["column"] = begin - sum(self.pair_widths)
                numbers["table_stride"] = (end - begin) * (kind == BY_ATOM)
                self._steps.append(_Step((pack_table,), numbers))

    def _add_typed(self, index: int, term: TypedTerm, numbers: dict[str, int]) -> None:
        map_leaves(term.entries, _refuse_device_array)
        rows, width = read_rows(term)
        names = sorted({first for first, _ in rows})
        table, earlier = dense_table(rows, width, names), self.constants["pair_values.pair_rows"]
        has_row = np.array([[(a, b) in rows for b in names] for a in names], np.uint8)
        self.constants |= {
            "pair_values.pair_rows": np.append(earlier, table),
            term_field("names", index): as_integers("the keys of TypeParams", names),
            term_field("has_row", index): has_row,
        }
        self.cleared_regions[term_field("present", index)] = 2 * len(names) + 1, np.int32
        self._entries[index] = rows, term.names
        numbers |= {"type_count": len(names), "first_entry": len(earlier)}
        numbers["query_stride"] = rank_of(term.query_types)
        kernels = (pack_types,) if has_row.all() else (pack_types, check_pairs_of_types)
        self._steps.append(_Step(kernels, numbers))

    def launch(self, search: Any) -> None:
        """`search` is the `CudaSearch`, which has sent its constants."""
        stream, plan = search.stream, search.launch_plan
        if plan.has_queries and plan.queries in (0, search.atoms):  # so there is no pair
            return
        for kernels, numbers in self._steps:
            job = stream.parameters(TermJob)
            job.words[:] = 0
            job.set(status=search.address("status"), packed=search.address("pair_values.params"))
            job.set(points=search.atoms, atoms=search.atoms - plan.queries, **numbers)
            for name in ("table", "types", "query_types", "names", "has_row", "present"):
                field = term_field(name, numbers["term"])
                if search.given[0].get(field) is not None or (field, None) in plan.regions:
                    bind(job, name, *search.locate(field))
            for kernel in kernels:
                stream.launch(kernel, max(search.atoms, 1), job)

    def missing_rows(self, search: Any, index: int) -> InputError:
        """Fetch the types of a term that the kernels refused, so that the error can name them."""
        queries, present = search.launch_plan.queries, []
        stride = rank_of(search.given[0][term_field("query_types", index)])
        counts = {"query_types": queries if stride else min(queries, 1)}
        for name, count in (counts | {"types": search.atoms - queries}).items():
            if count:
                present.append(np.unique(search.peek(term_field(name, index), 0, count)).tolist())
        rows, names = self._entries[index]
        error = missing_rows(rows, names, present[0], present[-1])
        assert error is not None
        return error


def _refuse_device_array(value: Any) -> None:
    if isinstance(value, DeviceArray):
        raise InputError("on a GPU, the rows of TypeParams must be plain numbers")
