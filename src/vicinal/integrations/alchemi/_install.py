"""Makes the package's neighbor modules resolve to vicinal's."""

import importlib
import sys
import types
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from typing import Any

from ._modules import (
    FRAMEWORK_PACKAGES,
    PACKAGE,
    SHARED,
    SUBMODULES,
    VERSION,
    framework_names,
    missing_shared_name,
)

_PARENTS = (PACKAGE, *(name.rpartition(".")[0] for name in FRAMEWORK_PACKAGES))


def install() -> None:
    """Make the neighbor modules of `nvalchemiops` resolve to vicinal's, for this process.

    Programs that import them then run on vicinal unchanged, whether or not nvalchemi-toolkit-ops
    is installed. Its other parts are left alone. These modules follow the package's protocol: a
    full buffer raises nothing, and shows in the counts.

    Call it early. It also redirects the names that modules have imported already, but not a
    function that is held elsewhere, such as in an object or as a default argument.

    Examples:
        >>> import subprocess, sys
        >>> program = '''
        ... import torch, vicinal.integrations.alchemi
        ... vicinal.integrations.alchemi.install()
        ... from nvalchemiops.torch.neighbors import neighbor_list
        ... print(neighbor_list(torch.eye(3), 2.0, max_neighbors=1)[1].tolist())
        ... '''
        >>> subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1]
        '[2, 2, 2]'
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())

    # The entries keep the old objects alive, so that no other object can get one of their ids.
    replacements: dict[int, tuple[Any, Any]] = {}
    for name in SHARED.keys() & sys.modules.keys():
        replacements |= _replacements(sys.modules[name], SHARED[name])
    _redirect(replacements)  # before the old framework modules go, so that they raise our errors

    replacements = {}
    for package in FRAMEWORK_PACKAGES.keys() & sys.modules.keys():
        names = [name for name in sys.modules if f"{name}.".startswith(f"{package}.")]
        old_modules = {name: sys.modules.pop(name) for name in names}
        ours = framework_names(FRAMEWORK_PACKAGES[package])
        importlib.import_module(package)
        for name, old in old_modules.items():
            if name in sys.modules:
                replacements |= _replacements(old, ours) | {id(old): (old, sys.modules[name])}
    _redirect(replacements)


def _replacements(module: Any, ours: dict[str, Any]) -> dict[int, tuple[Any, Any]]:
    found = [(old, ours[name]) for name, old in vars(module).items() if name in ours]
    return {id(old): (old, new) for old, new in found if callable(old)}


def _redirect(replacements: dict[int, tuple[Any, Any]]) -> None:
    """Replace these objects wherever a loaded module has one as a global."""
    for module in list(sys.modules.values()) if replacements else ():
        if issubclass(type(module), types.ModuleType):
            # `vars` would make a lazy module load itself.
            names = types.ModuleType.__getattribute__(module, "__dict__")
            for name, value in list(names.items()):
                if id(value) in replacements:
                    names[name] = replacements[id(value)][1]


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        if name in FRAMEWORK_PACKAGES:
            return ModuleSpec(name, _FrameworkLoader(), is_package=True)
        if name not in SHARED and name not in _PARENTS:
            return None
        others = [
            finder
            for finder in sys.meta_path
            if finder is not self and hasattr(finder, "find_spec")
        ]
        found = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, found), None)
        if spec is None or spec.origin is None:  # The second is a folder that only has the name.
            return ModuleSpec(name, _SharedLoader(None), is_package=True)
        if name in SHARED:
            spec.loader = _SharedLoader(spec.loader)
        return spec


class _SharedLoader(Loader):
    """Puts vicinal's helpers into one of the package's own modules, or into an empty one."""

    def __init__(self, own_loader: Loader | None) -> None:
        self._own_loader = own_loader

    def exec_module(self, module: types.ModuleType) -> None:
        names = vars(module)
        if self._own_loader is not None:
            names["__loader__"] = names["__spec__"].loader = self._own_loader
            self._own_loader.exec_module(module)
        elif module.__name__ in SHARED:
            names["__getattr__"] = missing_shared_name
        elif module.__name__ == PACKAGE:
            names["__version__"] = VERSION
        names.update(SHARED.get(module.__name__, {}))


class _FrameworkLoader(Loader):
    def exec_module(self, module: types.ModuleType) -> None:
        """Also makes the submodules. Importing one would hide the function of the same name."""
        ours = framework_names(FRAMEWORK_PACKAGES[module.__name__])
        ours["__all__"] = list(ours)
        for name in SUBMODULES:
            path = f"{module.__name__}.{name}"
            sys.modules[path] = submodule = types.ModuleType(path)
            vars(submodule).update(
                ours, __spec__=ModuleSpec(path, self), __package__=module.__name__
            )
            setattr(module, name, submodule)
        vars(module).update(ours)
