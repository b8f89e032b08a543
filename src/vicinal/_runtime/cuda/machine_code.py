"""A kernel's machine code for a kind of GPU: from disk, or compiled and then stored.

The stored code depends only on the source, the compiler and the kind of GPU. So it can be built on
a machine with no GPU, and used with another CPU or another install of the same source.
"""

import functools
import re
from collections.abc import Callable
from importlib.metadata import version

from numba.core import config

from ...errors import VicinalError
from ..functions import is_packaged
from ..numba import cache
from ..numba.compiler import announce_compilation
from . import assembler
from .variants import Kernel

Capability = tuple[int, int]


def entry_name(kernel: Kernel) -> str:
    """The kernel's name in PTX and in profilers.

    Special characters are replaced, since the name may contain a user's, such as `<lambda>`.
    """
    return "vicinal_" + re.sub(r"\W", "_", kernel.__name__.lstrip("_"), flags=re.ASCII)


def ptx_of(kernel: Kernel, capability: Capability) -> str:
    from . import compiler  # numba-cuda takes a second to load

    return compiler.to_ptx(kernel, capability, entry_name(kernel))


@functools.cache
def machine_code(kernel: Kernel, capability: Capability) -> bytes:
    def build() -> bytes:
        return assembler.to_cubin(ptx_of(kernel, capability), capability)[0]

    return load_or_build(kernel, "sm{}{}".format(*capability), build)


def load_or_build(kernel: Kernel, suffix: str, build: Callable[[], bytes]) -> bytes:
    """The result of `build`, from the cache if possible. Only vicinal's own kernels are cached."""
    if not is_packaged(kernel):
        return build()
    name, target = f"{kernel.__module__}.{kernel.__name__}-{suffix}", _compiler_key()
    code = cache.read(name, target)
    if code is None:
        announce_compilation()
        code = build()
        cache.write(name, code, target)
    return code


@functools.cache
def _compiler_key() -> str:
    from cuda.bindings import nvjitlink
    from cuda.pathfinder import DynamicLibNotFoundError

    try:
        releases = assembler.nvvm_release(), nvjitlink.version()
    except DynamicLibNotFoundError as error:
        cause = str(error).partition("\n")[0]
        raise VicinalError(f"a part of CUDA's compiler is missing: {cause}") from None
    packages = version("numba"), version("numba-cuda")
    return cache.gpu_target(packages, releases, bool(config.BOUNDSCHECK))
