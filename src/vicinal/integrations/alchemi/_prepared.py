"""The package's prepared state: the arguments of a search, and its latest result.

PyTorch's state owns its buffers and changes in place. JAX's is a pytree, so a search returns a new
one, which also records the first failure of each system.
"""

import math
from typing import Any, Self

import vicinal

from ._arguments import refuse_unsupported, returns_shifts, split_by_cutoff
from ._batches import prepare_batch_idx_ptr, read_flags, row_systems
from ._costs import costs
from ._errors import NeighborOverflowError
from ._estimates import TILE_GROUP_SIZE, estimate_max_neighbors
from ._framework import Arrays, Call, FrameworkAdapter
from ._methods import USUAL_STRATEGIES, is_batched, neighbor_list_strategy_run_args, read_method
from ._outputs import (
    BATCH_TILE_STATE,
    LAYOUTS,
    MATRIX,
    PAIR_VALUES,
    SEGMENTS,
    blank,
    fill_value,
    layout_of,
    result_names,
    row_count,
)
from ._pair_functions import read_pair_fn
from ._search import find
from ._segments import blank_segments
from ._tiles import BATCH_STATE

_INPUTS = ("cell", "pbc", "batch_idx", "batch_ptr", "target_indices")
_SETTINGS = (
    *("method", "strategy", "format", "coo_layout", "is_batched", "num_atoms", "num_systems"),
    *("cutoff", "cutoff2", "half_fill", "fill_value", "wrap_positions", "selective", "fixed_cell"),
    *("return_vectors", "return_distances", "span_margin", "supports_compilation"),
    "compilation_blocker",
)
_PER_CUTOFF = tuple(dict.fromkeys((*MATRIX, *LAYOUTS["fixed list"])))
_RESULTS = tuple(
    dict.fromkeys(
        (
            *(name + suffix for name in _PER_CUTOFF for suffix in ("", "1", "2")),
            *(*SEGMENTS, *PAIR_VALUES, *BATCH_TILE_STATE, *BATCH_STATE),
        )
    )
)
_FAILURE = ("failure", "failure_required", "failure_capacity")
_OVERFLOWED, _UNINITIALIZED, _UNUSABLE = 1, 2, 3


class PreparedState:
    _settings: Call  # What the properties show, and under "options" the static part of the call.
    _arrays: Arrays  # The inputs, the latest result, the buffers behind it, and the status.
    _is_filled = False  # Whether every system is known to be initialized.

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError("a NeighborListState comes from prepare_neighbor_list")

    @classmethod
    def _of(cls, settings: Call, arrays: Arrays) -> Self:
        state = object.__new__(cls)
        state._settings, state._arrays = settings, arrays
        return state

    @property
    def initialized(self) -> Any:
        """`(num_systems,)` bool: which systems have been searched."""
        return self._arrays["initialized"]


def _setting(name: str) -> property:
    return property(lambda state: state._settings[name])


def _result(name: str) -> property:
    stored = name.removesuffix("1")

    def get(state: PreparedState) -> Any:
        settings = state._settings
        # The first of two cutoffs has names that end in 1.
        is_first_of_two = stored + "2" in settings["names"]
        applies = stored in settings["names"] and is_first_of_two == (stored != name)
        return state._arrays.get(stored) if applies else None

    return property(get)


for _name in _SETTINGS:
    setattr(PreparedState, _name, _setting(_name))
for _name in _RESULTS:
    setattr(PreparedState, _name, _result(_name))


