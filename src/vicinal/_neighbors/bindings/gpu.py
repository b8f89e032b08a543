"""Eager calls on CUDA arrays. The caller's framework lends the stream and all memory."""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.framework import Array, Framework
from ..._arrays.host import is_foreign
from ..._runtime.cuda.driver import Stream
from ...errors import CapacityError, InputError
from ..cuda import backend, planner
from ..cuda.launch_plan import LaunchPlan
from ..inputs.batch import MAX_EMPTY_SYSTEMS_WITHOUT_COUNT, stacked_count
from ..inputs.layout import chunk_end, dtype_of
from ..inputs.leaves import PLAIN_TYPES, as_list, is_result, map_leaves, present_arrays
from ..inputs.options import LAYOUT_NAMES, REAL_NAMES, Arguments, without
from ..inputs.shape_check import OUT_DOES_NOT_FIT
from ..operations.operation import Operation, Outputs
from ..operations.search import ListSearch, MatrixSearch, NeighborSearch
from ..results.plan import Plan
from .launch_plans import launch_plan_of

AnyOperation = TypeVar("AnyOperation", bound=Operation)


def run(framework: Framework, operation: Operation, resizes: bool = True) -> Outputs:
    """With `resizes=False`, every array of `out` must already have the right shape."""
    with framework.gpu_scope(operation.positions):
        try:
            outputs = _run(framework, operation, resizes)
        except CapacityError as error:
            enlarged = operation.enlarged(framework, error)
            if enlarged is None:
                raise
            outputs = _run(framework, enlarged, resizes)
    if resizes and framework.writes_in_place and "out" in operation.arguments:
        return [framework.written(arrays) for arrays in outputs]
    return outputs


def _run(framework: Framework, operation: Operation, resizes: bool) -> Outputs:
    like, viewed = operation.positions, _on_device(framework, operation)
    plan = launch_plan_of(viewed)
    if not (plan.out_fits or resizes):
        raise InputError(OUT_DOES_NOT_FIT)
    overwritten = viewed.replaced_arrays() if viewed.overwrites() else []
    index_dtype = np.dtype(f"int{framework.xp.iinfo(framework.index_dtype()).bits}")
    outputs: Outputs = [{} for _ in plan.layouts]

    def allocate(index: int, size: int) -> dict[str, DeviceArray]:
        if not operation.matrix and size > np.iinfo(index_dtype).max:
            raise InputError(f"{size} slots cannot be counted in int32", "set jax_enable_x64")
        views, shapes = {}, viewed.output_shapes(index, plan.extents._replace(size=size))
        for name, (shape, kind) in shapes.items():
            view = overwritten[index].get(name) if overwritten else None
            dtype = index_dtype if kind == "index" else dtype_of(kind, plan.real)
            if view is None or view.shape != shape or (view.dtype != dtype and name[0] == "_"):
                view = framework.gpu_view(framework.gpu_empty(shape, dtype, like))
            views[name], outputs[index][name] = view, view.owner
        return views

    _launch(framework, viewed, plan, allocate, outputs)
    return outputs


def _launch(
    framework: Framework,
    viewed: Operation,
    plan: LaunchPlan,
    allocate: backend.Allocator,
    outputs: Outputs,
) -> None:
    like = viewed.positions.owner
    with Stream(*framework.gpu_stream(like)) as stream:
        backend.check_launch(plan, stream)
        # The framework reuses memory in the order of the stream, so this may be dropped at once.
        scratch = framework.gpu_empty((plan.scratch_bytes,), np.dtype(np.uint8), like)
        try:
            viewed.launch(plan, stream, framework.gpu_view(scratch).address, allocate)
        finally:
            if not framework.lends_its_stream:
                stream.wait()
        if stream.is_capturing:
            # CuPy gives a graph no memory pool, so an output keeps alive what a replay will use.
            inputs = viewed.inputs()
            used = scratch, [inputs[n] for n in inputs if n not in ("out", "verlet_state")]
            weakref.finalize(next(iter(outputs[0].values())), len, used).atexit = False


def with_kernel_dtype(framework: Framework, name: str, value: Any) -> Any:
    """An input with its integers as reals where those are meant, and else as int32 or int64."""
    if type(value) in PLAIN_TYPES or name in ("out", "pbc", "rebuild"):
        return value
    xp, is_real = framework.xp, name in REAL_NAMES and not hasattr(value, "types")

    def convert(array: Any) -> Any:
        if not is_foreign(array) or array.dtype in (xp.float32, xp.float64):
            return array
        usable = not is_real and array.dtype in (xp.int32, xp.int64)
        if usable or not xp.isdtype(array.dtype, "integral"):  # the checks refuse other dtypes
            return array
        return xp.astype(array, framework.real_dtype() if is_real else framework.index_dtype())

    return map_leaves(value, convert)


