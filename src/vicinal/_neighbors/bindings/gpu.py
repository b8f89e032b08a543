"""Calls on CUDA arrays. The caller's framework lends the stream and all memory."""

import functools
import itertools
import weakref
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.framework import Array, Framework, Function
from ..._arrays.host import is_foreign
from ..._runtime.cuda.driver import Stream
from ...errors import CapacityError, InputError
from ..batch import MOST_UNANNOUNCED_EMPTY_SYSTEMS, stacked_count
from ..calls import LAYOUT_NAMES, Arguments, choices
from ..cuda import backend, planner
from ..cuda.blueprint import Blueprint
from ..fields import FIELDS, field_shapes
from ..kept import roomy
from ..layout import chunk_end, dtype_of
from ..planning import Plan
from ..procedures import output_shapes
from ..results import NeighborList, NeighborMatrix
from .arguments import PLAIN_TYPES, as_list, is_result, map_leaves, present_arrays
from .blueprints import blueprint_of
from .stand_ins import OUT_DOES_NOT_FIT, result_names

_REAL_ARGUMENTS = ("positions", "cell", "cutoff", "tie_tolerance", "params")


def with_kernel_dtypes(framework: Framework, arguments: Arguments) -> Arguments:
    """Integers as reals where those are meant, and else as int32 or int64. Others are refused."""
    converted, xp = dict(arguments), framework.xp
    for name, value in arguments.items():
        if type(value) in PLAIN_TYPES or name in ("out", "pbc", "rebuild"):
            continue
        is_real = name in _REAL_ARGUMENTS and not hasattr(value, "types")

        def convert(array: Any, is_real: bool = is_real) -> Any:
            if not is_foreign(array) or array.dtype in (xp.float32, xp.float64):
                return array
            usable = not is_real and array.dtype in (xp.int32, xp.int64)
            if usable or not xp.isdtype(array.dtype, "integral"):
                return array
            return xp.astype(array, framework.real_dtype() if is_real else framework.index_dtype())

        converted[name] = map_leaves(value, convert)
    return converted


def _count_systems(framework: Framework, arguments: Arguments) -> None:
    """Fill in `num_systems` where only the values of `batch_idx` tell it."""
    labels: Any = arguments.get("batch_idx")
    if not is_foreign(labels) or "num_systems" in arguments:
        return
    if stacked_count(arguments.get("cell"), arguments.get("pbc")) is not None:
        return
    if arguments.get("check", True) is False:
        raise InputError("check=False never reads from the GPU, so batch_idx needs num_systems=")
    if labels.ndim == 1 and labels.shape[0] and framework.xp.isdtype(labels.dtype, "integral"):
        most = labels.shape[0] + MOST_UNANNOUNCED_EMPTY_SYSTEMS
        arguments["num_systems"] = min(max(int(framework.xp.max(labels)) + 1, 1), most)


def _in_scope(function: Function) -> Function:
    """For functions whose first argument is a framework and whose last are a call's arguments."""

    @functools.wraps(function)
    def scoped(framework: Framework, *rest: Any, **options: Any) -> Any:
        with framework.gpu_scope(rest[-1]["positions"]):
            return function(framework, *rest, **options)

    return cast(Function, scoped)


def _on_device(framework: Framework, arguments: Arguments) -> Arguments:
    like = arguments["positions"]

    def view(value: Any) -> Any:
        if not is_result(value):
            return framework.gpu_view(value) if is_foreign(value) else value
        views = {}
        for name, array in present_arrays(value).items():
            own = array if framework.writes_in_place else framework.copy(place(array))
            views[name] = framework.gpu_view(own)
            if views[name].owner is not own:
                raise InputError(f"out.{name} must be writable and contiguous")
        return type(value)._from_arrays(views, value._constants())

    def place(value: Any) -> Any:
        return framework.beside(value, like) if is_foreign(value) else value

    arguments = with_kernel_dtypes(framework, map_leaves(arguments, place))
    _count_systems(framework, arguments)
    viewed: Arguments = map_leaves(arguments, view)
    if "out" in viewed:
        _refuse_shared_memory(viewed)
    return viewed