def prepare(framework: FrameworkAdapter, kind: type[PreparedState], **call: Any) -> PreparedState:
    positions = call["positions"]
    _check_preparation(framework, call)
    if is_batched(call):
        batch = call.get("batch_idx"), call.get("batch_ptr")
        _, call["batch_ptr"] = prepare_batch_idx_ptr(framework, len(positions), *batch)
    systems = len(call["batch_ptr"]) - 1 if is_batched(call) else 1
    call["method"] = method = _chosen_method(framework, call)
    call.pop("strategy", None)  # It is a part of that name now.
    tiled = method == "cluster_tile"
    is_dual = "cutoff2" in call and not tiled
    if is_dual and "cell" not in call:  # The package then runs its naive method, without shifts.
        call["method"] = method = "naive"
    call |= _widths(framework, call, tiled)
    if tiled and "coo_capacity" in call:
        call["max_pairs"] = call.pop("coo_capacity")

    selective = bool(call.get("selective"))
    is_list = bool(call.get("return_neighbor_list"))
    # In PyTorch, the tiles of a batch have segments even if all are rebuilt.
    if is_list and tiled and (selective or (framework.writes_to_buffers and is_batched(call))):
        call |= blank_segments(framework, call, call["max_neighbors"])
    if selective:
        call["rebuild_flags"] = framework.full((systems,), 1, framework.xp.bool, positions)
        call["return_state"] = tiled and not framework.writes_to_buffers
    layout = layout_of(call, tiled)
    refuse_unsupported(framework, call, layout, tiled)
    if layout == "list" and not (tiled or framework.writes_to_buffers):
        raise vicinal.InputError("a prepared list needs coo_capacity")
    if "pair_fn" in call:
        call["pair_fn"] = read_pair_fn(call["pair_fn"])
    names = result_names(call, layout, returns_shifts(call, method))

    arrays = _blank_results(framework, call, layout, names, systems)
    for name in _INPUTS:  # As in the package, only a later change to the cell reaches the state.
        if name in call:
            arrays[name] = (
                call[name] if name == "cell" else framework.xp.asarray(call[name], copy=True)
            )
    arrays["initialized"] = framework.full((systems,), 0, framework.xp.bool, positions)
    if not framework.writes_to_buffers:
        arrays |= {
            n: framework.full((systems,), 0, framework.xp.int32, positions) for n in _FAILURE
        }

    prefix, strategy = "batch_" * is_batched(call), USUAL_STRATEGIES.get(method, method)
    family = neighbor_list_strategy_run_args(strategy)[0]
    variant = strategy.removeprefix(family).lstrip("_") or "auto"
    is_eager_only = layout == "list" and not framework.writes_to_buffers
    variable = {*arrays, "positions", "rebuild_flags"}
    switches = "half_fill", "fixed_cell", "return_vectors", "return_distances"
    settings: Call = {name: bool(call.get(name)) for name in switches} | {
        "method": prefix + ("naive_dual_cutoff" if is_dual else family),
        "strategy": prefix + strategy if framework.writes_to_buffers else variant,
        "format": "coo" if is_list else "matrix",
        "coo_layout": {"matrix": None, "segments": "segmented"}.get(layout, "compact"),
        "is_batched": is_batched(call),
        "num_atoms": len(positions),
        "num_systems": systems,
        "cutoff": float(call["cutoff"]),
        "cutoff2": float(call["cutoff2"]) if "cutoff2" in call else None,
        "fill_value": fill_value(call),
        "wrap_positions": call.get("wrap_positions", True),
        "selective": selective,
        "span_margin": float(call["span_margin"]),
        "supports_compilation": not is_eager_only,
        "compilation_blocker": "a list of exact length needs eager JAX" if is_eager_only else None,
        "dtype": positions.dtype,
        "layout": layout,
        "names": tuple(names),
        "options": tuple((name, value) for name, value in call.items() if name not in variable),
    }
    return kind._of(settings, arrays)


def _check_preparation(framework: FrameworkAdapter, call: Call) -> None:
    positions = call["positions"]
    if positions.ndim != 2 or positions.shape[1] != 3:
        raise vicinal.InputError(f"positions must have shape (N, 3), got {tuple(positions.shape)}")
    if framework.place(positions) == "recorded":
        raise vicinal.InputError("prepare_neighbor_list needs values", "call it before compiling")
    for name in ("cutoff", "cutoff2", "atomic_density", "max_neighbors", "max_neighbors2"):
        if name in call and not 0 < call[name] < math.inf:
            raise vicinal.InputError(f"{name} must be positive and finite, got {call[name]}")
    if not 0 <= call["span_margin"] < math.inf:
        raise vicinal.InputError(f"span_margin must be finite and >= 0, got {call['span_margin']}")
    if call.get("fixed_cell") and "cell" not in call:
        raise vicinal.InputError("fixed_cell=True needs a cell")
    if call.get("format") == ("matrix" if call.get("return_neighbor_list") else "coo"):
        raise vicinal.InputError("format contradicts return_neighbor_list", "leave format out")
    for name in ("cutoff", "cutoff2"):
        if name in call:
            call[name] = float(call[name])
    if isinstance(call.get("coo_capacity"), list):  # JAX must hash it.
        call["coo_capacity"] = tuple(call["coo_capacity"])


def _chosen_method(framework: FrameworkAdapter, call: Call) -> str:
    if "method" not in call:
        offsets = call.get("batch_ptr", [0, len(call["positions"])])
        ranked = [name for name, _ in costs(framework, call | {"batch_ptr": offsets})]
        # Tiles have a protocol of their own, which the caller has not asked for.
        best = next(name for name in ranked if not name.endswith("cluster_tile"))
        return best.removeprefix("batch_")
    return read_method(call)


