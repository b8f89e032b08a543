"""Common pair potentials. Each is shifted so that its energy is zero at the cutoff.

Call one like `neighbor_list`, with a row of `params` for each atom, or one row for all:

>>> from vicinal.potentials import lennard_jones
>>> argon = [[0.0104, 3.40]]  # ε in eV and σ in Å
>>> lennard_jones([[0, 0, 0], [3.8, 0, 0]], 10.0, params=argon).energy.round(4)
array([-0.0103])
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ParamSpec

from ._arrays.scalars import as_length
from ._neighbors.inputs import released_keys
from ._neighbors.inputs.batch import rank
from ._neighbors.inputs.pair_functions import needs_a_call
from ._neighbors.pair_potentials import PairPotential

__all__ = ["damped_shifted_force", "lennard_jones", "morse"]

_Row = tuple[float, ...]
_Parameters = ParamSpec("_Parameters")
_COULOMB_CONSTANT = 14.399645468667815  # in eV Å, for charges in e (CODATA 2022)
_coulombs: dict[tuple[float, float], PairPotential] = {}  # `torch.compile` can read a plain dict


def _shipped(function: Callable[..., Any]) -> PairPotential:
    name = function.__name__
    return PairPotential._shipped(function, f"{__name__}.{name}", released_keys.keys_of(name))


@_shipped
def lennard_jones(r: float, params_i: _Row, params_j: _Row, cutoff: float) -> tuple[float, float]:
    """`4 ε ((σ/r)¹² − (σ/r)⁶)`, for `params` with the columns ε and σ.

    Unlike atoms take the geometric mean of ε and the arithmetic mean of σ.
    """
    epsilon_i, sigma_i = params_i
    epsilon_j, sigma_j = params_j
    scale, sigma = 4.0 * math.sqrt(epsilon_i * epsilon_j), 0.5 * (sigma_i + sigma_j)
    inverse = 1.0 / r
    sixth, at_cutoff = (sigma * inverse) ** 6, (sigma * (1.0 / cutoff)) ** 6
    energy = scale * (sixth * (sixth - 1.0) - at_cutoff * (at_cutoff - 1.0))
    return energy, scale * sixth * (6.0 - 12.0 * sixth) * inverse


@_shipped
def morse(r: float, params_i: _Row, params_j: _Row, cutoff: float) -> tuple[float, float]:
    """`D (exp(−2a(r − r₀)) − 2 exp(−a(r − r₀)))`, for `params` with the columns D, a and r₀.

    Unlike atoms take the geometric mean of D and the arithmetic means of a and r₀.
    """
    depth_i, stiffness_i, length_i = params_i
    depth_j, stiffness_j, length_j = params_j
    depth, stiffness = math.sqrt(depth_i * depth_j), 0.5 * (stiffness_i + stiffness_j)
    length = 0.5 * (length_i + length_j)
    decay, at_cutoff = math.exp(stiffness * (length - r)), math.exp(stiffness * (length - cutoff))
    energy = depth * (decay * (decay - 2.0) - at_cutoff * (at_cutoff - 2.0))
    return energy, 2.0 * depth * stiffness * decay * (1.0 - decay)


def _show_usage(
    potential: PairPotential, params: list[float], distance: float, energy: str
) -> None:
    """Adds to `help()` how the potential is called, which its plain function does not show."""
    name = potential.function.__name__
    potential.__doc__ = f"""{inspect.getdoc(potential.function)}

Call it as `{name}(positions, cutoff, cell=None, pbc=None, *, params, **options)`, with the
batch options of `neighbor_list`, or as `{name}(verlet_list, params=params)`. It returns a
`PotentialResult` with the energy, the forces and the virial.

Examples:
    >>> from vicinal.potentials import {name}
    >>> result = {name}([[0, 0, 0], [{distance}, 0, 0]], 10.0, params=[{params}])
    >>> result.energy.round(4).tolist(), result.forces.shape
    ([{energy}], (2, 3))
"""


_show_usage(lennard_jones, [0.0104, 3.4], 3.8, "-0.0103")
_show_usage(morse, [0.343, 1.36, 2.87], 2.87, "-0.343")


def _factory(make: Callable[_Parameters, PairPotential]) -> Callable[_Parameters, PairPotential]:
    """Names the mistake of calling `make` like the potential that it makes."""

    @functools.wraps(make)
    def checked(*values: _Parameters.args, **named: _Parameters.kwargs) -> PairPotential:
        if "params" in named or (values and rank(values[0]) > 1):
            raise needs_a_call(make.__name__)
        return make(*values, **named)

    return checked


@_factory
def damped_shifted_force(alpha: float = 0.2, constant: float = _COULOMB_CONSTANT) -> PairPotential:
    """Coulomb's law as Fennell and Gezelter (2006) cut it off, for `params` with the charges.

    `constant * q_i * q_j * erfc(alpha * r) / r` is shifted so that the force is zero at the cutoff
    too. The self energy, which exerts no force, is left out.

    Args:
        alpha: the damping, as an inverse length. 0.2 per Å suits a cutoff of about 12 Å.
        constant: Coulomb's constant. The default is for eV, Å and elementary charges.

    Examples:
        >>> from vicinal.potentials import damped_shifted_force
        >>> coulomb = damped_shifted_force(alpha=0.2)
        >>> coulomb([[0, 0, 0], [2.8, 0, 0]], 12.0, params=[[1.0], [-1.0]]).energy.round(1)
        array([-2.2])
    """
    values = as_length("alpha", alpha, zero_allowed=True), as_length("constant", constant)
    if values not in _coulombs:
        _coulombs[values] = _coulomb(*values)
    return _coulombs[values]


def _coulomb(alpha: float, constant: float) -> PairPotential:
    def screened(r: float) -> tuple[float, float]:
        value, gaussian = math.erfc(alpha * r) / r, math.exp(-((alpha * r) ** 2))
        return value, -(value + 2.0 * alpha / math.sqrt(math.pi) * gaussian) / r

    def coulomb(r: float, params_i: _Row, params_j: _Row, cutoff: float) -> tuple[float, float]:
        (charge_i,), (charge_j,) = params_i, params_j
        scale = constant * (charge_i * charge_j)
        (value, slope), (last_value, last_slope) = screened(r), screened(cutoff)
        energy = value - last_value - last_slope * (r - cutoff)
        return scale * energy, scale * (slope - last_slope)

    key = f"{__name__}.damped_shifted_force({alpha!r}, {constant!r})"
    potential = PairPotential._shipped(coulomb, key, released_keys.coulomb_keys(constant))
    potential._recipe = damped_shifted_force, (alpha, constant)
    return potential
