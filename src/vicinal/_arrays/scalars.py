"""Checks of arguments that are one value."""

import math
import numbers
import operator

import numpy as np

from ..errors import InputError, _quoted
from .quantities import refuse_quantity


def as_length(name: str, value: object, zero_allowed: bool = False) -> float:
    number = value[()] if isinstance(value, np.ndarray) else value
    if type(number) is not float:
        refuse_quantity(name, value)
        if isinstance(number, bool) or not isinstance(number, numbers.Real):
            raise InputError(f"{name} must be a number, got {_quoted(value)}")
        try:
            number = float(number)
        except OverflowError:
            number = math.inf
    if not 0.0 < number < math.inf and not (zero_allowed and number == 0.0):
        sign = "zero or positive" if zero_allowed else "positive"
        raise InputError(f"{name} must be {sign} and finite, got {number}")
    return number


def as_count(name: str, value: object, least: int = 0, most: int = 2**31 - 1) -> int:
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or not least <= number <= most:
        raise InputError(f"{name} must be an integer from {least} to {most}, got {_quoted(value)}")
    return number


def as_switch(name: str, value: object) -> bool:
    if value is True or value is False:
        return value
    if isinstance(value, int | np.bool_ | np.integer) and value in (0, 1):
        return bool(value)
    raise InputError(f"{name} must be True or False, got {_quoted(value)}")
