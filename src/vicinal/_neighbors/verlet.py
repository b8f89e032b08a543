"""Verlet lists: a search that keeps its candidates from one step of a simulation to the next."""

from dataclasses import dataclass
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike

from .._arrays.detection import framework_or_numpy, register_pytrees
from .._arrays.framework import PYTREES, STORED_CONSTANTS, Array, Framework
from .._arrays.scalars import as_switch
from .._runtime.pickles import PickleFormat
from . import inclusive
from .bindings import dispatch
from .core.inclusive_state import wrap_shapes
from .core.verlet_state import (
    FOR_EXACT_PAIRS,
    FOR_POTENTIALS,
    FOR_THE_CHECK,
    VerletState,
    state_shapes,
)
from .inputs import verlet as verlet_inputs
from .inputs.cutoffs import Cutoff
from .inputs.inclusive import may_be_inclusive
from .inputs.leaves import as_list
from .inputs.messages import explains_memory_errors
from .inputs.options import (
    SIZE_NAMES,
    Arguments,
    Keywords,
    VerletOptions,
    shows_options,
    without,
)
from .inputs.pair_function_keys import StoredKey, function_with_key
from .operations.operation import Operation
from .operations.search import ListSearch, MatrixSearch
from .operations.verlet import VerletUpdate

_PICKLE_FORMAT = PickleFormat("Verlet list", 2)  # version 1 is a part of it
_KEYWORDS = Keywords("verlet_list", VerletOptions)
# Pickles and exported programs store these names.
_PARTS = ("neighbors", "ok", "_positions", "_cell", "_kept", "_tables", "_anchors")
_ONLY_FOR_THE_SEARCH = (*SIZE_NAMES, "pair_fn", "params")
_FOR_THE_CHECK = frozenset(
    ("positions", "cutoff", "cell", "pbc", "batch_ptr", "batch_idx", "num_systems", "half", "check")
)
_Given = tuple[Array, Any, Array]  # the positions, any new cell, and the flags of `force`


