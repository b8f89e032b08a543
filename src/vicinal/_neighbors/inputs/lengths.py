"""Arguments that carry a unit, as plain numbers in the unit of the positions."""

import warnings
from collections.abc import Mapping
from typing import Any

from ..._arrays.quantities import holds_quantity, in_unit, own_unit
from .batch import holds_atoms
from .cutoffs import Radii, SystemCutoffs, TypeCutoffs
from .structures import holds_systems, unit_of

_LENGTHS = ("positions", "queries", "cutoff", "cell", "tie_tolerance", "skin")


def unit_of_positions(positions: Any) -> str | None:
    """`None` for plain numbers, which may be in any unit."""
    if holds_systems(positions) or holds_atoms(positions):
        return unit_of(positions)
    return own_unit(positions)


def with_plain_lengths(arguments: dict[str, Any]) -> dict[str, Any]:
    """If the positions have no unit, a quantity stays, and is refused where it is read."""
    positions = arguments["positions"]
    has_plain_cutoff = type(arguments["cutoff"]) is float and "tie_tolerance" not in arguments
    has_others = "skin" in arguments or "queries" in arguments
    if has_plain_cutoff and not has_others and not holds_quantity(positions):
        return arguments
    unit = unit_of_positions(positions)
    if unit is None:
        return arguments
    _warn_of_doubtful_cutoff(arguments, unit)
    names = [name for name in _LENGTHS if name in arguments]
    return arguments | {name: plain_length(name, arguments[name], unit) for name in names}


def _warn_of_doubtful_cutoff(arguments: dict[str, Any], unit: str) -> None:
    cutoff, cell_unit = arguments["cutoff"], own_unit(arguments.get("cell"))
    if cell_unit not in (None, unit) and isinstance(cutoff, (int, float)):
        warnings.warn(
            f"the positions are in {unit} and the cell in {cell_unit}, and the plain cutoff "
            f"{cutoff:g} is taken to be in {unit}; give it a unit too",
            stacklevel=1,
        )


def plain_length(name: str, value: Any, unit: str) -> Any:
    if value is None or type(value) is float:
        return value
    if isinstance(value, Radii):
        radii = in_unit("radii", value.radii, unit)
        return Radii(radii, in_unit("query_radii", value.query_radii, unit))
    if isinstance(value, SystemCutoffs):
        return SystemCutoffs(in_unit("SystemCutoffs", value.cutoffs, unit))
    if isinstance(value, TypeCutoffs) and isinstance(value.cutoffs, Mapping):
        cutoffs = {key: in_unit(name, length, unit) for key, length in value.cutoffs.items()}
        default = in_unit("default", value.default, unit)
        return TypeCutoffs(value.types, cutoffs, default, value.query_types)
    return in_unit(name, value, unit)
