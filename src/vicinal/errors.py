"""The exceptions that vicinal raises."""

from typing import Any


class VicinalError(Exception):
    """Base class of every error that vicinal raises on purpose."""


class InputError(VicinalError, ValueError):
    """An argument cannot be used. The message names it, the cause and the remedy."""


class CapacityError(VicinalError):
    """A fixed capacity, width or segment is too small.

    Attributes:
        required: the value of that argument with which the same call succeeds.
    """

    def __init__(self, message: str, required: Any = None) -> None:
        super().__init__(message)
        self.required = required
