"""A Verlet list's arguments, as the constants and the arrays that it carries from step to step.

The searches that it runs check the rest.
"""

import math
from typing import Any

import numpy as np

from ..._arrays.detection import (
    check_together,
    framework_of,
    framework_or_numpy,
    promoted_to_jax,
    register_pytrees,
)
from ..._arrays.framework import Array, Framework
from ..._arrays.host import as_array, as_flags, as_floats, is_foreign
from ..._arrays.quantities import holds_quantity, in_unit, refuse_quantity
from ..._arrays.scalars import as_count, as_length, as_switch
from ..._arrays.units import is_same_unit
from ..._runtime import memory
from ...errors import InputError, _quoted
from ..core.verlet_state import MAX_ENTRIES
from ..results.plan import Plan
from . import messages
from .batch import (
    MAX_EMPTY_SYSTEMS_WITHOUT_COUNT,
    Batch,
    holds_atoms,
    length,
    make_batch,
    rank,
    stacked_count,
)
from .cells import cell_vectors
from .cutoffs import Radii, SystemCutoffs, TypeCutoffs, numbered_types
from .frames import joined_frames, with_frames
from .lengths import unit_of_positions, with_plain_lengths
from .options import ARRAY_NAMES, Arguments, index_dtype_name, usual_params, without_defaults
from .pair_function_keys import function_with_key
from .pair_functions import check_pair_fn
from .selection import Groups
from .structures import holds_systems, unit_of, with_systems
from .terms import TERM_ARRAY, TermParams, flatten_terms, restore_terms

Options = dict[str, Any]
_TABLES = (*ARRAY_NAMES, "radii", "types", "system_cutoffs", "groups")
_OWN_OPTIONS = (
    *("skin", "layout", "grows", "clustered", "has_cell", "has_frames", "length_unit"),
    "strict",
    *("radii", "types", "default", "system_cutoffs"),
)
_SIZES = {"pairs": ("capacity", "segments"), "matrix": ("width", "fill_value"), None: ()}


def read_start(
    positions: Any, cell: Any, given: Options
) -> tuple[Framework, Array, Any, Options, dict[str, Array]]:
    """The framework, the positions, the cell, the constant options and those that are arrays."""
    given = without_defaults(given) | {"layout": given["layout"]}
    if "params" in given:
        given["params"] = usual_params(given.get("pair_fn"), given["params"], positions)
    if (unit := unit_of_positions(positions)) is not None:
        given = with_plain_lengths({"positions": positions, "cell": cell, "cutoff": None} | given)
        positions, cell, given["length_unit"] = given.pop("positions"), given.pop("cell"), unit
    positions = promoted_to_jax(positions, (cell, *given.values()))
    if rank(positions) == 3:
        given["has_frames"] = True
    if holds_systems(positions) or "has_frames" in given:
        given = with_frames(with_systems({"positions": positions, "cell": cell} | given))
        positions, cell = given.pop("positions"), given.pop("cell")
    cell = cell_vectors(cell, positions, given.get("check", True))
    framework = framework_of(positions)
    if framework is None:
        register_pytrees()
        names = "pbc", "batch_ptr", "batch_idx", "num_systems"
        batch = make_batch(positions, cell, *map(given.get, names))
        if holds_atoms(positions):
            cell, given["pbc"] = batch.cells, batch.pbc
            given |= {} if batch.offsets is None else {"batch_ptr": batch.offsets}
        positions = (
            batch.positions
            if batch.grouped_indices is None
            else batch.positions[batch.grouped_indices]
        )
        framework = framework_or_numpy(positions)
    elif positions.ndim != 2:
        raise messages.points_shape("positions", tuple(positions.shape))
    _check_layout(given)
    _flatten_objects(given)
    constants: Options = {"has_cell": cell is not None}
    tables = {}
    for name, value in given.items():
        is_table = name in _TABLES or name.startswith(TERM_ARRAY)
        table = _table(framework, name, value, positions) if is_table else None
        if table is None:
            constants[name] = _constant(framework, name, value)
        else:
            tables[name] = table
    if constants["cutoff"] == math.inf:
        raise InputError(
            "a Verlet list needs a finite cutoff, since it stores every pair within it",
            "with nearest, pass one that reaches the k-th neighbor of every atom",
        )
    constants["skin"] = as_length("skin", constants.get("skin"), zero_allowed=True)
    constants["half"] = as_switch("half", constants.get("half", False))
    constants["clustered"] = constants.get("method") == "cluster_tile"
    return framework, positions, cell, constants, tables


