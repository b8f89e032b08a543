"""Lazy result fields, so that forward-mode differentiation raises only if the field is used.

Forward mode computes the derivative of every array as it is made. An array with no derivative
would otherwise stop a program that never reads it.
"""

from typing import Any


class LazyField:
    """A dataclass field that is `None`, unless it is set or its owner's `_lazy` can make it."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, _owner: Any) -> Any:
        makers = getattr(instance, "_lazy", None)
        return makers[self._name]() if makers is not None and self._name in makers else None


def set_lazily(result: Any, name: str, make: Any) -> None:
    fields = vars(result)
    fields["_lazy"] = fields.get("_lazy", {}) | {name: make}
    del fields[name]


def evaluate_lazy_fields(result: Any) -> None:
    fields = vars(result)
    for name, make in fields.pop("_lazy", {}).items():
        fields.setdefault(name, make())
