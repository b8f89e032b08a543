"""Compiles plain Python functions to PTX, and PTX to machine code for a GPU.

This is the only module that imports numba-cuda. A kernel is copied, with each function that it
calls replaced by a device function, and is compiled for the types in its annotations.
"""

import contextlib
import functools
import re
import types as python_types
from collections.abc import Callable, Iterator
from typing import Any, get_args, get_origin

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda, from_dtype, types
from numba.cuda import compiler as numba_compiler
from numba.cuda import dispatcher as numba_dispatcher
from numba.cuda import libdevice
from numba.cuda.core import ir, rewrites
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import intrinsic
from numba.cuda.np.numpy_support import carray

from ...errors import VicinalError
from ..functions import rebound
from ..numba import compiler as host
from ..numba import integer_checks
from .intrinsics import BLOCK, Intrinsic, Pointer

_ALL_LANES = -1
# Set explicitly, so that environment variables cannot change the code that is stored.
_OPTIONS = {"opt": True, "debug": False, "lineinfo": False}
_INTEGER_TYPE = re.compile(r"[\s(\[{<]i(\d+)\b")
# Numba declares an unused global for each function. They are removed, to save device memory.
_ENVIRONMENTS = re.compile(r"^\.common \.global .* _ZN08NumbaEnv.*\n", re.MULTILINE)


def _load_numba_cuda() -> None:
    """Load numba-cuda with a stand-in for `numpy.row_stack`, which it needs and NumPy 2.5 lacks."""
    lent = {} if hasattr(np, "row_stack") else {"row_stack": lambda arrays: np.vstack(arrays)}
    vars(np).update(lent)
    try:
        cuda_target.target_context.refresh()
    finally:
        for name in lent:
            delattr(np, name)


_load_numba_cuda()


def _device(function: Callable[..., Any]) -> Any:
    dispatcher = cuda.jit(device=True, forceinline=True, **_OPTIONS)(function)
    # Otherwise a function is compiled again for each constant that it is called with.
    by_type = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: by_type(tuple(map(types.unliteral, args)), kws)
    return dispatcher


@intrinsic
def _pointer_to(_context: Any, array: Any) -> Any:
    """An array's raw pointer. Arrays wrap negative indices, which costs time and hides mistakes."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@functools.cache
def _intrinsics() -> dict[str, Any]:
    bodies: dict[str, Callable[..., Any]] = {
        "thread_in_block": lambda: np.int64(cuda.threadIdx.x),
        "block_index": lambda: np.int64(cuda.blockIdx.x),
        "block_count": lambda: np.int64(cuda.gridDim.x),
        "ballot": lambda flag: np.uint32(cuda.ballot_sync(_ALL_LANES, flag)),
        "shuffle": lambda value, lane: cuda.shfl_sync(_ALL_LANES, value, np.int32(lane)),
        "count_bits": lambda bits: np.int64(cuda.popc(np.uint32(bits))),
        "lowest_bit": lambda bits: np.int64(cuda.ffs(np.uint32(bits))) - 1,
        "bits_of": lambda value: np.float64(value).view(np.int64),
        "float_of": lambda bits: np.int64(bits).view(np.float64),
        "atomic_add": lambda to, k, value: cuda.atomic.add(carray(to, k + 1), k, value),
        "atomic_max": lambda to, k, value: cuda.atomic.max(carray(to, k + 1), k, value),
        "atomic_exchange": lambda to, k, value: cuda.atomic.exch(carray(to, k + 1), k, value),
        "sync_block": lambda: cuda.syncthreads(),
        "sync_warp": lambda: cuda.syncwarp(),
        "fused": lambda a, b, c: cuda.fma(a, b, c),
    }
    # Numba itself inlines this one, so that each call gets its own array of shared memory.
    tile = cuda.jit(device=True, inline="always")(
        lambda: _pointer_to(cuda.shared.array(BLOCK, np.float32))
    )
    return {name: _device(body) for name, body in bodies.items()} | {"shared_tile": tile}


def _for_device(value: Any) -> Any:
    """What device code uses in place of a global or an enclosed value."""
    if isinstance(value, Intrinsic):
        return _intrinsics()[value.name]
    if value is host.floor or value is host.product:
        return libdevice.floor if value is host.floor else libdevice.dmul_rn
    return _device_function(value) if isinstance(value, python_types.FunctionType) else value


@functools.cache
def _device_function(function: Any) -> Any:
    return _device(rebound(function, _for_device))


integer_checks.install(rewrites, ir, _device_function)


def _numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is Pointer:
        return types.CPointer(_numba_type(get_args(annotation)[0]))
    if get_origin(annotation) is tuple:
        return types.UniTuple(_numba_type(get_args(annotation)[0]), len(get_args(annotation)))
    if issubclass(annotation, tuple):
        fields = [_numba_type(each) for each in annotation.__annotations__.values()]
        return types.BaseTuple.from_types(fields, annotation)
    return from_dtype(np.dtype(annotation))


def _typed(function: Any) -> tuple[Any, tuple[Any, ...]]:
    """A kernel as numba-cuda takes it, and the types of its parameters."""
    *parameters, _ = function.__annotations__.values()
    return rebound(function, _for_device), tuple(map(_numba_type, parameters))


@contextlib.contextmanager
def _compiling_for(capability: tuple[int, int]) -> Iterator[None]:
    """Set the capability for helpers. Otherwise numba-cuda asks a GPU, and there may be none."""
    with global_compiler_lock:
        ask = numba_dispatcher.get_current_device
        device = python_types.SimpleNamespace(compute_capability=capability)
        numba_dispatcher.get_current_device = lambda: device
        try:
            yield
        finally:
            numba_dispatcher.get_current_device = ask


def to_ptx(kernel: Any, capability: tuple[int, int], entry: str) -> str:
    with _compiling_for(capability):
        # These are the steps of `cuda.compile_ptx`, with a check of the IR before NVVM gets it.
        library, _ = numba_compiler._compile_pyfunc_with_fixup(
            *_typed(kernel),
            device=False,
            abi="numba",
            cc=capability,
            launch_bounds=BLOCK,
            **_OPTIONS,
        )
        _refuse_wide_integers(kernel.__name__, library.llvm_strs)
        ptx: str = library.get_asm_str(cc=capability)
    mangled = re.search(r"\.entry ([\w$]+)", ptx)
    assert mangled is not None
    return _ENVIRONMENTS.sub("", ptx).replace(mangled[1], entry)


def _refuse_wide_integers(name: str, modules: list[str]) -> None:
    """Raise if the IR has integers of more than 64 bits.

    NVVM accepts them but miscompiles some, such as the low word of `~(1 << k)` for k >= 64.
    """
    widest = max(int(width) for text in modules for width in set(_INTEGER_TYPE.findall(text)))
    if widest > 64:
        raise VicinalError(f"{name} uses {widest}-bit integers, which are not safe on a GPU")


def to_cubin(ptx: str, capability: tuple[int, int]) -> tuple[bytes, str]:
    """Assemble PTX, and return the machine code and the assembler's log.

    This is not left to the driver, because an older driver cannot read newer PTX.
    """
    options = LinkerOptions(arch="sm_{}{}".format(*capability), ptxas_options="-v", no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    return bytes(linker.link("cubin").code), linker.get_info_log()