def _widths(framework: FrameworkAdapter, call: Call, tiled: bool) -> Call:
    """The package's defaults for the widths that were left out."""
    cutoffs = {"max_neighbors": call["cutoff"]}
    if "cutoff2" in call:
        cutoffs["max_neighbors2"] = call["cutoff2"]
    needs_none = call.get("return_neighbor_list") and not call.get("selective")
    if needs_none and not (tiled and is_batched(call) and framework.writes_to_buffers):
        return {}
    if "atomic_density" not in call and not framework.writes_to_buffers:
        return {name: len(call["positions"]) for name in cutoffs if name not in call}
    density, widths = call.get("atomic_density", 0.2), {}
    for name, cutoff in cutoffs.items():
        widths[name] = estimate_max_neighbors(cutoff, density)
    if tiled:
        widest: int = call.get("max_neighbors", max(TILE_GROUP_SIZE, *widths.values()))
        widths = dict.fromkeys(widths, widest)
    return {name: width for name, width in widths.items() if name not in call}


def _blank_results(
    framework: FrameworkAdapter, call: Call, layout: str, names: list[str], systems: int
) -> Arrays:
    """The arrays whose shapes are fixed. A selective list also keeps the matrix behind it."""
    rows, arrays = row_count(call), {}
    for suffix, cutoff_call in zip(("", "2"), split_by_cutoff(call), strict=False):
        own = [name for name in names if name.endswith("2") == bool(suffix)]
        own, slots = [name.removesuffix("2") for name in own], dict[str, tuple[int, ...]]()
        if layout == "matrix":
            slots = dict.fromkeys(own, (rows, cutoff_call["max_neighbors"]))
        elif layout == "segments":
            slots = dict.fromkeys(own, tuple(call["neighbor_list"].shape[1:]))
        elif layout == "fixed list":
            slots = dict.fromkeys(own, (cutoff_call["coo_capacity"],))
        if layout.endswith("list") and "rebuild_flags" in call:
            if set(own) & set(PAIR_VALUES):
                raise vicinal.InputError(
                    "a selective list has no distances, vectors or pair_fn", "prepare a matrix"
                )
            slots |= dict.fromkeys(MATRIX, (rows, cutoff_call["max_neighbors"]))
        for name, shape in slots.items():
            made = (
                call[name] if name in call else blank(framework, call, name, shape, rows, systems)
            )
            arrays[name + suffix] = made
    return arrays


def execute(framework: FrameworkAdapter, given: Call) -> Any:
    """`neighbor_list(positions, state=state)`. The state's settings replace those of the call."""
    state = given["state"]
    call = _call_of(framework, state, given)
    settings, place = state._settings, framework.place(call["positions"])
    flags = read_flags(framework, call) if settings["selective"] else None
    if not framework.writes_to_buffers:
        # A failure goes into the successor, as under jit. An exact list has no room for one.
        is_lenient = not framework.strict and settings["layout"] != "list"
        found, names = find(framework, call, "recorded" if is_lenient else place)
        successor = {name: found.get(name, array) for name, array in state._arrays.items()}
        successor |= {name: found[name] for name in names}
        successor |= _status(framework, state, call, found, flags)
        return tuple([found[name] for name in names]), state._of(settings, successor)

    if flags is not None and place == "recorded":
        framework.require((state.initialized | flags).all(), "cannot keep an uninitialized system")
    elif flags is not None and not state._is_filled and not (state.initialized | flags).all():
        system = (state.initialized | flags).tolist().index(False)
        raise vicinal.InputError(f"cannot preserve uninitialized system {system}", "flag it")
    found, names = find(framework, call, place)
    if place == "recorded" and "required_pairs" in found:
        is_whole = (found["required_pairs"] <= found["pair_counts"]).all()
        framework.require(is_whole, "a segment of pairs is too small, or a system is unusable")
    state._arrays = {**state._arrays, **{name: found[name] for name in names}}
    state.initialized.fill_(True)
    if place != "recorded":
        state._is_filled = True
    return tuple([found[name] for name in names])


