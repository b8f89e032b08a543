"""The derivatives of energies, for any framework.

A pair function gives its energy one derivative, in the positions and the cell. Asking for any
other raises, since a silent zero would be wrong.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ..._arrays.framework import Array, Framework
from ...errors import VicinalError
from ..inputs.leaves import map_leaves
from ..inputs.options import Arguments
from ..results.lazy_fields import set_lazily

SECOND_ORDER, OTHER_INPUTS = "the energy's gradient", "the energy, in params or in the cutoff,"
# The vectors of a result's pairs, as a linear function of positions and a cell.
PairVectors = Callable[[Any, Array, Array], Array]
Linearization = Callable[[Framework, PairVectors, Any, Array, Array], Array]


class Variables(NamedTuple):
    """The inputs of a call in which a derivative may be asked for."""

    positions: Array  # as real numbers, followed by any queries
    cell: Any  # as it was given
    varied_cell: Array  # the cell, or `None` if it is a constant
    others: tuple[Array, ...]  # in `params` and the cutoff, in which an energy has no derivative
    geometry_varies: bool  # false if only the others vary
    traced: bool


class Differentiator(Protocol):
    """What a framework's binding supplies to give results their derivatives."""

    def add_vector_derivatives(
        self, result: Any, variables: Variables, selective_rebuild: bool, /
    ) -> None:
        """Give the result's vectors and distances derivatives of every order."""

    def first_order(
        self, value: Array, linear: Linearization, data: Any, inputs: Any, others: Any, /
    ) -> Array:
        """The value with the derivative that `linear` has in the `inputs`, and no second."""

    def undifferentiable(self, value: Array, name: str, arrays: tuple[Array, ...], /) -> Array:
        """The value, with a derivative in these arrays that raises when it is used."""

    def may_use_forward_mode(self) -> bool: ...


def no_derivative(name: str) -> VicinalError:
    return VicinalError(
        f"{name} cannot be differentiated: a pair function gives only the first derivative of "
        "its energy, in the positions and the cell. Detach it, or ask a neighbor list for "
        "distances and write the energy in the framework's own operations"
    )


def find_variables(
    framework: Framework, arguments: Arguments, cell: Array, traced: bool, has_energies: bool
) -> Variables | None:
    """The inputs that may need a derivative. If `cell` is given, it replaces that argument."""
    positions, cell = arguments["positions"], arguments.get("cell") if cell is None else cell
    geometry_varies = framework.may_differentiate(positions, cell, traced)
    if "queries" in arguments:
        queries = arguments["queries"]
        geometry_varies = geometry_varies or framework.may_differentiate(queries, None, traced)
        if geometry_varies or has_energies:
            positions = framework.xp.concat([positions, queries])
    if not has_energies:
        return Variables(positions, cell, None, (), True, traced) if geometry_varies else None

    def varies(value: Any) -> bool:
        return framework.is_real_array(value) and framework.may_differentiate(value, None, traced)

    others: list[Array] = []
    map_leaves(
        (arguments.get("params"), arguments["cutoff"]),
        lambda leaf: others.append(leaf) if varies(leaf) else None,
    )
    if not (geometry_varies or others):
        return None
    if not framework.is_real_array(positions):
        positions = framework.xp.astype(positions, framework.real_dtype())
    varied_cell = cell if varies(cell) else None
    return Variables(positions, cell, varied_cell, tuple(others), geometry_varies, traced)


def add_energy_derivative(
    differentiator: Differentiator, result: Any, sums: dict[str, Array], variables: Variables
) -> None:
    """For the result of a potential."""
    data = sums["forces"], sums["atom_systems"], sums["ok"], sums.get("cell_gradients")
    names = "energy", "atom_energies", "forces", "virial"
    _add_derivative(differentiator, result, names, _energy_change, data, variables)


def add_pair_energy_derivative(
    differentiator: Differentiator, result: Any, variables: Variables
) -> None:
    """For a list or a matrix that holds the values of a pair function."""
    plain = type(result)._from_arrays(result._arrays(), result._constants())
    names, data = ("pair_energies", "pair_forces"), (plain, result.pair_forces)
    _add_derivative(differentiator, result, names, _pair_energy_change, data, variables)


def _add_derivative(
    differentiator: Differentiator,
    result: Any,
    names: tuple[str, ...],
    linear: Linearization,
    data: Any,
    variables: Variables,
) -> None:
    """The first name is the energy's. The other fields get a derivative that raises."""
    inputs, others = (variables.positions, variables.varied_cell), variables.others
    energy = differentiator.first_order(getattr(result, names[0]), linear, data, inputs, others)
    if others:
        energy = differentiator.undifferentiable(energy, OTHER_INPUTS, others)
    result._set(names[0], energy)
    arrays = tuple([each for each in (*inputs, *others) if each is not None])
    for name in names[1:]:
        values = getattr(result, name)
        guard = functools.partial(differentiator.undifferentiable, values, name, arrays)
        if differentiator.may_use_forward_mode():
            set_lazily(result, name, guard)
        else:
            result._set(name, guard())


def _energy_change(
    framework: Framework, _pair_vectors: PairVectors, data: Any, positions: Array, cell: Array
) -> Array:
    """A linear function with the gradient of each system's energy."""
    xp, (forces, atom_systems, ok, cell_gradients) = framework.xp, data
    by_atom = -xp.sum(forces * positions, axis=-1)
    change = framework.sum_by_label(by_atom, atom_systems, ok.shape[0])
    if cell is not None:
        change = change + xp.sum(cell_gradients * cell, axis=(-2, -1))
    return xp.astype(change, forces.dtype)


def _pair_energy_change(
    framework: Framework, pair_vectors: PairVectors, data: Any, positions: Array, cell: Array
) -> Array:
    """A linear function with the gradient of each pair's energy."""
    xp, (result, forces) = framework.xp, data
    vectors = pair_vectors(result, positions, cell)
    return xp.where(result.mask, xp.sum(forces * vectors, axis=-1), 0.0)