@dataclass(frozen=True, eq=False, repr=False, init=False)
class VerletList:
    """What `verlet_list` returns: the neighbors, and what tells when they need a rebuild.

    It is a pytree, and only `update(..., inplace=True)` changes it.

    Attributes:
        neighbors: what a fresh search would return for the positions of the last update. With
            `strict=False` it may hold longer pairs too, and later lists share its arrays, so do
            not write to those.
        ok: `(B,)` bool: the systems whose pairs are all there. Only `check=False` clears any.

    Examples:
        >>> import vicinal
        >>> verlet = vicinal.verlet_list([[0, 0, 0], [2, 0, 0]], 3.0, skin=0.5)
        >>> verlet.neighbors.num_pairs, verlet.ok.tolist()
        (2, [True])
    """

    neighbors: Any
    ok: Array
    _positions: Array
    _cell: Array  # carries the cell's derivatives; the state holds its values in float64
    _kept: VerletState  # read it as `_state`; this is the name that pickles and programs store
    _tables: dict[str, Array]  # the options that are arrays
    _options: tuple[tuple[str, Any], ...]  # and those that are constants
    _anchors: dict[str, Array] | None  # see `inclusive.py`
    # Whether another inclusive list may have the same arrays, which must then not be overwritten.
    _is_shared = False

    @property
    def _state(self) -> VerletState:
        return self._kept

    @property
    def rebuilt(self) -> Array:
        """`(B,)` bool: the systems that the last update searched afresh."""
        return self._state["rebuilt"]

    @property
    def skin_required(self) -> Any:
        """The `skin_capacity` that would hold all candidates now. It is 0 with `strict=False`."""
        needed, half = self._state["needed"], int(dict(self._options).get("half", False))
        framework = framework_or_numpy(needed)
        total = framework.xp.sum(needed, axis=-1, dtype=framework.index_dtype())
        return framework.total((total + half) // (1 + half))

    def update(
        self, positions: Any, cell: Any = None, force: Any = None, inplace: bool = False
    ) -> Self:
        """The list for new positions. Only the systems that have moved too far are rebuilt.

        Args:
            positions: `(N, 3)`, which may have been wrapped into the cell. Or frames, systems or
                structures, as at the start.
            cell: the new cell, in any of its forms, if it has changed.
            force: `True`, or `(B,)` flags, to rebuild those systems in any case.
            inplace: overwrite this list and return it, as the replay of a CUDA graph needs. Arrays
                that another list shares are replaced instead, so read `neighbors` anew.

        Examples:
            >>> import vicinal
            >>> verlet = vicinal.verlet_list([[0, 0, 0], [3.1, 0, 0]], 3.0, skin=0.5)
            >>> verlet = verlet.update([[0, 0, 0], [2.9, 0, 0]])
            >>> verlet.neighbors.num_pairs, verlet.rebuilt.tolist()
            (2, [False])
        """
        options, framework = dict(self._options), framework_or_numpy(self.ok)
        positions, cell, forced = verlet_inputs.read_update(
            framework, self, positions, cell, force, inplace
        )
        update = self._strict_update if options.get("strict", True) else self._inclusive_update
        parts, is_shared = update(framework, options, (positions, cell, forced), bool(inplace))
        ok, neighbors = framework.copy(parts["_kept"]["valid"]), parts["neighbors"]
        for each in [] if neighbors is None else as_list(neighbors):
            ok = ok if each._intact is None else ok & each._intact
        parts["ok"] = ok
        if inplace and framework.is_traced(ok) == framework.is_traced(self.ok):
            if is_shared != self._is_shared:
                object.__setattr__(self, "_is_shared", is_shared)
            return self._overwritten(framework, parts, positions)
        parts["_positions"], parts["_tables"] = framework.copy(positions), self._tables
        verlet = self._from_parts(parts, self._options)
        for each in (self, verlet) if is_shared else ():
            object.__setattr__(each, "_is_shared", True)
        return verlet

    def _strict_update(
        self, framework: Framework, options: dict[str, Any], given: _Given, inplace: bool
    ) -> tuple[dict[str, Any], bool]:
        """The new parts, and whether they are shared with the old."""
        positions, cell, _ = given
        arguments, layout = self._arguments(positions), options["layout"]
        unused = _ONLY_FOR_THE_SEARCH if layout is None else (*_ONLY_FOR_THE_SEARCH, "exclude")
        purpose = FOR_POTENTIALS if layout is None else FOR_EXACT_PAIRS
        in_place = inplace and _may_overwrite_state(framework, options, positions)
        state = self._new_state(without(arguments, unused), options, given, in_place, purpose)
        varied_cell, neighbors = self._differentiable_cell(framework, cell, positions), None
        if layout is not None:
            search_class = MatrixSearch if layout == "matrix" else ListSearch
            search = search_class(arguments, state, differentiable_cell=varied_cell)
            if inplace and self._may_overwrite_neighbors(search):
                arguments["out"] = self.neighbors
            neighbors = dispatch.run(search)
        return {"neighbors": neighbors, "_cell": varied_cell, "_kept": state}, False

    def _inclusive_update(
        self, framework: Framework, options: dict[str, Any], given: _Given, inplace: bool
    ) -> tuple[dict[str, Any], bool]:
        positions, cell, forced = given
        arguments = self._arguments(positions)
        checked = without(arguments, [name for name in arguments if name not in _FOR_THE_CHECK])
        is_fixed = inclusive.has_fixed_size(arguments)
        inplace = inplace and inclusive.may_overwrite(framework, arguments) and not self._is_shared
        in_place = inplace and _may_overwrite_state(framework, options, positions)
        is_afresh = self.neighbors is None or positions.dtype != self._positions.dtype
        if not is_afresh:
            state = self._new_state(checked, options, given, in_place, FOR_THE_CHECK)
            # Compiled code cannot keep a result whose size the next rebuild may change.
            is_afresh = not is_fixed and framework.is_traced(state["rebuilt"])
        if is_afresh:
            given = positions, cell, forced | ~forced
            state = self._new_state(checked, options, given, False, FOR_THE_CHECK)
        varied_cell = self._differentiable_cell(framework, cell, positions)
        step = inclusive.Step(framework, arguments, options, state, varied_cell)
        if is_afresh:
            (neighbors, anchors), is_shared = inclusive.searched_afresh(step), False
        else:
            neighbors, anchors, is_shared = inclusive.updated(
                step, self.neighbors, self._anchors, inplace
            )
        parts = {"neighbors": neighbors, "_cell": varied_cell, "_kept": state, "_anchors": anchors}
        return parts, is_shared and inclusive.is_mutable(framework, positions)

    def _new_state(
        self, arguments: Any, options: dict[str, Any], given: _Given, in_place: bool, purpose: str
    ) -> VerletState:
        _, cell, forced = given
        arguments = arguments if cell is None else arguments | {"cell": cell}
        rule = options["skin"], options["clustered"], options["grows"], forced, in_place, purpose
        state: VerletState = dispatch.run(VerletUpdate(arguments, self._state, *rule))
        return state

    def _state_for_potentials(self) -> VerletState:
        """An inclusive list has no candidates for them, so they search afresh."""
        if "wraps" in self._state:
            return {"cells": self._state["cells"]}
        return self._state | {"valid": self.ok}

    def _own_parts(self) -> dict[str, Any]:
        """For a pytree or a pickle, which would forget that its arrays are shared."""
        if self._is_shared and not (framework := framework_or_numpy(self.ok)).is_recording():
            state = {name: framework.copy(array) for name, array in self._state.items()}
            neighbors = inclusive.copied(framework, self.neighbors, self.ok, detach=False)
            vars(self).update(neighbors=neighbors, _kept=state, _is_shared=False)
        return {name: getattr(self, name) for name in _PARTS}

    def _may_overwrite_neighbors(self, search: Operation) -> bool:
        arguments = search.arguments
        if not inclusive.has_fixed_size(arguments) or self.neighbors is None:
            return False
        # On the host a pair function may raise midway, and would leave them half written.
        may_raise = "pair_fn" in arguments and dispatch.is_eager_on_host(search)
        return search.positions.dtype == self._positions.dtype and not may_raise

    def _differentiable_cell(self, framework: Framework, cell: Any, positions: Array) -> Array:
        """A copy of the cell that passes derivatives on, and that no later change can reach.

        It has one shape and dtype whatever was passed, so that a compiled loop can carry it.
        """
        cell = self._cell if cell is None else cell
        if cell is None or not framework.differentiates:
            return None
        real = positions.dtype if framework.is_real_array(positions) else framework.real_dtype()
        cell = framework.xp.astype(framework.asarray(cell, positions), real, copy=False)
        cell = cell[None, ...] if cell.ndim == 2 else cell  # JAX may forbid adding axes implicitly
        return cell + framework.full((self.ok.shape[0], 1, 1), 0, real, positions)

    def _overwritten(self, framework: Framework, parts: dict[str, Any], positions: Array) -> Self:
        for name, new in (*parts.items(), ("_positions", positions)):
            old = getattr(self, name)
            if name in ("ok", "_cell", "_positions") and new is not None:
                if framework.can_overwrite(old, new):
                    old[...] = new
                    continue
                new = framework.copy(new)
            # PyTorch 2.11 cannot compile `is` between two dictionaries.
            if isinstance(new, dict) or new is not old:
                object.__setattr__(self, name, new)
        return self

    def _arguments(self, positions: Array) -> Arguments:
        return verlet_inputs.search_arguments(positions, dict(self._options), self._tables)

    @classmethod
    def _from_parts(cls, parts: dict[str, Any], options: tuple[Any, ...]) -> Self:
        verlet = object.__new__(cls)
        for name in _PARTS:
            object.__setattr__(verlet, name, parts.get(name))
        object.__setattr__(verlet, "_options", options)
        return verlet

    def __getstate__(self) -> dict[str, Any]:
        options = dict(self._options)
        if "pair_fn" in options:
            options["pair_fn"] = function_with_key(options["pair_fn"])
        return _PICKLE_FORMAT.stamp(self._own_parts() | {"_options": options})

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, parts = _PICKLE_FORMAT.read(state)
        options = dict(parts["_options"])
        if "pair_fn" in options:
            options["pair_fn"] = options["pair_fn"]._key
        vars(self).update(vars(self._from_parts(parts, tuple(options.items()))))
        register_pytrees()

    def __repr__(self) -> str:
        return f"VerletList(skin={dict(self._options)['skin']}, neighbors={self.neighbors!r})"


def _may_overwrite_state(framework: Framework, options: dict[str, Any], positions: Array) -> bool:
    # With checks, the search that follows may raise, and must leave the list as it was.
    if options.get("check", True) or not framework.writes_in_place:
        return False
    # An eager update on the host may need a larger buffer.
    return not options["grows"] or framework.on_gpu(positions) or framework.is_traced(positions)


PYTREES.append(
    (
        VerletList,
        lambda verlet: (verlet._own_parts(), verlet._options),
        VerletList._from_parts,
    )
)
STORED_CONSTANTS[VerletList] = lambda options: tuple(
    (name, StoredKey(value) if name == "pair_fn" else value) for name, value in options
)


@shows_options(VerletOptions)
def verlet_list(
    positions: Any,
    cutoff: Cutoff | tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    skin: float,
    strict: bool = True,
    layout: str | None = "pairs",
    skin_capacity: int | None = None,
    **options: Unpack[VerletOptions],
) -> VerletList:
    """A neighbor list for a simulation, to `update` at each step.

    On a CPU it saves time with `strict=False`, and with `layout=None` for potentials. Otherwise
    an update costs a little more than `neighbor_list`.

    It rests on the candidates within `cutoff + skin`. A system is rebuilt when an atom has moved
    more than `skin / 2`. Straining the cell lowers that threshold.
    The other options are those of `neighbor_list` and `neighbor_matrix`, except `queries`.

    Args:
        skin: the extra distance kept beyond the cutoff. A larger one makes rebuilds rarer, but
            gives more candidates. No pair is missed with any. About a tenth of the cutoff suits
            most liquids.
        strict: if false, `neighbors` holds the candidates themselves: every pair within the cutoff,
            and some longer ones. An update between rebuilds then only checks the displacements.
            Use it for code that applies the cutoff itself. It has no effect with `nearest`,
            `sort="distance"`, `pair_fn`, or shifts in `exclude`, which need the exact pairs.
        layout: `"pairs"` or `"matrix"`. Pass `None` for no `neighbors`, if only potentials use it.
        skin_capacity: a fixed number of slots for the candidates of all systems. By default the
            buffer grows as needed. Under `jax.jit` or `torch.compile` it cannot grow, so pass a
            quarter more than the `skin_required` of a list made outside them. With `strict=False`
            the candidates are the pairs, so `capacity`, `segments` or `width` is enough.

    Examples:
        >>> import numpy as np
        >>> import vicinal
        >>> rng, cell = np.random.default_rng(0), 12 * np.eye(3)
        >>> positions = rng.uniform(0, 12, (100, 3))
        >>> verlet = vicinal.verlet_list(positions, 4.0, cell, skin=0.4, strict=False)
        >>> verlet.update(positions + 0.01).neighbors.j is verlet.neighbors.j  # no new search
        True
        >>> for step in range(20):
        ...     positions += rng.normal(0, 0.02, positions.shape)
        ...     verlet = verlet.update(positions)

        A strict list has exactly the pairs within the cutoff:

        >>> exact = vicinal.verlet_list(positions, 4.0, cell, skin=0.4).neighbors.num_pairs
        >>> exact == vicinal.neighbor_list(positions, 4.0, cell).num_pairs
        True
        >>> verlet.neighbors.num_pairs > exact
        True
    """
    _KEYWORDS.check(options)
    # This order is a part of the pytree's structure, so it must stay that of stored lists.
    given: dict[str, Any] = {"cutoff": cutoff, "pbc": pbc, "skin": skin, "layout": layout}
    given |= dict.fromkeys((*SIZE_NAMES, "check"))
    framework, positions, cell, constants, tables = verlet_inputs.read_start(
        positions, cell, given | options
    )
    if not as_switch("strict", strict) and may_be_inclusive(constants | tables):
        constants["strict"] = constants["clustered"] = False
    slots = verlet_inputs.read_skin_capacity(framework, skin_capacity, constants, positions)
    is_strict = constants.get("strict", True)
    constants["grows"] = skin_capacity is None and is_strict
    systems = verlet_inputs.count_systems(framework, positions, cell, constants | tables)
    if "batch_idx" in tables:
        constants["num_systems"] = systems
    state = _empty_state(framework, positions, systems, slots, not is_strict)
    parts = {"ok": state["valid"], "_kept": state, "_tables": tables}
    return VerletList._from_parts(parts, tuple(constants.items())).update(positions, cell)


@explains_memory_errors
def _empty_state(
    framework: Framework, positions: Array, systems: Any, slots: int, has_wraps: bool
) -> VerletState:
    shapes = state_shapes(positions.shape[0], systems, slots)
    shapes |= wrap_shapes(positions.shape[0]) if has_wraps else {}
    return {
        name: framework.full(shape, 0, framework.dtype_of(kind), positions)
        for name, (shape, kind) in shapes.items()
    }
