"""Kernels: compiled on first use, kept on disk, and callable from Python or from each other."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from llvmlite.binding import ffi
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from ..functions import is_packaged
from ..safety import hold_during_fork, interrupts_deferred, without_locks
from . import cache
from .native import INT64, element_address, numba_type
from .pipeline import compile_function, register_helper

Function = TypeVar("Function", bound=Callable[..., Any])

# LLVM's lock is also taken outside a compilation, for an address or by a finalizer.
hold_during_fork(global_compiler_lock, ffi.lib._lock)


def helper(function: Function) -> Function:
    """Let kernels call a plain function, which they inline. Python can still call it as before."""
    register_helper(function)
    return function


@without_locks
class Kernel:
    """A function compiled for the types in its annotations.

    `run` calls it from Python without the GIL, with arrays for spans and addresses for structs.
    `address` lets another kernel `call` it, so that optional parts are compiled only when used.
    With `is_callback`, `callback` is its address for C code.
    """

    def __init__(self, function: Callable[..., Any], is_callback: bool = False) -> None:
        self._function, self.name, self._is_callback = function, function.__name__, is_callback

    @functools.cached_property
    def run(self) -> Callable[..., Any]:
        return cast(Callable[..., Any], self._compiled.entry_point)

    @functools.cached_property
    def address(self) -> int:
        compiled = self._compiled
        return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

    @functools.cached_property
    def callback(self) -> int:
        compiled = self._compiled
        name = compiled.fndesc.llvm_cfunc_wrapper_name
        return int(compiled.library.get_pointer_to_function(name))

    @functools.cached_property
    def _compiled(self) -> Any:
        name = f"{self._function.__module__}.{self.name}"
        cached = is_packaged(self._function)
        with global_compiler_lock, interrupts_deferred():
            # Another thread may have compiled it meanwhile. Replacing that result would free
            # machine code that is running.
            compiled = vars(self).get("_compiled") or (cache.load(name) if cached else None)
            if compiled is None:
                if cached:
                    announce_compilation()
                *parameters, result = map(numba_type, self._function.__annotations__.values())
                compiled = compile_function(
                    self._function,
                    tuple(parameters),
                    result,
                    is_helper=False,
                    for_c=self._is_callback,
                )
                if cached:
                    cache.save(name, compiled)
            vars(self)["_compiled"] = compiled
        return compiled


kernel, callback_kernel = Kernel, functools.partial(Kernel, is_callback=True)


_is_quiet = False


def keep_quiet() -> None:
    """Turn off the notice of `announce_compilation`."""
    global _is_quiet
    _is_quiet = True


def announce_compilation() -> None:
    """Tell a user at a terminal, once, why the call takes long."""
    if not _is_quiet and sys.stderr is not None and sys.stderr.isatty():
        print("vicinal: compiling kernels; later runs reuse them", file=sys.stderr, flush=True)
    keep_quiet()


@intrinsic
def call(_context: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at `address`, which must take these arguments.

    The kernel must return an integer or `None`. If it returns `None`, the result here is undefined.
    """
    parameters = [types.unliteral(argument) for argument in arguments]

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(types.int64, parameters)
        function = builder.inttoptr(args[0], function_type.as_pointer())
        values = [builder.extract_value(args[1], k) for k in range(len(parameters))]
        status, result = convention.call_function(
            builder, function, types.int64, parameters, values
        )
        with builder.if_then(status.is_error, likely=False):  # a pair function may raise
            convention.return_status_propagate(builder, status)
        return result

    return types.int64(types.int64, arguments), emit


def _define_atomic(operation: str) -> Any:
    @intrinsic
    def atomic(_context: Any, counters: Any, index: Any, amount: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            address = element_address(context, builder, counters, args[0], args[1])
            pointer = builder.bitcast(address, ir.PointerType(INT64))
            return builder.atomic_rmw(operation, pointer, args[2], "monotonic")

        return types.int64(counters, types.int64, types.int64), emit

    return atomic


# Atomic updates of an int64 span. They take `(counters, index, amount)` and return the old value.
fetch_add, fetch_max = _define_atomic("add"), _define_atomic("max")


@intrinsic
def bits_of(_context: Any, value: Any) -> Any:
    """The bit pattern of a float64, as an int64."""
    return types.int64(types.float64), lambda _c, builder, _s, args: builder.bitcast(args[0], INT64)


@intrinsic
def float_of(_context: Any, bits: Any) -> Any:
    """The reverse of `bits_of`."""
    double = ir.DoubleType()
    return types.float64(types.int64), lambda _c, builder, _s, args: builder.bitcast(*args, double)


@intrinsic
def fused(_context: Any, first: Any, second: Any, term: Any) -> Any:
    """`first * second + term`, as a fused multiply-add if the CPU has one."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = args[0].type
        name = "llvm.fmuladd." + (f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64")
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind] * 3), name
        )
        return builder.call(function, args)

    kind = types.float64 if isinstance(first, types.Number) else first  # or `doubles.py`'s lanes
    return kind(kind, kind, kind), emit


@intrinsic
def floor(_context: Any, value: Any) -> Any:
    """Like `math.floor`, but the result stays a float64, so it cannot overflow."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.call(builder.module.declare_intrinsic("llvm.floor", [ir.DoubleType()]), args)

    return types.float64(types.float64), emit


@intrinsic
def product(_context: Any, first: Any, second: Any) -> Any:
    """`first * second`, never fused with a later addition. A GPU would fuse a plain product."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fmul(*args)

    is_number = isinstance(first, (types.Number, types.Boolean))
    kind = types.float64 if is_number else first  # or the lanes of `doubles.py`
    return kind(kind, kind), emit


@intrinsic
def accumulate(_context: Any, total: Any, term: Any) -> Any:
    """`total + term`, in a sum that LLVM may reorder so as to vectorize its loop.

    The order is fixed when the kernel is compiled, so the sum is the same in every run.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=("reassoc", "nsz"))

    return types.float64(types.float64, types.float64), emit