def _refuse_shared_memory(arguments: Arguments) -> None:
    arrays = [("positions", arguments["positions"])]
    for out in filter(is_result, as_list(arguments["out"])):
        arrays += [(f"out.{name}", array) for name, array in present_arrays(out).items()]
    spans = sorted((a.address, a.address + a.nbytes, name) for name, a in arrays if a.nbytes)
    for (_, end, name), (begin, _, other) in itertools.pairwise(spans):
        if begin < end:
            raise InputError(f"{name} and {other} share memory; each needs its own")


@_in_scope
def search_arrays(
    framework: Framework, matrix: bool, arguments: Arguments, *, resizes: bool
) -> tuple[list[dict[str, Array]], Blueprint]:
    """The arrays of each result. Unless it `resizes`, all of those in `out` must fit."""
    like, viewed = arguments["positions"], _on_device(framework, arguments)
    blueprint, fits = blueprint_of(matrix, viewed)
    if not (fits or resizes):
        raise InputError(OUT_DOES_NOT_FIT)
    index = np.dtype(f"int{framework.xp.iinfo(framework.index_dtype()).bits}")
    results: list[dict[str, Array]] = [{} for _ in blueprint.layouts]

    def arrays_for(channel: int, size: int) -> dict[str, DeviceArray]:
        _, segments, out = choices(matrix, viewed)[channel]
        if not matrix and size > np.iinfo(index).max:
            raise InputError(f"{size} slots cannot be counted in int32; set jax_enable_x64")
        names, views = result_names(viewed, matrix, segments, out), {}
        for name, shape in field_shapes(names, blueprint.extents._replace(size=size)).items():
            view = None if out is None else getattr(out, name)
            dtype = (
                index if FIELDS[name][1] == "index" else dtype_of(FIELDS[name][1], blueprint.real)
            )
            if view is None or view.shape != shape or (view.dtype != dtype and name[0] == "_"):
                view = framework.gpu_view(framework.gpu_empty(shape, dtype, like))
            views[name], results[channel][name] = view, view.owner
        return views

    work = functools.partial(backend.run, arrays_for=arrays_for)
    _launch(framework, blueprint, viewed, work, lambda: results[0]["counts"])
    return results, blueprint


def _launch(
    framework: Framework, blueprint: Blueprint, viewed: Arguments, work: Any, keeper: Any
) -> None:
    """`keeper()` is an array of the result, which holds on to what a graph goes on using."""
    like = viewed["positions"].owner
    with Stream(*framework.gpu_stream(like)) as stream:
        backend.check_launch(blueprint, stream)
        # The framework hands this on only in the order of the stream, so it may be dropped at once.
        scratch = framework.gpu_view(
            framework.gpu_empty((blueprint.scratch_bytes,), np.dtype(np.uint8), like)
        )
        try:
            work(blueprint, viewed, stream, scratch.address)
        finally:
            if not framework.lends_its_stream:
                stream.wait()
        if stream.is_capturing:  # CuPy gives a graph no pool of its own
            used = scratch, {n: v for n, v in viewed.items() if n not in ("out", "candidates")}
            weakref.finalize(keeper(), len, used).atexit = False


@_in_scope
def run(
    framework: Framework, procedure: str, inplace: bool, arguments: Arguments
) -> dict[str, Array]:
    try:
        return _run(framework, procedure, inplace and framework.writes_in_place, arguments)
    except CapacityError as error:
        if not arguments.get("grows"):
            raise
        entries = arguments["candidates"]["entries"]
        added = roomy(error.required << arguments["half"]) - entries.shape[0]
        entries = framework.xp.concat(
            [entries, framework.full((added,), 0, entries.dtype, entries)]
        )
        grown = arguments | {"candidates": arguments["candidates"] | {"entries": entries}}
        return _run(framework, procedure, False, grown)


