"""Eager calls on CUDA arrays. The caller's framework lends the stream and all memory."""

import functools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..._arrays.device import ArrayGroup, DeviceArray
from ..._arrays.framework import Array, Framework
from ..._arrays.host import BYTE, INT32, INT64, is_foreign
from ..._runtime.cuda.driver import Stream
from ...errors import CapacityError, InputError
from ..cuda import backend, planner
from ..inputs.layout import chunk_end, dtype_of
from ..inputs.options import LAYOUT_NAMES, without
from ..inputs.shape_check import OUT_DOES_NOT_FIT
from ..operations.operation import Operation, Outputs
from ..operations.search import ListSearch, MatrixSearch, NeighborSearch
from ..results.plan import Plan
from .gpu_views import count_systems, on_device
from .gpu_views import plain_on_device as plain_on_device
from .launch_plans import launch_plan_of

_MAX_INT32 = 2**31 - 1


def run(framework: Framework, operation: Operation, resizes: bool = True) -> Outputs:
    """`resizes=False` is for compiled code, where `out` keeps its shapes and no arrays overlap."""
    with framework.gpu_scope(operation.positions):
        view = on_device if operation.reads_positions else _result_on_device
        return run_on_views(framework, operation, view(framework, operation), resizes)


def _result_on_device(framework: Framework, operation: Operation) -> Operation:
    """A search has written these arrays, so they need no conversion."""
    like = operation.positions
    return operation.map_inputs(
        lambda _, a: framework.gpu_view(framework.to_device(a, like)) if is_foreign(a) else a
    )


def plan_of(viewed: Operation) -> Any:
    """Only the plan of a search takes long enough to be worth remembering."""
    return launch_plan_of(viewed) if "cutoff" in viewed.arguments else viewed.plan_launches()


def run_on_views(
    framework: Framework, operation: Operation, viewed: Operation, resizes: bool = True
) -> Outputs:
    try:
        outputs = _launch(framework, viewed, resizes)
    except CapacityError as error:
        enlarged = operation.enlarged(framework, error)
        if enlarged is None:
            raise
        outputs = _launch(framework, on_device(framework, enlarged), resizes)
    if "out" in operation.arguments and resizes and framework.writes_in_place:
        return [framework.written(arrays) for arrays in outputs]
    return outputs


def _launch(framework: Framework, viewed: Operation, resizes: bool) -> Outputs:
    like, plan = viewed.positions.owner, plan_of(viewed)
    if not (plan.out_fits or resizes):
        raise InputError(OUT_DOES_NOT_FIT)
    overwritten = viewed.replaced_arrays() if viewed.overwrites() else None
    index_dtype = framework.gpu_index_dtype()
    outputs: Outputs = [{}] * len(plan.layouts)

    def allocate(index: int, size: int) -> ArrayGroup:
        if size > _MAX_INT32 and not viewed.matrix and index_dtype == INT32:
            raise InputError(f"{size} slots cannot be counted in int32", "set jax_enable_x64")
        names, shapes, kinds = viewed.planned_arrays(plan, index, size)
        dtypes = _dtypes_of(kinds, plan.real, index_dtype)
        if overwritten:
            group = _reused(framework, overwritten[index], zip(names, shapes, dtypes), like)  # noqa: B905
        elif (
            plan.index_dtype is INT64 and names[0] == "i" and resizes and framework.writes_in_place
        ):
            group = _with_edge_index(framework, names, shapes, dtypes, like)
        else:
            group = framework.gpu_empty_group(names, shapes, dtypes, like)
        outputs[index] = dict(zip(names, group.owners))  # noqa: B905
        return group

    with Stream(*framework.gpu_stream(like)) as stream:
        viewed.check_launch(plan, stream)
        # The framework reuses memory in the order of the stream, so this may be dropped at once.
        scratch = framework.gpu_empty((plan.scratch_bytes,), BYTE, like)
        try:
            viewed.launch(plan, stream, scratch.address, allocate)
        finally:
            if not framework.lends_its_stream:
                stream.wait()
        if stream.is_capturing:
            # CuPy gives a graph no memory pool, so an output keeps alive what a replay will use.
            inputs = viewed.inputs()
            used = scratch, [inputs[n] for n in inputs if n not in ("out", "verlet_state")]
            weakref.finalize(next(iter(outputs[0].values())), len, used).atexit = False
    return outputs