def _check_layout(given: Options) -> None:
    layout = given["layout"]
    if not (layout is None or (isinstance(layout, str) and layout in _SIZES)):
        raise InputError(f"layout must be 'pairs', 'matrix' or None; got {_quoted(layout)}")
    stored = ("vectors", "distances", "index_dtype", "pair_fn", "params") if layout is None else ()
    for name in (*_SIZES["pairs"], *_SIZES["matrix"], *stored):
        if name in given and name not in _SIZES[layout]:
            raise InputError(f"{name} does not apply to layout={layout!r}", "leave one of them out")


def _flatten_objects(given: Options) -> None:
    """Replace the options that are objects by their parts."""
    cutoff, method, pair_fn = given.get("cutoff"), given.get("method"), given.get("pair_fn")
    for name in ("query_radii", "query_types"):
        if getattr(cutoff, name, None) is not None:
            raise InputError(f"{name} is given, but a Verlet list takes no queries")
    if isinstance(cutoff, Radii):
        given["cutoff"], given["radii"] = None, cutoff.radii
    elif isinstance(cutoff, SystemCutoffs):
        given["cutoff"], given["system_cutoffs"] = None, cutoff.cutoffs
    elif isinstance(cutoff, TypeCutoffs):
        cutoff = numbered_types(cutoff)
        given["cutoff"] = list(cutoff.cutoffs.items())
        given["types"], given["default"] = cutoff.types, cutoff.default
    elif isinstance(cutoff, list) or rank(cutoff) > isinstance(cutoff, tuple) or cutoff is None:
        raise InputError(
            "cutoff must be a number, a tuple of numbers, Radii, TypeCutoffs or SystemCutoffs; "
            f"got {_quoted(cutoff)}"
        )
    if isinstance(given.get("exclude"), Groups):
        if given["exclude"].query_ids is not None:
            raise InputError("query_ids is given, but a Verlet list takes no queries")
        given["groups"] = given.pop("exclude").ids
    if isinstance(given.get("params"), TermParams):
        flatten_terms(given)
    if isinstance(method, Plan):
        given["method"] = method.method
    if "index_dtype" in given:
        given["index_dtype"] = index_dtype_name(given["index_dtype"])
    if pair_fn is not None:
        check_pair_fn(pair_fn)
        given["pair_fn"] = pair_fn._key


def _table(framework: Framework, name: str, value: Any, positions: Array) -> Array:
    """A copy in the framework. `None` if the option must stay a constant, as JAX would round it."""
    if isinstance(value, bool):
        return None
    refuse_quantity(name, value)
    if is_foreign(value):
        if not is_foreign(positions):
            as_array(name, value)
        check_together(framework, name, value, positions)
        return framework.copy(value)
    if framework.is_recording():
        return framework.asarray(value, positions)
    host = np.array(as_array(name, value))
    if not is_foreign(positions):
        return host
    if host.dtype.kind not in "biuf" or not host.size:
        return None
    host = host.astype(host.dtype.newbyteorder("="))
    table = framework.from_host({name: host}, positions)[name]
    exact = table.dtype.itemsize >= host.itemsize if framework.name == "JAX" else True
    return table if exact or np.array_equal(host.astype(table.dtype), host) else None


def _constant(framework: Framework, name: str, value: Any) -> Any:
    """Hashable, as a pytree needs."""
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (tuple, list, range)):
        return tuple([_constant(framework, name, each) for each in value])
    refuse_quantity(name, value)
    if getattr(value, "requires_grad", False):
        raise InputError(
            f"a Verlet list has no derivative in {name}", "pass a number, or detach it"
        )
    array = framework.to_host(name, value) if is_foreign(value) else as_array(name, value)
    if array.dtype.kind == "O":
        raise InputError(f"{name} cannot be a {type(value).__name__}")
    return _constant(framework, name, array.tolist())