def _run(
    framework: Framework, procedure: str, inplace: bool, arguments: Arguments
) -> dict[str, Array]:
    like, viewed = arguments["positions"], _on_device(framework, arguments)
    blueprint, _ = blueprint_of(procedure, viewed)
    if inplace:
        views = viewed["candidates"]
        if any(view.owner is not arguments["candidates"][name] for name, view in views.items()):
            raise InputError("a Verlet list must be contiguous to be updated in place")
    else:
        shapes = output_shapes(
            procedure, viewed, blueprint.extents.atoms, blueprint.extents.systems
        )
        views = {
            name: framework.gpu_view(
                framework.gpu_empty(shape, dtype_of(kind, blueprint.real), like)
            )
            for name, (shape, kind) in shapes.items()
        }
    arrays = {name: view.owner for name, view in views.items()}
    work = functools.partial(backend.run_procedure, arrays=views)
    _launch(framework, blueprint, viewed, work, lambda: next(iter(arrays.values())))
    return arrays


def search(framework: Framework, matrix: bool, arguments: Arguments) -> list[Any]:
    found, blueprint = search_arrays(framework, matrix, arguments, resizes=True)
    atoms = blueprint.extents.atoms if "targets" in arguments else None
    constants = [(atoms, layout.fill_value) for layout in blueprint.layouts]
    if "out" not in arguments or not framework.writes_in_place:
        kind = NeighborMatrix if matrix else NeighborList
        return [kind._from_arrays(*each) for each in zip(found, constants, strict=True)]
    outs = as_list(arguments["out"])
    for out, arrays, fixed in zip(outs, found, constants, strict=True):
        out._replace_arrays(framework.written(arrays), fixed)
    return outs


@_in_scope
def _needed_by_row(framework: Framework, arguments: Arguments) -> Array:
    """Of the longest cutoff."""
    left_out = (*LAYOUT_NAMES, "vectors", "distances", "pair_fn", "params")
    options = {name: value for name, value in arguments.items() if name not in left_out}
    _count_systems(framework, options)
    try:
        counted = search(framework, True, options | {"width": 0})
    except CapacityError:  # any other fault has been raised before this one
        counted = search(framework, True, options | {"width": 0, "check": False})
    return framework.xp.max(framework.xp.stack([each._needed for each in counted]), axis=0)


@_in_scope
def plan(framework: Framework, matrix: bool, arguments: Arguments) -> Plan:
    viewed, pairs = _on_device(framework, arguments), _needed_by_row(framework, arguments)
    chosen, limits = (
        blueprint_of(matrix, viewed)[0],
        Stream(*framework.gpu_stream(pairs)).gpu.limits,
    )
    costs, rejected = planner.costs(chosen.extents, "cell" in arguments), {}
    for name in planner.STRATEGIES:
        why = backend.obstacle(blueprint_of(matrix, viewed | {"method": name})[0], limits)
        if why is not None:
            rejected[name] = why
            del costs[name]
    total = int(framework.xp.sum(pairs, dtype=framework.index_dtype()))
    return Plan(
        chosen.strategy, (chosen.strategy,) * chosen.extents.systems, costs, rejected, total
    )


def chunks(framework: Framework, arguments: Arguments, max_pairs: int) -> Iterator[list[Any]]:
    """Each chunk is a search of its own, for its rows as targets."""
    counts = framework.to_host("counts", _needed_by_row(framework, arguments))
    ptr = np.concatenate([[0], counts.cumsum(dtype=np.int64)])
    targets = arguments.get("targets", range(len(counts)))

    def searches() -> Iterator[list[Any]]:
        begin = 0
        while begin < len(counts):
            end = chunk_end(ptr, begin, max_pairs)
            yield search(framework, False, arguments | {"targets": targets[begin:end]})
            begin = end

    return searches()
