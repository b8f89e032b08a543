"""Every kernel that can be stored, by the part of the library that it serves."""

import functools
import importlib
import itertools
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

from .. import potentials
from .._mcs.core.layout import WIDTHS
from .._mcs.cpu import kernels as mcs_kernels
from .._mcs.tasks import METHODS
from .._neighbors.cpu.potential import pair_values, sums
from .._runtime import openmp, spinning
from .._runtime.numba.compiler import Kernel

_ROOT = __name__.partition(".")[0]
_PACKAGES = {"neighbors": "_neighbors.cpu", "validation": "_system", "mcs": "_mcs"}
_POTENTIALS = {potentials.lennard_jones: 2, potentials.morse: 3}  # The columns of their `params`.


def _members(package: str) -> Iterator[tuple[str, Any]]:
    found = importlib.import_module(f"{_ROOT}.{package}")
    for module in pkgutil.walk_packages(found.__path__, f"{found.__name__}."):
        yield from vars(importlib.import_module(module.name)).items()


def cpu_kernels(part: str) -> list[Callable[[], Kernel]]:
    """Return a function for each kernel, because creating some kernels already compiles them."""
    makers: list[Callable[[], Kernel]] = []
    if part == "potentials":
        for potential, columns in _POTENTIALS.items():
            makers.append(functools.partial(pair_values.storing_kernel, potential, columns, 0))
            for shared, has_pair_cutoffs in itertools.product((False, True), repeat=2):
                variant = sums.Variant(columns, shared, 0, has_pair_cutoffs)
                makers.append(functools.partial(sums.summing_kernel, potential, variant))
        return makers
    found = [value for _, value in _members(_PACKAGES[part]) if isinstance(value, Kernel)]
    if part in ("neighbors", "mcs"):
        found += [spinning.post, spinning.withdraw, spinning.serve]
    if part == "neighbors":
        found.append(openmp.take_share)
    if part == "mcs":
        found += [mcs_kernels.kernel_for(method, width) for method in METHODS for width in WIDTHS]
    return [functools.partial(lambda each: each, kernel) for kernel in dict.fromkeys(found)]


def _is_cuda_kernel(name: str, value: Any) -> bool:
    kinds = list(getattr(value, "__annotations__", {}).values())
    return name[0] != "_" and len(kinds) == 2 and hasattr(kinds[0], "_fields") and kinds[1] is None


def cuda_kernels(part: str) -> list[Any]:
    from .._mcs.cuda.kernels import TIERS, kernel_for
    from .._neighbors.cuda.counting.kernels import HISTOGRAM_SCANS
    from .._neighbors.cuda.potential.pair_values import kernels_for
    from .._neighbors.cuda.search import SCANS
    from .._runtime.cuda.driver import upload
    from .._system.scan.cuda import scan_values

    if part == "neighbors":
        found = [
            value for name, value in _members("_neighbors.cuda") if _is_cuda_kernel(name, value)
        ]
        scans = [*itertools.chain(*SCANS.values()), *HISTOGRAM_SCANS.values()]
        return list(dict.fromkeys([upload, *found, *scans]))
    if part == "potentials":
        summed = None, *(each.general for each in SCANS.values())
        each = (
            kernels_for(*potential, scan) for potential in _POTENTIALS.items() for scan in summed
        )
        return list({(k.__module__, k.__name__): k for k in itertools.chain(*each)}.values())
    if part == "mcs":
        return [kernel_for(method, width) for method in METHODS for width in TIERS[method]]
    return [scan_values]
