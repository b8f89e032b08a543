"""Radial potentials, whose energies and forces are added up while the pairs are found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from .._arrays.framework import PYTREES, Array, framework_of, register_pytrees
from ..errors import InputError, VicinalError
from .bindings import dispatch
from .calls import DEFAULTS, Arguments
from .deferred import Deferred, settle
from .pair_functions import PairFunction
from .structures import with_systems
from .verlet import VerletList

_PICKLE_VERSION = 1
_ARRAYS = ("energy", "atom_energies", "forces", "virial", "ok")
_OPTIONS = ("batch_ptr", "batch_idx", "num_systems", "exclude", "method", "check")
_NO_EFFECT = ("half", "sort")
_ONE_SIDED = {
    "nearest": "j may be among the nearest of i while i is not among those of j",
    "targets": "the other atoms would get no share of the pairs",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class PotentialResult:
    """What a potential returns, as arrays like the positions. It is a pytree.

    Attributes:
        energy: `(B,)`. It has a first derivative in the positions and the cell.
        atom_energies: `(N,)`, with half of each pair's energy.
        forces: `(N, 3)`.
        virial: `(B, 3, 3)`, `-d(energy)/d(strain)`; the stress is `-virial / volume`.
        ok: `(B,)` bool. With `check=False`, false for a system whose values are NaN by a fault.
    """

    energy: Array
    atom_energies: Array = Deferred()
    forces: Array = Deferred()
    virial: Array = Deferred()
    ok: Array

    def _set(self, name: str, value: Array) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array], _constants: tuple[Any, ...] = ()) -> Self:
        result = object.__new__(cls)
        for name in _ARRAYS:
            result._set(name, arrays.get(name))
        return result

    def __getstate__(self) -> dict[str, Any]:
        settle(self)
        return vars(self) | {"format_version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format_version"] > _PICKLE_VERSION:
            raise VicinalError("this result was pickled by a later release; upgrade vicinal")
        vars(self).update(vars(self._from_arrays(state)))
        register_pytrees()


PYTREES.append(
    (
        PotentialResult,
        lambda result: ({name: getattr(result, name) for name in _ARRAYS}, ()),
        PotentialResult._from_arrays,
    )
)


class PairPotential(PairFunction):
    """What `@pair_potential` makes. The plain function is its `function`."""

    _leading: ClassVar[tuple[str, ...]] = ("r", "params_i", "params_j")
    _returns: ClassVar[str] = "energy, d(energy)/dr"

    def __call__(
        self,
        positions: Any,
        cutoff: Any = None,
        cell: Any = None,
        pbc: Any = None,
        *,
        params: Any = None,
        **options: Any,
    ) -> Any:
        """Add up the energies and forces of all pairs within the cutoff, and store no list.

        Args:
            positions: as for `neighbor_list`; or a `VerletList`, which brings all but `params`.
            params: `(N, K)` numbers for the function, or `(1, K)` for all atoms.
            options: `batch_ptr`, `batch_idx`, `num_systems`, `exclude`, `method` and `check`.

        Returns:
            A `PotentialResult`; for a tuple of cutoffs, a tuple of them.
        """
        given = {"cutoff": cutoff, "cell": cell, "pbc": pbc} | options
        given = {name: value for name, value in given.items() if value is not DEFAULTS.get(name)}
        if isinstance(positions, VerletList):
            arguments = _over_verlet_list(positions, given)
        else:
            _check_options(given)
            for name in given:
                if name not in ("cutoff", "cell", "pbc", *_OPTIONS, *_NO_EFFECT):
                    raise TypeError(f"a potential got an unexpected keyword argument {name!r}")
            arguments = {"positions": positions, "cutoff": cutoff}
            arguments |= {name: given[name] for name in given if name not in _NO_EFFECT}
            arguments = with_systems(arguments)
        arguments["pair_fn"] = self
        if params is not None:
            arguments["params"] = params
        framework = framework_of(arguments["positions"])
        if framework is None:
            register_pytrees()
        cutoff = arguments["cutoff"]
        if isinstance(cutoff, tuple) and cutoff:
            make = PotentialResult._from_arrays
            return tuple(
                [dispatch.sums(framework, arguments | {"cutoff": c}, make) for c in cutoff]
            )
        return dispatch.sums(framework, arguments, PotentialResult._from_arrays)

    def _general(self) -> Any:
        function = self._plain()
        radial = function if self._takes_cutoff else lambda r, a, b, cutoff: function(r, a, b)

        def general(vector: Any, r: float, first: Any, second: Any, cutoff: float) -> Any:
            # Only the mean of both orders has these forces as its gradient. Where they are the
            # same expression, the compiler works out just one.
            energy, slope = radial(r, first, second, cutoff)
            other_energy, other_slope = radial(r, second, first, cutoff)
            factor = 0.5 * (slope + other_slope) * (1.0 / r if r > 0.0 else 0.0)
            force = factor * vector[0], factor * vector[1], factor * vector[2]
            return 0.5 * (energy + other_energy), force

        return general


def pair_potential(function: Callable[..., Any]) -> PairPotential:
    """Make a potential of `function(r, params_i, params_j)`, which returns `energy, d(energy)/dr`.

    Each atom's row of `params` is a tuple of floats. A fourth argument, if it has one, gets the
    pair's cutoff. Numba compiles it for the CPU or the GPU at first use, with the values that its
    globals have. The potential also serves as a search's `pair_fn`.
    """
    return PairPotential(function)


def _check_options(options: Arguments) -> None:
    for name, reason in _ONE_SIDED.items():
        if name in options:
            raise InputError(
                f"a potential cannot be summed with {name}: {reason}, so the forces would not be "
                "those of the energy; pass it to a search as pair_fn instead"
            )


def _over_verlet_list(verlet: VerletList, given: Arguments) -> Arguments:
    for name in given:
        raise InputError(f"a Verlet list brings its own {name}; pass only params= with it")
    if verlet.ok.ndim != 1:
        raise InputError("this Verlet list holds several, as vmap returns them; use it in vmap")
    own = verlet._arguments(verlet._positions)
    _check_options(own)
    wanted = "positions", "cutoff", "cell", "pbc", *_OPTIONS
    arguments = {name: own[name] for name in wanted if name in own}
    arguments["candidates"] = verlet._kept | {"valid": verlet.ok}
    if verlet._cell is not None:
        arguments["tied_cell"] = verlet._cell
    return arguments
