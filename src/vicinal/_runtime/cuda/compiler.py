"""Compiles plain Python functions to PTX.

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
from numba import cuda, from_dtype, types
from numba.cuda import compiler as numba_compiler
from numba.cuda import dispatcher as numba_dispatcher
from numba.cuda import libdevice
from numba.cuda.core import ir, rewrites
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import (
    intrinsic,
)

from ...errors import VicinalError
from ..functions import rebound
from ..numba import compiler as host
from ..numba import integer_checks
from . import instructions, references
from .intrinsics import Intrinsic, Pointer, SharedArray
from .parameters import word_names
from .variants import Promises, promises_of

_ALL_LANES = -1
# Set explicitly, so that environment variables cannot change the code that is stored.
_OPTIONS = {"opt": True, "debug": False, "lineinfo": False}
_INTEGER_TYPE = re.compile(r"[\s(\[{<]i(\d+)\b")
# Numba declares an unused global for each function. They are removed, to save device memory.
_SHARED_ARRAYS = re.compile(r"^\.weak \.shared .*$", re.MULTILINE)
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
def _attempt(typing_context: Any, function: Any, arguments: Any) -> Any:
    called = function.get_call_type(typing_context, tuple(arguments), {})
    compiled = function.dispatcher.overloads[called.args]
    result = types.Tuple([types.boolean, called.return_type])

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        context.add_linking_libs([compiled.library])
        values = [builder.extract_value(args[1], k) for k in range(len(arguments))]
        status, value = context.call_internal_no_propagate(builder, compiled.fndesc, called, values)
        return context.make_tuple(builder, result, (status.is_error, value))

    return result(function, arguments), emit


@functools.cache
def _intrinsics() -> dict[str, Any]:
    bodies: dict[str, Callable[..., Any]] = {
        "thread_in_block": lambda: np.int64(cuda.threadIdx.x),
        "block_index": lambda: np.int64(cuda.blockIdx.x),
        "block_count": lambda: np.int64(cuda.gridDim.x),
        "ballot": lambda flag: np.uint32(cuda.ballot_sync(_ALL_LANES, flag)),
        "any_lane": lambda flag: cuda.any_sync(_ALL_LANES, flag) != 0,
        "shuffle": lambda value, lane: cuda.shfl_sync(_ALL_LANES, value, np.int32(lane)),
        "count_bits": lambda bits: np.int64(cuda.popc(np.uint32(bits))),
        "lowest_bit": lambda bits: np.int64(cuda.ffs(np.uint32(bits))) - 1,
        "bits_of": lambda value: np.float64(value).view(np.int64),
        "float_of": lambda bits: np.int64(bits).view(np.float64),
        "single_bits": lambda value: np.float32(value).view(np.int32),
        "single_of": lambda bits: np.int32(bits).view(np.float32),
        "sync_block": lambda: cuda.syncthreads(),
        "sync_warp": lambda: cuda.syncwarp(),
        "fused": lambda a, b, c: cuda.fma(a, b, c),
    }
    others = {"attempt": _attempt} | instructions.INTRINSICS
    return {name: _device(body) for name, body in bodies.items()} | others


def _for_device(value: Any) -> Any:
    """What device code uses in place of a global or an enclosed value."""
    if isinstance(value, Intrinsic):
        return _intrinsics()[value.name]
    if isinstance(value, SharedArray):
        return instructions.shared_array(value)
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


def _entry_point(kernel: Any, record: Any, promises: Promises) -> Any:
    """A function that fills in the promised constants, and passes the record to the kernel."""
    body, prepared = _device_function(kernel), references.preparer(record, promises.constants)

    def entry_point(job: Any) -> None:
        body(prepared(job))

    return entry_point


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
    (annotation, _), promises = kernel.__annotations__.values(), promises_of(kernel)
    record = _numba_type(annotation)
    with _compiling_for(capability):
        # These are the steps of `cuda.compile_ptx`, with a check of the IR before NVVM gets it.
        # There are no launch bounds, since with them the assembler spills to raise the occupancy.
        library, _ = numba_compiler._compile_pyfunc_with_fixup(
            _entry_point(kernel, record, promises),
            (record,),
            device=False,
            abi="numba",
            cc=capability,
            **_OPTIONS,
        )
        # NVVM loads through the read-only cache from a restricted pointer that is never written.
        read_only = tuple(f"{name}." for name in promises.read_only)
        words = library.get_function(library._entry_name).args
        for word, (name, _) in zip(words, word_names(annotation), strict=True):
            if word.type.is_pointer and f"{name}.".startswith(read_only):
                word.add_attribute("noalias")
        _refuse_wide_integers(kernel.__name__, library.llvm_strs)
        ptx: str = library.get_asm_str(cc=capability)
    mangled = re.search(r"\.entry ([\w$]+)", ptx)
    assert mangled is not None
    # Shared arrays are declared in an order that differs between processes, and changes the code.
    in_order = iter(sorted(_SHARED_ARRAYS.findall(ptx)))
    ptx = _SHARED_ARRAYS.sub(lambda _: next(in_order), ptx)
    return _ENVIRONMENTS.sub("", ptx).replace(mangled[1], entry)


def _refuse_wide_integers(name: str, modules: list[str]) -> None:
    """Raise if the IR has integers of more than 64 bits.

    NVVM accepts them but miscompiles some, such as the low word of `~(1 << k)` for k >= 64.
    """
    widest = max(int(width) for text in modules for width in set(_INTEGER_TYPE.findall(text)))
    if widest > 64:
        raise VicinalError(f"{name} uses {widest}-bit integers, which are not safe on a GPU")
