"""Arrays that learn only when they are read that they have no derivative.

Forward-mode differentiation works out the derivative of every array as it is made. One that
raises instead would stop a program that never looks at it.
"""

from typing import Any


class Deferred:
    """A dataclass field that is `None`, unless it is set or its owner's `_deferred` can make it."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, _owner: Any) -> Any:
        makers = getattr(instance, "_deferred", None)
        return makers[self._name]() if makers is not None and self._name in makers else None


def defer(result: Any, name: str, make: Any) -> None:
    fields = vars(result)
    fields["_deferred"] = fields.get("_deferred", {}) | {name: make}
    del fields[name]


def settle(result: Any) -> None:
    fields = vars(result)
    for name, make in fields.pop("_deferred", {}).items():
        fields.setdefault(name, make())