@functools.cache
def _dtypes_of(kinds: tuple[str, ...], real: np.dtype, index: np.dtype) -> tuple[np.dtype, ...]:
    return tuple(index if kind == "index" else dtype_of(kind, real) for kind in kinds)


def _with_edge_index(
    framework: Framework, names: Any, shapes: Any, dtypes: Any, like: Array
) -> ArrayGroup:
    """New arrays for a list, of which the first two, `i` and `j`, are the rows of one."""
    both, size = framework.gpu_empty((2, *shapes[0]), INT64, like), shapes[0][0]
    rest = framework.gpu_empty_group(names[2:], shapes[2:], dtypes[2:], like)
    rows = {
        name: DeviceArray(both.address + 8 * size * k, (size,), INT64, both.owner[k])
        for k, name in enumerate(names[:2])
    }
    return ArrayGroup.of(rows | dict(rest.items()))


def _reused(
    framework: Framework, earlier: dict[str, DeviceArray], wanted: Iterable[Any], like: Array
) -> ArrayGroup:
    """The earlier arrays, with a new one for each that lacks the wanted shape or dtype."""
    views = {}
    for name, shape, dtype in wanted:
        view = earlier.get(name)
        if view is None or view.shape != shape or (view.dtype != dtype and name[0] == "_"):
            view = framework.gpu_empty(shape, dtype, like)
        views[name] = view
    return ArrayGroup.of(views)


def _count_pairs(framework: Framework, search: NeighborSearch) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of each row, for the longest cutoff, and the atoms of each system.

    They come from a matrix that has no slots.
    """
    left_out = (*LAYOUT_NAMES, "vectors", "distances", "pair_fn", "params")
    arguments = without(search.arguments, left_out) | {"width": 0}
    with framework.gpu_scope(search.positions):
        count_systems(framework, arguments)
        try:
            outputs = run(framework, MatrixSearch(arguments))
        except CapacityError:  # any other fault has been raised before this one
            outputs = run(framework, MatrixSearch(arguments | {"check": False}))
        counts = [framework.to_host("counts", each["_needed"]) for each in outputs]
        offsets = np.array([0, len(search.positions)])
        if "_offsets" in outputs[0]:
            offsets = framework.to_host("offsets", outputs[0]["_offsets"])
            if "queries" in arguments:  # which the offsets count as atoms
                is_atom = framework.to_host("labels", outputs[0]["_labels"]) < len(search.positions)
                offsets = np.append(0, is_atom.cumsum())[offsets]
    return np.max(counts, axis=0), np.diff(offsets)


def plan(framework: Framework, search: NeighborSearch) -> Plan:
    with framework.gpu_scope(search.positions):
        viewed, (counts, sizes) = on_device(framework, search), _count_pairs(framework, search)
        asked = launch_plan_of(viewed).strategy_name
        limits = Stream(*framework.gpu_stream(viewed.positions.owner)).gpu.limits
    total = int(counts.sum(dtype=np.int64))
    costs, rejected = planner.costs(sizes, total), {}
    for name in planner.STRATEGIES:
        forced = type(viewed)(viewed.arguments | {"method": name})
        if (obstacle := backend.obstacle(launch_plan_of(forced), limits)) is not None:
            rejected[name] = obstacle
            del costs[name]
    methods = planner.methods_of(asked, sizes)
    method = next((name for name in costs if name in methods), next(iter(costs)))
    return Plan(method if asked == "auto" else asked, methods, costs, rejected, total)


def chunks(framework: Framework, search: NeighborSearch, max_pairs: int) -> Iterator[Any]:
    """Each chunk is a search of its own, with its rows as the targets."""
    counts, _ = _count_pairs(framework, search)
    ptr = np.concatenate([[0], counts.cumsum(dtype=np.int64)])
    targets: Any = search.arguments.get("targets", range(len(counts)))

    def searches() -> Iterator[Any]:
        begin = 0
        while begin < len(counts):
            end = chunk_end(ptr, begin, max_pairs)
            chunk = ListSearch(search.arguments | {"targets": targets[begin:end]})
            yield chunk.result(framework, run(framework, chunk), False)
            begin = end

    return searches()
