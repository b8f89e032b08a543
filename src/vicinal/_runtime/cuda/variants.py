"""Several builds of one kernel, each compiled for the calls that it serves."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from ..functions import rebound

Record = TypeVar("Record")
Kernel = Callable[..., None]


class Promises(NamedTuple):
    """What the compiler may assume about a kernel's record.

    Attributes:
        constants: integer fields and their values. Code that other values need is left out.
        read_only: the pointers, or records of them, whose memory nothing writes during a launch.
            Their loads go through the read-only cache, and may move past stores.
    """

    constants: Mapping[str, int] = {}
    read_only: tuple[str, ...] = ()


def variant(kernel: Kernel, name: str, promises: Promises) -> Kernel:
    copy = rebound(kernel, lambda value: value)
    copy.__name__, copy.promises = name, promises
    return copy  # type: ignore[no-any-return]


def promises_of(kernel: Any) -> Promises:
    return getattr(kernel, "promises", Promises())


def by_reference(record: type[Record]) -> type[Record]:
    """Have functions pass a large record as one pointer, which compiles several times faster.

    The machine code is the same. Such a record has attributes, but none of a tuple's other uses.
    """
    record.is_by_reference = True  # type: ignore[attr-defined]
    return record
