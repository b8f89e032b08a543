"""The pairs of a Verlet list with `strict=False`, from one update to the next.

They are those of a search at `cutoff + skin`. Where the flags of an update can be read, only the
operations that are needed run. In compiled code all run, and each does nothing if it need not.
"""

from typing import Any, NamedTuple

from .._arrays.framework import Array, Framework
from .._arrays.host import is_foreign
from .bindings import dispatch
from .core.verlet_state import VerletState
from .inputs.inclusive import widened_cutoff
from .inputs.leaves import as_list, present_arrays
from .inputs.options import Arguments
from .operations.inclusive import ListRebuild, MatrixRebuild, PairRefresh
from .operations.search import ListSearch, MatrixSearch
from .results.fields import MEASURES

Anchors = dict[str, Array]


class Step(NamedTuple):
    """One update, whose new state is known."""

    framework: Framework
    arguments: Arguments  # of a search at the cutoff
    options: dict[str, Any]
    state: VerletState
    differentiable_cell: Array


def has_fixed_size(arguments: Arguments) -> bool:
    return "capacity" in arguments or "segments" in arguments or "width" in arguments


def is_mutable(framework: Framework, array: Array) -> bool:
    return framework.writes_in_place or not is_foreign(array)


def may_overwrite(framework: Framework, arguments: Arguments) -> bool:
    """Measures of no fixed size are kept, so that an earlier step can still be differentiated."""
    measures = "vectors" in arguments or "distances" in arguments
    keeps_graph = measures and framework.differentiates and not has_fixed_size(arguments)
    return is_mutable(framework, arguments["positions"]) and not keeps_graph


def searched_afresh(step: Step, out: Any = None) -> tuple[Any, Anchors | None]:
    """The neighbors and the anchors, if all systems were rebuilt."""
    needs_anchors = not has_fixed_size(step.arguments) and step.state["valid"].shape[0] > 1
    neighbors = _search(step, {} if out is None else {"out": out}, step.state["cells"])
    return neighbors, _present_anchors(step) if needs_anchors else None


def updated(
    step: Step, earlier: Any, anchors: Anchors | None, in_place: bool
) -> tuple[Any, Anchors | None, bool]:
    """The neighbors, the anchors, and whether any array is still that of the earlier list."""
    framework, arguments, state = step.framework, step.arguments, step.state
    flags, is_fixed = state["rebuilt"], has_fixed_size(arguments)
    may_write = is_mutable(framework, flags)
    if framework.is_traced(flags) or (framework.on_gpu(flags) and not arguments.get("check", True)):
        rebuilds = jumped = True
    else:
        on_host = framework.to_host("rebuilt", flags)
        rebuilds, jumped = (
            bool(on_host.any()),
            bool(framework.to_host("jumped", state["jumped"])[0]),
        )
        if on_host.all():
            return *searched_afresh(step, earlier if in_place and is_fixed else None), False
        may_write = may_write and (framework.on_gpu(flags) or framework.on_host(flags))
        in_place = in_place and may_write
    if not rebuilds:
        return _refreshed(step, earlier, jumped, in_place), anchors, not in_place
    if anchors is None:
        out = earlier if in_place else copied(framework, earlier, flags, detach=True)
        neighbors = _search(step, {"out": out, "rebuild": flags}, state["cells"])
    else:
        anchors = _moved_anchors(step, anchors)
        at_anchors = step._replace(differentiable_cell=None)
        neighbors = _search(at_anchors, {"positions": anchors["positions"]}, anchors["cells"])
        jumps = state["wraps"] - anchors["wraps"]
        any_jumps = framework.xp.reshape(framework.xp.any(jumps != 0), (1,))
        step, jumped = step._replace(state=state | {"jumps": jumps, "jumped": any_jumps}), True
    return _refreshed(step, neighbors, jumped, may_write), anchors, False


def copied(framework: Framework, neighbors: Any, flags: Array, detach: bool) -> Any:
    """Results that may be overwritten. Under vmap they are mapped if the flags are."""
    if not is_mutable(framework, flags):
        return neighbors
    xp, is_traced, copies = framework.xp, framework.is_traced(flags), []
    for pairs in as_list(neighbors):
        arrays = {}
        for name, array in present_arrays(pairs).items():
            array = framework.stop_gradient(array) if detach else array
            arrays[name] = (
                xp.where(flags.any(), array, array) if is_traced else framework.copy(array)
            )
        copies.append(pairs._from_arrays(arrays, pairs._constants()))
    return tuple(copies) if isinstance(neighbors, tuple) else copies[0]


def _search(step: Step, given: Any, cells: Array) -> Any:
    arguments = step.arguments | given
    arguments["cutoff"] = widened_cutoff(arguments["cutoff"], step.options["skin"])
    kinds = (ListRebuild, MatrixRebuild) if "rebuild" in given else (ListSearch, MatrixSearch)
    kind = kinds[1] if step.options["layout"] == "matrix" else kinds[0]
    return dispatch.run(
        kind(arguments, {"cells": cells}, differentiable_cell=step.differentiable_cell)
    )


# A result without fixed sizes has no room for a system to grow, so a rebuild must write all of it.
# The other systems are searched where they were at their own last rebuild, their "anchors". That
# gives the pairs that they had, and is as fast as copying those.
def _present_anchors(step: Step) -> Anchors:
    framework, state = step.framework, step.state
    positions = framework.stop_gradient(step.arguments["positions"])
    present = {"positions": positions, "cells": state["cells"], "wraps": state["wraps"]}
    return {name: framework.copy(array) for name, array in present.items()}


def _moved_anchors(step: Step, anchors: Anchors) -> Anchors:
    xp, rebuilt, present = step.framework.xp, step.state["rebuilt"], _present_anchors(step)
    by_atom = xp.take(rebuilt, step.state["atom_systems"])[:, None]
    flags = {"positions": by_atom, "cells": rebuilt[:, None, None], "wraps": by_atom}
    return {name: xp.where(flags[name], present[name], anchors[name]) for name in flags}


def _refreshed(step: Step, neighbors: Any, jumped: bool, in_place: bool) -> Any:
    arguments = step.arguments
    if not (jumped or "vectors" in arguments or "distances" in arguments):
        return neighbors
    state = {name: step.state[name] for name in ("cells", "atom_systems", "jumps", "jumped")}
    is_symmetric, results = not (arguments["half"] or "targets" in arguments), []
    positions: Any = {"positions": arguments["positions"]}
    for pairs in as_list(neighbors):
        changed = {name: getattr(pairs, name) for name in MEASURES}
        changed["shifts"] = pairs.shifts if jumped else None
        changed = {name: array for name, array in changed.items() if array is not None}
        is_matrix = hasattr(pairs, "indices")
        refresh = PairRefresh(
            positions,
            state,
            changed,
            counts=pairs.counts,
            ptr=None if is_matrix else pairs.ptr,
            neighbors=pairs.indices if is_matrix else pairs.j,
            shifts=None if jumped else pairs.shifts,
            targets=pairs._targets,
            intact=pairs._intact,
            is_symmetric=is_symmetric,
            in_place=in_place,
            differentiable_cell=step.differentiable_cell,
            pairs=pairs,
        )
        results.append(dispatch.run(refresh) if changed else pairs)
    return tuple(results) if isinstance(neighbors, tuple) else results[0]
