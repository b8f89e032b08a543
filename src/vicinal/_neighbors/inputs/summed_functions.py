"""The plain function of a sum of potentials, in a form that Numba compiles for any device."""

from collections.abc import Sequence
from typing import Any


def summed_function(terms: Sequence[Any], bounds: Sequence[tuple[int, int]]) -> Any:
    """A potential's function, which gives each term the part of the rows within its bounds.

    It takes the cutoff only if a term does, since a pair's own cutoff costs time to look up.
    """
    total = _added([_sliced(term, *each) for term, each in zip(terms, bounds, strict=True)])

    def sum_with_cutoff(r: float, params_i: Any, params_j: Any, cutoff: float) -> Any:
        return total(r, params_i, params_j, cutoff)

    def sum_of_terms(r: float, params_i: Any, params_j: Any) -> Any:
        return total(r, params_i, params_j, 0.0)

    return sum_with_cutoff if any(term._takes_cutoff for term in terms) else sum_of_terms


def _sliced(term: Any, begin: int, end: int) -> Any:
    function = term.function
    if term._takes_cutoff:
        return lambda r, a, b, cutoff: function(r, a[begin:end], b[begin:end], cutoff)
    return lambda r, a, b, cutoff: function(r, a[begin:end], b[begin:end])


def _added(functions: list[Any]) -> Any:
    if len(functions) == 1:
        return functions[0]
    # In halves, as Numba's compiler recurses many levels for each call.
    middle = len(functions) // 2
    left, right = _added(functions[:middle]), _added(functions[middle:])

    def both(r: float, params_i: Any, params_j: Any, cutoff: float) -> Any:
        energy, derivative = left(r, params_i, params_j, cutoff)
        other_energy, other_derivative = right(r, params_i, params_j, cutoff)
        return energy + other_energy, derivative + other_derivative

    return both