def _on_device(framework: Framework, operation: AnyOperation) -> AnyOperation:
    """The operation with a `DeviceArray` for each array."""
    like = operation.positions

    def moved(leaf: Any) -> Any:
        return framework.to_device(leaf, like) if is_foreign(leaf) else leaf

    def writable_views(arrays: dict[str, Array], message: str) -> dict[str, DeviceArray]:
        views = {}
        for field, array in arrays.items():
            own = array if framework.writes_in_place else framework.copy(moved(array))
            views[field] = framework.gpu_view(own)
            if views[field].owner is not own:
                raise InputError(message.format(field))
        return views

    def view(leaf: Any) -> Any:
        if is_result(leaf):
            views = writable_views(present_arrays(leaf), "out.{} must be writable and contiguous")
            return leaf._from_arrays(views, leaf._constants())
        return framework.gpu_view(leaf) if is_foreign(leaf) else leaf

    def view_input(name: str, value: Any) -> Any:
        if type(value) in PLAIN_TYPES:
            return value
        if name == operation.replaced_input and type(value) is dict and operation.overwrites():
            return writable_views(value, "a Verlet list must be contiguous to be updated in place")
        return map_leaves(with_kernel_dtype(framework, name, map_leaves(value, moved)), view)

    viewed = operation.map_inputs(view_input)
    _count_systems(framework, viewed.arguments)
    if "out" in viewed.arguments:
        _refuse_shared_memory(viewed.arguments)
    return viewed


def _count_systems(framework: Framework, arguments: Arguments) -> None:
    """Fill in `num_systems` where only the values of `batch_idx` tell it."""
    labels: Any = arguments.get("batch_idx")
    labels = labels.owner if isinstance(labels, DeviceArray) else labels
    if not is_foreign(labels) or "num_systems" in arguments:
        return
    if stacked_count(arguments.get("cell"), arguments.get("pbc")) is not None:
        return
    if arguments.get("check") is False:
        raise InputError("check=False never reads from the GPU, so batch_idx needs num_systems=")
    if labels.ndim == 1 and labels.shape[0] and framework.xp.isdtype(labels.dtype, "integral"):
        most = labels.shape[0] + MAX_EMPTY_SYSTEMS_WITHOUT_COUNT
        arguments["num_systems"] = min(max(int(framework.xp.max(labels)) + 1, 1), most)


def _refuse_shared_memory(arguments: Arguments) -> None:
    arrays = [("positions", arguments["positions"])]
    for out in filter(is_result, as_list(arguments["out"])):
        arrays += [(f"out.{name}", array) for name, array in present_arrays(out).items()]
    spans = sorted((a.address, a.address + a.nbytes, name) for name, a in arrays if a.nbytes)
    for (_, end, name), (begin, _, other) in itertools.pairwise(spans):
        if begin < end:
            raise InputError(f"{name} and {other} share memory", "each needs its own")


def _count_pairs(framework: Framework, search: NeighborSearch) -> Array:
    """The pairs of each row, for the longest cutoff, from a matrix that has no slots."""
    left_out = (*LAYOUT_NAMES, "vectors", "distances", "pair_fn", "params")
    arguments = without(search.arguments, left_out) | {"width": 0}
    with framework.gpu_scope(search.positions):
        _count_systems(framework, arguments)
        try:
            outputs = run(framework, MatrixSearch(arguments))
        except CapacityError:  # any other fault has been raised before this one
            outputs = run(framework, MatrixSearch(arguments | {"check": False}))
        return framework.xp.max(framework.xp.stack([each["_needed"] for each in outputs]), axis=0)


def plan(framework: Framework, search: NeighborSearch) -> Plan:
    with framework.gpu_scope(search.positions):
        viewed, counts = _on_device(framework, search), _count_pairs(framework, search)
        total = int(framework.xp.sum(counts, dtype=framework.index_dtype()))
        chosen, limits = launch_plan_of(viewed), Stream(*framework.gpu_stream(counts)).gpu.limits
    costs, rejected = planner.costs(chosen.extents, "cell" in search.arguments), {}
    for name in planner.STRATEGIES:
        forced = type(viewed)(viewed.arguments | {"method": name})
        if (obstacle := backend.obstacle(launch_plan_of(forced), limits)) is not None:
            rejected[name] = obstacle
            del costs[name]
    methods = (chosen.strategy,) * chosen.extents.systems
    return Plan(chosen.strategy, methods, costs, rejected, total)


def chunks(framework: Framework, search: NeighborSearch, max_pairs: int) -> Iterator[Any]:
    """Each chunk is a search of its own, with its rows as the targets."""
    counts = framework.to_host("counts", _count_pairs(framework, search))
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
