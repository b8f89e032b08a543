"""The exceptions that vicinal raises."""

from typing import Any

_MAX_QUOTED = 100


def _quoted(value: object) -> str:
    """A value for a message: its `repr`, cut to one short line."""
    text = " ".join(f"{value!r}".split())
    return text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "..."


class VicinalError(Exception):
    """Base class of every error that vicinal raises on purpose.

    Catch it to handle all of them at once. It is raised directly when no argument is at fault, for
    example when an optional package is missing or a file cannot be written.

    Examples:
        >>> import vicinal
        >>> try:
        ...     vicinal.neighbor_list([[0.0, 0.0, 0.0]], cutoff=-1.0)
        ... except vicinal.VicinalError as error:
        ...     print(type(error).__name__)
        InputError
    """


class InputError(VicinalError, ValueError):
    """An argument cannot be used. The message names the argument, the cause and the remedy.

    It is also a `ValueError`. To find all the problems of a structure and not only the first, call
    `vicinal.validate`.

    Args:
        cause: what is wrong. Without a `remedy`, this is the whole message.
        remedy: what to do about it, if the error gives that separately. The message is then
            `"cause; remedy"`. Both are also attributes of the error.

    Examples:
        >>> import vicinal
        >>> try:
        ...     vicinal.System([1], [[0.0, 0.0, 0.0]], batch_ptr=[0, 1], batch_idx=[0])
        ... except vicinal.InputError as error:
        ...     print(error)
        ...     print(error.remedy)
        batch_ptr and batch_idx both describe the batch; pass only one
        pass only one
    """

    def __init__(self, cause: str = "", remedy: str | None = None) -> None:
        # `torch.compile` cannot trace `super().__init__`, and would report that, not this error.
        self.args = (cause if remedy is None else f"{cause}; {remedy}",)
        self.cause = cause
        self.remedy = remedy


class _MemoryLimitError(InputError, MemoryError):
    """The call needs more memory than is free now. With more, the same call may succeed."""


class CapacityError(VicinalError):
    """A fixed capacity, width or segment is too small for the pairs that were found.

    Repeat the call with `required`. If the atoms move, add a margin, so that the next call fits
    too.

    Attributes:
        required: the value of that argument with which the same call succeeds.

    Examples:
        >>> import vicinal
        >>> positions = [[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
        >>> try:
        ...     pairs = vicinal.neighbor_list(positions, 2.0, capacity=4)
        ... except vicinal.CapacityError as error:
        ...     pairs = vicinal.neighbor_list(positions, 2.0, capacity=error.required)
        >>> int(pairs.num_pairs)
        6
    """

    def __init__(self, message: str, required: Any = None) -> None:
        super().__init__(message)
        self.required = required
