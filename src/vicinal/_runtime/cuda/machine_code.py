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

Kernel = Callable[..., None]
Capability = tuple[int, int]
_EMPTY_MODULE = """
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-\
f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
!nvvmir.version = !{{!0}}
!0 = !{{i32 {}, i32 {}}}
"""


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
        from . import compiler

        return compiler.to_cubin(ptx_of(kernel, capability), capability)[0]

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
        releases = _nvvm_release(), nvjitlink.version()
    except DynamicLibNotFoundError as error:
        cause = str(error).partition("\n")[0]
        raise VicinalError(f"a part of CUDA's compiler is missing: {cause}") from None
    packages = version("numba"), version("numba-cuda")
    return cache.gpu_target(packages, releases, bool(config.BOUNDSCHECK))


def _nvvm_release() -> bytes:
    """The PTX of an empty module. Its header is the only place where NVVM gives its release."""
    from cuda.bindings import nvvm

    module = _EMPTY_MODULE.format(*nvvm.ir_version()).encode()
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, module, len(module), "empty")
        nvvm.compile_program(program, 0, [])
        ptx = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, ptx)
    finally:
        nvvm.destroy_program(program)
    return bytes(ptx)
