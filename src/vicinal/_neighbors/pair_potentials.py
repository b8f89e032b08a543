"""Radial potentials, whose energies and forces are added up while the pairs are found."""

import functools
import inspect
from collections.abc import Callable, Container, Sequence
from typing import Any, ClassVar, Unpack, overload

from numpy.typing import ArrayLike

from ..errors import InputError
from .bindings import dispatch
from .inputs.cutoffs import Cutoff
from .inputs.frames import params_of_frames
from .inputs.options import (
    DEFAULTS,
    AnyParams,
    Keywords,
    Params,
    PotentialOptions,
    shows_options,
    usual_params,
    without,
    without_defaults,
)
from .inputs.pair_function_keys import sum_key
from .inputs.pair_functions import PairFunction, refuse_factory
from .inputs.params import Columns
from .inputs.summed_functions import summed_function
from .inputs.terms import are_terms, as_terms
from .operations.potential import PotentialSum
from .results.potential import PotentialResult
from .verlet import VerletList

_KEYWORDS = Keywords("PairPotential.__call__", PotentialOptions, Params)
_NO_EFFECT = ("half", "sort")
_ONE_SIDED = {
    "nearest": "j may be among the nearest of i while i is not among those of j",
    "targets": "the other atoms would get no share of the pairs",
}


class PairPotential(PairFunction):
    """What `@pair_potential` makes: call it on positions to get energies and forces.

    The plain function of one pair is its `function`. Potentials can be added, with `+` or `sum`.
    A sum is computed in one pass, and takes a tuple of `params` with an item for each term.

    Examples:
        >>> from vicinal.potentials import lennard_jones
        >>> energy, derivative = lennard_jones.function(2 ** (1 / 6), (1, 1), (1, 1), 100.0)
        >>> round(energy, 6), abs(round(derivative, 6))
        (-1.0, 0.0)
        >>> from vicinal.potentials import damped_shifted_force
        >>> ions = lennard_jones + damped_shifted_force()
        >>> ions([[0, 0, 0], [2.8, 0, 0]], 12.0, params=([[0.005, 3.4]], [1, -1])).energy.round(1)
        array([-2.1])
    """

    _leading: ClassVar[tuple[str, ...]] = ("r", "params_i", "params_j")
    _returns: ClassVar[str] = "energy, d(energy)/dr"

    def _wrap(self, function: Callable[..., Any]) -> None:
        super()._wrap(function)
        self.__signature__ = inspect.signature(self.__call__)  # not that of the plain function

    @overload
    def __call__(
        self,
        positions: Any,
        cutoff: Cutoff | None = None,
        cell: ArrayLike | None = None,
        pbc: ArrayLike | None = None,
        *,
        params: AnyParams = None,
        **options: Unpack[PotentialOptions],
    ) -> PotentialResult: ...
    @overload
    def __call__(
        self,
        positions: Any,
        cutoff: tuple[float, ...],
        cell: ArrayLike | None = None,
        pbc: ArrayLike | None = None,
        *,
        params: AnyParams = None,
        **options: Unpack[PotentialOptions],
    ) -> tuple[PotentialResult, ...]: ...
    @shows_options(PotentialOptions)
    def __call__(
        self,
        positions: Any,
        cutoff: Cutoff | tuple[float, ...] | None = None,
        cell: ArrayLike | None = None,
        pbc: ArrayLike | None = None,
        *,
        params: AnyParams = None,
        **options: Unpack[PotentialOptions],
    ) -> PotentialResult | tuple[PotentialResult, ...]:
        """Add up the energies and forces of all pairs within the cutoff, and store no list.

        The other arguments are those of `neighbor_list`. `half` and `sort` have no effect.

        Args:
            positions: as for `neighbor_list`. Or a `VerletList`, which supplies every argument
                except `params`.
            params: `(N, K)` numbers for the function, or `(1, K)` for all atoms, or a `TypeParams`.
                For a sum, a tuple with one of these, `(N,)` numbers or `None` for each term.

        Returns:
            A `PotentialResult`; for a tuple of cutoffs, a tuple of them.

        Examples:
            >>> import vicinal
            >>> dimer = [[0, 0, 0], [1.5, 0, 0]]
            >>> verlet = vicinal.verlet_list(dimer, 5.0, skin=0.5, layout=None)
            >>> vicinal.potentials.lennard_jones(verlet, params=[[1.0, 1.0]]).energy.round(3)
            array([-0.32])
        """
        if isinstance(positions, VerletList):
            given = {"cutoff": cutoff, "cell": cell, "pbc": pbc, **options}
            operation = _over_verlet_list(self, positions, given, params)
        else:
            given = without_defaults(options)
            _refuse_one_sided(given)
            params = usual_params(self, params, positions)
            arguments = _KEYWORDS.collect(positions, cutoff, cell, pbc, given | {"params": params})
            operation = PotentialSum(without(arguments, _NO_EFFECT))
        arguments = operation.arguments
        arguments["pair_fn"] = self
        cutoffs = arguments["cutoff"]
        if not (isinstance(cutoffs, tuple) and cutoffs):
            result: PotentialResult = dispatch.run(operation)
            return result
        state, varied = operation.verlet_state, operation.differentiable_cell
        return tuple(
            [
                dispatch.run(
                    PotentialSum(arguments | {"cutoff": each}, state, differentiable_cell=varied)
                )
                for each in cutoffs
            ]
        )

    def __add__(self, other: "PairPotential") -> "PairPotential":
        """The sum of the two. Its terms are theirs, in this order."""
        if isinstance(other, PairPotential):
            return self._plus(other._terms or (other,))
        refuse_factory(other)
        return NotImplemented

    def __radd__(self, other: int) -> "PairPotential":
        """`sum` starts from 0. Its result is a sum even if there is only one term."""
        refuse_factory(other)
        return self._plus(()) if type(other) is int and other == 0 else NotImplemented

    def _plus(self, terms: Sequence["PairPotential"]) -> "PairPotential":
        return _Sum((*(self._terms or (self,)), *terms))

    def _general(self) -> Any:
        function = self._plain()
        radial = function if self._takes_cutoff else lambda r, a, b, cutoff: function(r, a, b)

        def general(vector: Any, r: float, first: Any, second: Any, cutoff: float) -> Any:
            # Averaging f(i, j) and f(j, i) makes the forces match the energy even if f is not
            # symmetric. If it is, the compiler computes it only once.
            energy, derivative = radial(r, first, second, cutoff)
            other_energy, other_derivative = radial(r, second, first, cutoff)
            factor = 0.5 * (derivative + other_derivative) * (1.0 / r if r > 0.0 else 0.0)
            force = factor * vector[0], factor * vector[1], factor * vector[2]
            return 0.5 * (energy + other_energy), force

        return general