def read_skin_capacity(
    framework: Framework, skin_capacity: Any, constants: Options, positions: Array
) -> int:
    """The size of the candidate buffer. A half list stores both directions, so needs twice that."""
    if skin_capacity is None:
        if not constants.get("strict", True):
            return 0
        unread = framework.on_gpu(positions) and constants.get("check") is False
        if framework.is_traced(positions) or unread:
            raise InputError(
                "under a trace, or with check=False on a GPU, the candidates need a fixed shape",
                "pass skin_capacity=, such as a quarter more than the .skin_required of a list "
                "made without either",
            )
        return 0
    given = _constant(framework, "skin_capacity", skin_capacity)
    parts = given if isinstance(given, tuple) else (given,)
    slots: int = sum([as_count("skin_capacity", each, most=MAX_ENTRIES) for each in parts])
    if not constants.get("strict", True):  # its pairs are its candidates
        return 0
    slots = min(2 * slots if constants["half"] else slots, MAX_ENTRIES)
    if not (framework.is_traced(positions) or framework.on_gpu(positions)):
        memory.require(4 * slots, f"skin_capacity of {given} slots")
    return slots


def count_systems(framework: Framework, positions: Array, cell: Any, options: Options) -> Any:
    """Whatever is wrong with these arguments is refused by the first search."""
    offsets, labels = options.get("batch_ptr"), options.get("batch_idx")
    if labels is None:
        return max(length(offsets) - 1, 0) if rank(offsets) else 1
    count = options.get("num_systems", stacked_count(cell, options.get("pbc")))
    if count is not None:
        return as_count("num_systems", count)
    if rank(labels) != 1 or length(labels) == 0:
        return 0
    largest = max(labels) if isinstance(labels, tuple) else framework.xp.max(labels)
    largest = _constant(framework, "batch_idx, with no num_systems=,", largest)
    return min(max(int(largest) + 1, 1), positions.shape[0] + MAX_EMPTY_SYSTEMS_WITHOUT_COUNT)


def search_arguments(positions: Array, options: Options, tables: dict[str, Array]) -> Arguments:
    given = options | tables
    arguments: Any = {"positions": positions}
    for name, value in given.items():
        if name not in _OWN_OPTIONS:
            arguments[name] = value
    if "radii" in given:
        arguments["cutoff"] = Radii(given["radii"])
    elif "system_cutoffs" in given:
        arguments["cutoff"] = SystemCutoffs(given["system_cutoffs"])
    elif "types" in given:
        arguments["cutoff"] = TypeCutoffs(given["types"], dict(given["cutoff"]), given["default"])
    if "groups" in given:
        arguments["exclude"] = Groups(arguments.pop("groups"))
    if "terms" in given:
        restore_terms(arguments)
    if "pair_fn" in given:
        arguments["pair_fn"] = function_with_key(given["pair_fn"])
    if not given["has_cell"]:
        arguments["cell"] = None
    return arguments  # type: ignore[no-any-return]


def read_update(
    framework: Framework, verlet: Any, positions: Any, cell: Any, force: Any, inplace: Any
) -> tuple[Array, Any, Array]:
    """The positions, the cell, and the flags of the systems that must be searched."""
    as_switch("inplace", inplace)
    ok, order = verlet.ok, verlet._state["order"]
    if ok.ndim != 1:
        raise InputError(
            "this Verlet list holds several, as vmap returns them", "update it in vmap"
        )
    if holds_systems(positions) or holds_atoms(positions):
        _check_unit(verlet, positions)
    elif type(positions) is np.ndarray:
        positions = promoted_to_jax(positions, (ok,))
    if holds_quantity(positions) or holds_quantity(cell):
        positions, cell = _in_own_unit(verlet, positions, cell)
    if holds_systems(positions):
        positions, cell = _unpacked_systems(framework, verlet, positions, cell)
    if is_foreign(ok) != is_foreign(positions):
        raise InputError(
            f"this Verlet list holds arrays of {framework.name}, but positions is a "
            f"{type(positions).__module__.partition('.')[0]}.{type(positions).__name__}",
            "convert it",
        )
    if is_foreign(ok):
        check_together(framework, "positions", positions, ok)
    elif holds_atoms(positions):
        positions, cell = _unpacked_atoms(verlet, positions, cell)
    else:
        positions = as_floats("positions", positions, True)
    if positions.ndim == 3:
        if positions.shape[0] != ok.shape[0]:
            raise InputError(
                f"this Verlet list is for {ok.shape[0]} systems, but positions has "
                f"{positions.shape[0]} frames"
            )
        positions = joined_frames("positions", positions)
    if positions.ndim == 2 and positions.shape[0] != order.shape[0]:
        raise InputError(
            f"this Verlet list is for {order.shape[0]} atoms, but positions has "
            f"{positions.shape[0]}",
            "make a new one with verlet_list for another number of atoms",
        )
    if cell is not None:
        options = dict(verlet._options)
        if not options["has_cell"]:
            raise InputError(
                "this Verlet list was made with no cell, so an update cannot bring one"
            )
        cell = cell_vectors(cell, positions, options.get("check", True))
    return positions, cell, _force_flags(framework, force, ok)


