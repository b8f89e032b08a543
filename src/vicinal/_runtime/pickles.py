"""What keeps old pickles readable: a format version in each, and class names that never move."""

import sys
from typing import Any, NamedTuple, Self

from ..errors import VicinalError


class PickleFormat(NamedTuple):
    """The current version of one class's pickles. `what` names an instance in the error."""

    what: str
    version: int

    def stamp(self, state: dict[str, Any]) -> dict[str, Any]:
        return state | {"format_version": self.version}

    def read(self, state: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        """The version that wrote this state, and the rest of it."""
        state = dict(state)
        version = state.pop("format_version")
        if version > self.version:
            raise VicinalError(f"this {self.what} was pickled by a later release; upgrade vicinal")
        return version, state


class _PublicModuleName(str):
    """Reads as a public module's name, but finds the defining module in `sys.modules`.

    `pickle` writes a class's `__module__` as text, and `inspect` looks it up to find the source.
    From protocol 4 on, a pickle spells the text as `str("vicinal")`.
    """

    defining: str

    def __new__(cls, public: str, defining: str) -> Self:
        name = super().__new__(cls, public)
        name.defining = defining
        return name

    def __hash__(self) -> int:
        return hash(self.defining)

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.defining)

    def __reduce__(self) -> Any:
        return str, (str(self),)


def publish(module: str, *classes: type) -> None:
    """Make pickles and signatures name these classes by the public module that exports them."""
    for each in classes:
        first_line = vars(each).get("__firstlineno__")
        each.__module__ = _PublicModuleName(module, each.__module__)
        if sys.version_info >= (3, 13):  # setting the module removes this, and `inspect` needs it
            each.__firstlineno__ = first_line
