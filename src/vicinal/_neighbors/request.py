"""A call's arguments, checked, in the form that every backend reads."""

from typing import NamedTuple

from ..errors import InputError
from .batch import Batch
from .methods import AUTO, METHODS

_METHOD_NUMBERS = {"auto": AUTO} | {name: number for number, name in enumerate(METHODS)}


class Request(NamedTuple):
    batch: Batch
    cutoff: float
    half: bool
    sort: bool
    vectors: bool
    distances: bool
    method: int

    @property
    def bytes_per_pair(self) -> int:
        """Of the result."""
        return 20 + self.batch.positions.itemsize * (3 * self.vectors + self.distances)


def method_number(method: object) -> int:
    number = _METHOD_NUMBERS.get(method) if isinstance(method, str) else None
    if number is None:
        names = ", ".join(map(repr, _METHOD_NUMBERS))
        raise InputError(f"method must be one of {names}; got {method!r}")
    return number