def _unpacked_atoms(verlet: Any, atoms: Any, cell: Any) -> tuple[np.ndarray, Any]:
    batch, own = make_batch(atoms, cell, None, None, None, None), verlet._arguments(None)
    if len(batch.positions) != len(verlet._state["order"]):
        return batch.positions, None
    _check_same_systems(batch, own)
    return batch.positions, None if "cell" in own else batch.cells


def _unpacked_systems(
    framework: Framework, verlet: Any, systems: Any, cell: Any
) -> tuple[Any, Any]:
    parts, own = with_systems({"positions": systems, "cell": cell}), verlet._arguments(None)
    positions = parts["positions"]
    unread = framework.is_recording() or (own.get("check") is False and framework.on_gpu(verlet.ok))
    if not unread and positions.shape[0] == verlet._state["order"].shape[0]:
        later, earlier = _grouping(parts), _grouping(own)
        if later is not None and earlier is not None:
            stand_in = np.empty((positions.shape[0], 3), np.float32)
            batch = make_batch(stand_in, np.eye(3), later["pbc"], later["batch_ptr"], None, None)
            _check_same_systems(batch, own | earlier)
    return positions, None if "cell" in own else parts["cell"]


def _in_own_unit(verlet: Any, positions: Any, cell: Any) -> tuple[Any, Any]:
    unit = dict(verlet._options).get("length_unit")
    if unit is None:
        raise InputError(
            "this Verlet list was made from plain numbers, so its unit is not known",
            "update it with plain numbers, or make it from positions with a unit",
        )
    return in_unit("positions", positions, unit), in_unit("cell", cell, unit)


def _check_unit(verlet: Any, systems: Any) -> None:
    own, given = dict(verlet._options).get("length_unit"), unit_of(systems)
    if own is not None and not is_same_unit(own, given):
        raise InputError(
            f"this Verlet list is in {own}, but the update in {given}", "convert it with to_unit"
        )


def _grouping(arguments: Options) -> Options | None:
    """The pbc and the batch, on the host; `None` if they are traced."""
    found = {name: arguments.get(name) for name in ("pbc", "batch_ptr", "batch_idx")}
    for name, value in found.items():
        if is_foreign(value):
            if (framework := framework_or_numpy(value)).is_abstract(value):
                return None
            found[name] = framework.to_host(name, value)
    return found


def _check_same_systems(batch: Batch, own: Options) -> None:
    names, cells = ("pbc", "batch_ptr", "batch_idx", "num_systems"), np.eye(3)
    earlier = make_batch(batch.positions, None if "cell" in own else cells, *map(own.get, names))
    same = earlier.original_indices is None and np.array_equal(batch.sizes(), earlier.sizes())
    if not same or (batch.pbc != earlier.pbc).any():
        raise InputError(
            "the atoms' pbc, or the number of atoms in a system, is not what this Verlet list "
            "was made with",
            "make a new one with verlet_list",
        )


def _force_flags(framework: Framework, force: Any, ok: Array) -> Array:
    if force is None or force is False:
        return ~ok
    if force is True:
        return ok | ~ok
    if is_foreign(force) and is_foreign(ok):
        check_together(framework, "force", force, ok)
        if framework.is_real_array(force):
            raise InputError(f"force must hold booleans, got dtype {force.dtype}")
        force = force != 0
    else:
        force = framework.asarray(as_flags("force", force), ok)
    if force.ndim and force.shape != ok.shape:
        raise InputError(
            f"force must have shape ({ok.shape[0]},), one per system; got {tuple(force.shape)}"
        )
    return force | ~ok