class _Sum(PairPotential):
    """A sum of potentials. Call it with a tuple of `params`, which has an item for each term."""

    _terms: tuple[PairPotential, ...]

    # It costs little to make, even under a trace, since compiled code belongs to its terms.
    def __init__(self, terms: tuple[PairPotential, ...]) -> None:
        self._terms, self._key = terms, sum_key(terms)

    def function(  # type: ignore[override]
        self, r: float, params_i: Any, params_j: Any, cutoff: float
    ) -> tuple[float, float]:
        """The plain function of one pair. Each atom's params hold a row for each term."""
        values = [
            term.function(r, own, other, *[cutoff] * term._takes_cutoff)
            for term, own, other in zip(self._terms, params_i, params_j, strict=True)
        ]
        return sum(energy for energy, _ in values), sum(slope for _, slope in values)

    def __reduce__(self) -> Any:
        return sum, (self._terms,)

    def __repr__(self) -> str:
        return f"<PairPotential {' + '.join(term._key for term in self._terms)}>"

    def _current(self) -> PairFunction:
        return _sum_of(tuple([term._current() for term in self._terms]))

    def _for_columns(self, columns: tuple[Columns, ...]) -> PairFunction:
        terms = tuple([term._current() for term in self._terms])
        return _compiled_sum(terms, tuple([(begin, end) for _, begin, end in columns]))


_sum_of = functools.cache(_Sum)


@functools.cache
def _compiled_sum(terms: tuple[Any, ...], bounds: tuple[tuple[int, int], ...]) -> PairPotential:
    """The potential that the kernels hold. Each term gets the part of the row within its bounds."""
    potential = object.__new__(PairPotential)
    potential._wrap(summed_function(terms, bounds))
    potential._key = sum_key(terms)
    potential._parts = tuple(zip(terms, [end - begin for begin, end in bounds], strict=True))
    return potential


def pair_potential(function: Callable[..., Any]) -> PairPotential:
    """Make a potential of `function(r, params_i, params_j)`, which returns `energy, d(energy)/dr`.

    Each atom's row of `params` is a tuple of floats. If the function has a fourth argument, that
    gets the pair's cutoff: use it to shift the energy to zero there. Numba compiles the function
    for the CPU or the GPU at first use, and again if a global has changed. The potential also
    serves as a search's `pair_fn`.

    Examples:
        >>> import vicinal
        >>> @vicinal.pair_potential
        ... def soft_sphere(r, params_i, params_j):
        ...     overlap = max(params_i[0] + params_j[0] - r, 0.0)
        ...     return 0.5 * overlap**2, -overlap
        >>> result = soft_sphere([[0, 0, 0], [1.5, 0, 0]], 2.0, params=[[1.0]])
        >>> result.energy.tolist(), result.forces[:, 0].tolist()
        ([0.125], [-0.5, 0.5])
    """
    return PairPotential(function)


def _refuse_one_sided(options: Container[str]) -> None:
    for name, reason in _ONE_SIDED.items():
        if name in options:
            raise InputError(
                f"a potential cannot be summed with {name}: {reason}, so the forces would not be "
                "those of the energy",
                "pass it to a search as pair_fn instead",
            )


def _over_verlet_list(
    potential: PairPotential, verlet: VerletList, given: dict[str, Any], params: Any
) -> PotentialSum:
    # Even the default of `check` is refused, since the list may have been made without checks.
    for name, value in given.items():
        if value is not (None if name == "check" else DEFAULTS.get(name)):
            raise InputError(f"a Verlet list brings its own {name}", "pass only params= with it")
    if verlet.ok.ndim != 1:
        raise InputError("this Verlet list holds several, as vmap returns them", "use it in vmap")
    arguments = verlet._arguments(verlet._positions)
    _refuse_one_sided(arguments)
    wanted = "positions", "cutoff", "cell", "pbc", *_KEYWORDS.defaults
    unused = [name for name in arguments if name not in wanted or name in (*_NO_EFFECT, "params")]
    state = verlet._state_for_potentials()
    arguments = without(arguments, unused)
    if are_terms(potential, params):
        unit = dict(verlet._options).get("length_unit")
        params = as_terms(potential, params, verlet._positions, unit)
    if params is not None:
        frames = verlet.ok.shape[0] if "has_frames" in dict(verlet._options) else 0
        arguments["params"] = params_of_frames(params, frames, verlet._positions)
    return PotentialSum(arguments, state, differentiable_cell=verlet._cell)
