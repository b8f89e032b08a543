"""Energies have one derivative, in the positions and the cell. Asking for any other raises.

A binding supplies two functions for this. `first_order(value, linear, data, inputs, others)` gives
the value the derivative of `linear(framework, data, *inputs)`, and no second one in any of these
arrays. `undifferentiable(value, name, arrays)` gives it a derivative that raises when it is used.
"""

import functools
from typing import Any

from ..._arrays.framework import Array, Framework
from ...errors import VicinalError
from ..calls import Arguments
from ..deferred import defer
from .arguments import map_leaves
from .gradients import pair_vectors

SECOND_ORDER, OTHER_INPUTS = "the energy's gradient", "the energy, in params or in the cutoff,"


def refusal(name: str) -> VicinalError:
    return VicinalError(
        f"{name} cannot be differentiated: a pair function gives only the first derivative of "
        "its energy, in the positions and the cell. Detach it, or ask a neighbor list for "
        "distances and write the energy in the framework's own operations"
    )


def other_inputs(framework: Framework, arguments: Arguments, traced: bool) -> tuple[Array, ...]:
    """The arrays beside the positions and the cell that an energy depends on, and that may vary."""
    found: list[Array] = []

    def note(leaf: Any) -> None:
        if framework.is_real_array(leaf) and framework.may_differentiate(leaf, None, traced):
            found.append(leaf)

    map_leaves((arguments.get("params"), arguments["cutoff"]), note)
    return tuple(found)


def _energy_change(framework: Framework, slopes: Any, positions: Array, cell: Array) -> Array:
    xp, (forces, atom_systems, ok, cell_slopes) = framework.xp, slopes
    by_atom = -xp.sum(forces * positions, axis=-1)
    change = framework.sum_by_label(by_atom, atom_systems, ok.shape[0])
    if cell is not None:
        change = change + xp.sum(cell_slopes * cell, axis=(-2, -1))
    return xp.astype(change, forces.dtype)


def _pair_energy_change(
    checked: bool, framework: Framework, slopes: Any, positions: Array, cell: Array
) -> Array:
    xp, (result, forces) = framework.xp, slopes
    mask = result.mask
    vectors = pair_vectors(framework, result, mask, positions, cell, forces.dtype, checked)
    return xp.where(mask, xp.sum(forces * vectors, axis=-1), 0.0)


def _checked_change(*arguments: Any) -> Array:
    return _pair_energy_change(True, *arguments)


def _unchecked_change(*arguments: Any) -> Array:
    return _pair_energy_change(False, *arguments)


def _tie(
    binding: Any, result: Any, names: tuple[str, ...], linear: Any, data: Any, arrays: Any
) -> None:
    """The first name is the energy's."""
    inputs, others = arrays
    energy = binding.first_order(getattr(result, names[0]), linear, data, inputs, others)
    result._set(
        names[0], binding.undifferentiable(energy, OTHER_INPUTS, others) if others else energy
    )
    everything = tuple([each for each in (*inputs, *others) if each is not None])
    for name in names[1:]:
        make = functools.partial(binding.undifferentiable, getattr(result, name), name, everything)
        if binding.may_go_forward():
            defer(result, name, make)
        else:
            result._set(name, make())


def tie_sums(binding: Any, result: Any, found: dict[str, Array], inputs: Any, others: Any) -> None:
    data = found["forces"], found["atom_systems"], found["ok"], found.get("cell_slopes")
    names = "energy", "atom_energies", "forces", "virial"
    _tie(binding, result, names, _energy_change, data, (inputs, others))


def tie_pair_values(binding: Any, result: Any, checked: bool, inputs: Any, others: Any) -> None:
    plain = type(result)._from_arrays(result._arrays(), result._constants())
    linear = _checked_change if checked else _unchecked_change
    names = "pair_energies", "pair_forces"
    _tie(binding, result, names, linear, (plain, result.pair_forces), (inputs, others))
