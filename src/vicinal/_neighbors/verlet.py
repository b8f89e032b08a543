"""Verlet lists: a search that keeps its candidates from one step of a simulation to the next."""

from dataclasses import dataclass
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike

from .._arrays.framework import PYTREES, Array, Framework, framework_or_numpy, register_pytrees
from ..errors import VicinalError
from . import verlet_inputs
from .api import Cutoff
from .bindings import dispatch
from .bindings.arguments import as_list
from .calls import Arguments, check_keywords
from .kept import kept_shapes
from .pair_functions import function_with_key
from .procedures import REFRESH, Handover
from .request import SearchOptions

_PICKLE_VERSION = 1
_PARTS = ("neighbors", "ok", "_positions", "_cell", "_kept", "_tables")
_SIZES = ("capacity", "width", "segments")
_LEFT_TO_THE_SEARCH = (*_SIZES, "fill_value", "exclude", "pair_fn", "params")


@dataclass(frozen=True, eq=False, repr=False, init=False)
class VerletList:
    """What `verlet_list` returns. It is immutable but for `inplace=True`, and a pytree.

    Attributes:
        neighbors: what a fresh search would return for the positions of the last update.
        ok: `(B,)` bool: the systems whose pairs are all there. Only `check=False` clears any.
    """

    neighbors: Any
    ok: Array
    _positions: Array
    _cell: Array  # for gradients; the candidates keep it in float64
    _kept: dict[str, Array]
    _tables: dict[str, Array]  # the options that are arrays
    _options: tuple[tuple[str, Any], ...]  # and those that are constants

    @property
    def rebuilt(self) -> Array:
        """`(B,)` bool: the systems that the last update searched afresh."""
        return self._kept["rebuilt"]

    @property
    def skin_required(self) -> Any:
        """The `skin_capacity` that would hold all candidates now."""
        needed, half = self._kept["needed"], int(dict(self._options).get("half", False))
        framework = framework_or_numpy(needed)
        total = framework.xp.sum(needed, axis=-1, dtype=framework.index_dtype())
        return framework.total((total + half) // (1 + half))

    def update(
        self, positions: Any, cell: Any = None, force: Any = None, inplace: bool = False
    ) -> Self:
        """The list for new positions. Systems whose candidates no longer hold are searched again.

        Args:
            positions: `(N, 3)`, which may have been wrapped; or systems or `ase.Atoms` as at the
                start.
            cell: the new cell, if it has changed.
            force: `True`, or `(B,)` flags, to search those systems in any case.
            inplace: overwrite this list and return it, as the replay of a CUDA graph needs.
        """
        options = dict(self._options)
        framework = framework_or_numpy(self.ok)
        positions, cell, forced = verlet_inputs.read_update(
            framework, self, positions, cell, force, inplace
        )
        arguments = self._arguments(positions)
        if options["layout"] is not None and dispatch.is_eager_on_host(framework, positions):
            arguments["handover"] = Handover()
        own = {name: arguments[name] for name in arguments if name not in _LEFT_TO_THE_SEARCH}
        for name in ("skin", "clustered", "grows"):
            own[name] = options[name]
        own["force"] = forced
        if cell is not None:
            own["cell"] = cell
        # The search that follows may raise, and must then find this list as it was.
        kept = dispatch.run(framework, REFRESH, own, inplace and not options.get("check", True))

        tied = verlet_inputs.tied_cell(
            framework, self._cell if cell is None else cell, positions, kept
        )
        arguments["candidates"], neighbors, ok = kept, None, framework.copy(kept["valid"])
        if options["layout"] is not None:
            if tied is not None:
                arguments["tied_cell"] = tied
            fixed = any([name in arguments for name in _SIZES])  # noqa: C419
            # On the host a pair function may raise when half of the pairs are written.
            reuses = inplace and fixed and not ("pair_fn" in options and "handover" in arguments)
            if reuses and self.neighbors is not None and positions.dtype == self._positions.dtype:
                arguments["out"] = self.neighbors
            neighbors = dispatch.search_any(framework, options["layout"] == "matrix", arguments)
            for each in as_list(neighbors):
                ok = ok if each._intact is None else ok & each._intact
        parts = {"neighbors": neighbors, "ok": ok, "_cell": tied, "_kept": kept}
        if inplace and framework.is_traced(ok) == framework.is_traced(self.ok):
            return self._overwritten(framework, parts, positions)
        parts["_positions"], parts["_tables"] = framework.copy(positions), self._tables
        return self._from_parts(parts, self._options)

    def _overwritten(self, framework: Framework, parts: dict[str, Any], positions: Array) -> Self:
        for name, new in (*parts.items(), ("_positions", positions)):
            old = getattr(self, name)
            if name in ("ok", "_cell", "_positions") and new is not None:
                if framework.can_overwrite(old, new):
                    old[...] = new
                    continue
                new = framework.copy(new)
            if new is not old:
                object.__setattr__(self, name, new)
        return self

    def _arguments(self, positions: Array) -> Arguments:
        """Of a search among the candidates."""
        arguments = verlet_inputs.search_arguments(positions, dict(self._options), self._tables)
        arguments["candidates"] = self._kept
        return arguments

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
        return vars(self) | {"_options": options, "format_version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format_version"] > _PICKLE_VERSION:
            raise VicinalError("this Verlet list was pickled by a later release; upgrade vicinal")
        options = dict(state["_options"])
        if "pair_fn" in options:
            options["pair_fn"] = options["pair_fn"]._key
        vars(self).update(vars(self._from_parts(state, tuple(options.items()))))
        register_pytrees()

    def __repr__(self) -> str:
        return f"VerletList(skin={dict(self._options)['skin']}, neighbors={self.neighbors!r})"


PYTREES.append(
    (
        VerletList,
        lambda verlet: ({name: getattr(verlet, name) for name in _PARTS}, verlet._options),
        VerletList._from_parts,
    )
)


def verlet_list(
    positions: Any,
    cutoff: Cutoff,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    skin: float,
    layout: str | None = "pairs",
    skin_capacity: int | None = None,
    capacity: int | tuple[int, ...] | None = None,
    segments: ArrayLike | None = None,
    width: int | tuple[int, ...] | None = None,
    fill_value: int | None = None,
    check: bool = True,
    **options: Unpack[SearchOptions],
) -> VerletList:
    """A neighbor list, with the options of `neighbor_list`, that is cheap to `update`.

    It keeps the candidates within `cutoff + skin`. They hold until an atom has moved by half the
    skin, less what the strain of the cell has taken.

    Args:
        skin: a length.
        layout: `"pairs"`, `"matrix"`, or `None` for no `neighbors`, if only potentials use it.
        skin_capacity: a fixed number of slots for the candidates of all systems, as `capacity`
            would be at `cutoff + skin`. By default they grow as needed, but in compiled code.
    """
    check_keywords("verlet_list", options)
    given: Arguments = {"cutoff": cutoff, "pbc": pbc, "skin": skin, "layout": layout}
    given |= {"capacity": capacity, "segments": segments, "width": width, "fill_value": fill_value}
    given |= {} if check is True else {"check": check}
    framework, positions, cell, constants, tables = verlet_inputs.read_start(
        positions, cell, given | options
    )
    slots = verlet_inputs.read_skin_capacity(framework, skin_capacity, constants, positions)
    constants["grows"] = skin_capacity is None
    systems = verlet_inputs.count_systems(framework, positions, cell, constants | tables)
    if "batch_idx" in tables:
        constants["num_systems"] = systems
    kept = {
        name: framework.full(shape, 0, framework.dtype_of(kind), positions)
        for name, (shape, kind) in kept_shapes(positions.shape[0], systems, slots).items()
    }
    parts = {"ok": kept["valid"], "_kept": kept, "_tables": tables}
    return VerletList._from_parts(parts, tuple(constants.items())).update(positions, cell)
