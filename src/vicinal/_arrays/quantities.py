"""Numbers that carry a unit: the quantities of Pint, OpenMM, Astropy and unyt.

NumPy drops their units without a word. They are known here by their methods, so that none of these
packages is imported.
"""

from typing import Any

import numpy as np

from ..errors import InputError
from .units import factor

_PLAIN_TYPES = (float, int, str, dict, range, np.generic)


def is_quantity(value: object) -> bool:
    kind = type(value)
    # `torch.compile` cannot look for the attributes of these types.
    if value is None or isinstance(value, _PLAIN_TYPES):
        return False
    if isinstance(value, np.ndarray) and (kind is np.ndarray or kind.__name__ == "ndarray"):
        return False
    return hasattr(kind, "m_as") or hasattr(kind, "value_in_unit") or hasattr(kind, "to_value")


def holds_quantity(value: Any) -> bool:
    """Whether this is a quantity, or a list with one, as OpenMM gives the vectors of a cell."""
    if not isinstance(value, (list, tuple)):
        return is_quantity(value)
    # One item of each type stands for the others, which keeps a long list cheap.
    samples = {type(each): each for each in value}
    return any([holds_quantity(each) for each in samples.values()])  # noqa: C419


def refuse_quantity(name: str, value: object) -> None:
    if holds_quantity(value):
        raise InputError(
            f"{name} has a unit, but it is not known which unit to convert it to",
            "pass plain numbers, or for a length give the positions a unit too",
        )


def own_unit(value: Any) -> str | None:
    """The unit of a quantity, or of the first one in a list."""
    if is_quantity(value):
        return _split(value)[1]
    if not holds_quantity(value):
        return None
    return next(own_unit(each) for each in value if holds_quantity(each))


def in_unit(name: str, value: Any, unit: str) -> Any:
    """A length without its unit. Plain numbers are taken to be in `unit` already."""
    if not holds_quantity(value):
        return value
    if not is_quantity(value):
        items = [in_unit(name, each, unit) for each in value]
        return tuple(items) if isinstance(value, tuple) else items
    magnitude, own = _split(value)
    try:
        scale = 1.0 if own == unit else factor(own, unit)
    except InputError as error:
        raise InputError(f"{name} cannot be converted: {error.cause}", error.remedy) from None
    if scale == 1.0:
        return magnitude
    if name == "cell" and np.shape(magnitude)[-1:] == (6,):
        raise InputError(
            f"cell holds lengths and angles, which cannot all be in {own}",
            "pass a list of three quantities and three plain angles",
        )
    if isinstance(magnitude, tuple):  # it may be a tuple of cutoffs
        return tuple(np.multiply(magnitude, scale))
    return np.multiply(magnitude, scale) if isinstance(magnitude, list) else magnitude * scale


def _split(quantity: Any) -> tuple[Any, str]:
    if hasattr(type(quantity), "m_as"):  # Pint; "D" asks for plain names
        return quantity.magnitude, f"{quantity.units:D}"
    if hasattr(type(quantity), "value_in_unit"):  # OpenMM
        return quantity.value_in_unit(quantity.unit), str(quantity.unit)
    return quantity.to_value(), str(getattr(quantity, "unit", None) or quantity.units)