def _call_of(framework: FrameworkAdapter, state: Any, given: Call) -> Call:
    if not isinstance(state, PreparedState):
        raise TypeError("state must be a NeighborListState from prepare_neighbor_list")
    settings, arrays, positions = state._settings, state._arrays, given["positions"]
    for name in given:
        if name in _RESULTS:
            raise vicinal.InputError(f"a state owns its buffers, so {name} cannot be passed")
    if given.get("grid_policy", "configured") != "configured":
        raise vicinal.InputError("with a state, grid_policy must be 'configured'")
    shape, dtype = (settings["num_atoms"], 3), settings["dtype"]
    if tuple(positions.shape) != shape or positions.dtype != dtype:
        raise vicinal.InputError(
            f"positions is {tuple(positions.shape)} {positions.dtype}, "
            f"but the state was prepared for {shape} {dtype}"
        )
    if "cell" in given and ("cell" not in arrays or given["cell"].shape != arrays["cell"].shape):
        raise vicinal.InputError("cell must have the shape of the one that the state was given")
    if settings["selective"] != ("rebuild_flags" in given):
        raise vicinal.InputError("rebuild_flags and a state with selective=True go together")

    names = list(_INPUTS)
    if settings["selective"] or framework.writes_to_buffers:
        names += SEGMENTS if settings["layout"] == "segments" else MATRIX
        names += [name + "2" for name in MATRIX]
    if settings["selective"]:
        names += [*PAIR_VALUES, *BATCH_TILE_STATE]
    call = {name: value for name, value in settings["options"]}  # noqa: C416
    call.update({name: arrays[name] for name in names if name in arrays})
    variable = ("positions", "cell", "rebuild_flags", "pair_params")
    return {**call, **{name: given[name] for name in variable if name in given}}


def _status(
    framework: FrameworkAdapter, state: PreparedState, call: Call, found: Arrays, flags: Any
) -> Arrays:
    """Which systems are initialized, and the first failure of each."""
    xp, was_initialized = framework.xp, state.initialized
    flags, systems = xp.ones_like(was_initialized) if flags is None else flags, len(was_initialized)
    # Each is a kind of failure, the systems that have it, the slots needed, and the slots there.
    events: list[tuple[int, Any, Any, Any]] = [(_UNINITIALIZED, ~was_initialized & ~flags, 0, 0)]
    if "required_pairs" in found:
        required, sizes = found["required_pairs"], xp.diff(found["pair_offsets"])
        events += [(_OVERFLOWED, required > sizes, required, sizes)]
        events += [(_UNUSABLE, found["pair_counts"] < 0, 0, 0)]
    labels = row_systems(framework, call, systems)
    for suffix in [each for each in ("", "2") if "num_neighbors" + each in found]:
        counts = found["num_neighbors" + suffix]
        events += [(_UNUSABLE, framework.by_label("min", counts, labels, systems, 0) < 0, 0, 0)]
        if "neighbor_matrix" + suffix in found:
            longest = framework.by_label("max", counts, labels, systems, 0)
            width = found["neighbor_matrix" + suffix].shape[1]
            events += [(_OVERFLOWED, longest > width, longest, width)]
        if "neighbor_ptr" + suffix in found:
            lost = counts - xp.diff(found["neighbor_ptr" + suffix])
            is_short = framework.by_label("max", lost, labels, systems, 0) > 0
            events += [
                (_OVERFLOWED, is_short, counts.sum(), found["neighbor_list" + suffix].shape[1])
            ]

    status = {name: state._arrays[name] for name in _FAILURE}
    for kind, has_failed, *sizes in events:
        is_first = has_failed & (status["failure"] == 0)
        for name, value in zip(_FAILURE, (kind, *sizes), strict=True):
            status[name] = framework.int32(xp.where(is_first, value, status[name]))
    return status | {"initialized": was_initialized | flags}


def check(_: FrameworkAdapter, state: Any) -> None:
    if not isinstance(state, PreparedState):
        raise TypeError("state must be a NeighborListState from prepare_neighbor_list")
    kinds, required, capacity = (state._arrays[name].tolist() for name in _FAILURE)
    failed = [system for system, kind in enumerate(kinds) if kind]
    if not failed:
        return
    first, summary = failed[0], f"the prepared search failed for systems {failed}"
    if kinds[first] == _OVERFLOWED:
        index = first if state._settings["is_batched"] else None
        error = NeighborOverflowError(capacity[first], required[first], index)
        error.args = (f"{summary}: {error}",)
        raise error
    if kinds[first] == _UNINITIALIZED:
        raise RuntimeError(f"{summary}: cannot preserve uninitialized system {first}")
    raise RuntimeError(f"{summary}: one cannot be searched, and vicinal.validate tells why")
