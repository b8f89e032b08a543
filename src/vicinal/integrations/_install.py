"""Putting an adapter in the place of the package that it replaces."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from types import ModuleType
from typing import Any


def replace_everywhere(module_name: str, replacements: Mapping[str, object]) -> ExitStack:
    """Replace these names of the module, and the copies that `from module import name` has made.

    Closing the returned stack undoes it, except in other packages that were imported since. Those
    may have asked for the replacements themselves.
    """
    module = importlib.import_module(module_name)
    changes = [(getattr(module, name), new) for name, new in replacements.items()]
    changes = [(old, new) for old, new in changes if old is not new]
    package, loaded, undo = _package_of(module_name), set(sys.modules), ExitStack()

    @undo.callback
    def restore_modules_imported_since() -> None:
        for name, namespace in _namespaces():
            if name not in loaded and _package_of(name) == package:
                _rebind(namespace, [(new, old) for old, new in changes])

    for name, namespace in _namespaces():
        if _package_of(name) != "vicinal" and (previous := _rebind(namespace, changes)):
            undo.callback(namespace.update, previous)
    return undo


def _package_of(module_name: str) -> str:
    return module_name.partition(".")[0]


def _namespaces() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in sys.modules.copy().items():
        # `isinstance` and `vars` would make a lazy module load itself.
        if issubclass(type(module), ModuleType):
            yield name, ModuleType.__getattribute__(module, "__dict__")


def _rebind(namespace: dict[str, Any], changes: list[tuple[object, object]]) -> dict[str, Any]:
    """Returns the previous values of the names that it has changed."""
    new_by_id = {id(old): new for old, new in changes}
    previous = {name: value for name, value in namespace.copy().items() if id(value) in new_by_id}
    namespace.update({name: new_by_id[id(value)] for name, value in previous.items()})
    return previous
