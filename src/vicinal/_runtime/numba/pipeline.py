"""A shorter pipeline for Numba's compiler, which halves the time to compile a kernel.

Numba optimises every function and makes machine code of it, then does so again in each caller.
A helper here stays unoptimised IR until it is inlined into a kernel. The passes for closures,
array expressions and object mode, which kernels do not use, are left out.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from ..safety import deliver_interrupt

HELPERS: set[Callable[..., Any]] = set()
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("vicinal")
        for step in _PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]


class _HelperLibrary(JITCodeLibrary):
    """Holds a helper's IR, without optimizing it or making machine code."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_function(
    function: Callable[..., Any],
    parameters: tuple[Any, ...],
    result: Any,
    *,
    is_helper: bool,
    for_c: bool = False,
) -> Any:
    """Numba's compile result for a function. With `result=None` its type is inferred."""
    deliver_interrupt()
    # Fastmath stays off. It would fuse multiplications with additions, and so change the rounding
    # in the float64 test that defines a pair.
    flags = compiler.Flags()
    flags.nrt = False  # kernels never allocate
    flags.error_model = "numpy"
    flags.no_cfunc_wrapper = not for_c
    flags.release_gil = not is_helper
    flags.no_compile = flags.no_cpython_wrapper = flags.forceinline = is_helper
    target = cpu_target.target_context
    library = _HelperLibrary(target.codegen(), function.__name__) if is_helper else None
    return compiler.compile_extra(
        cpu_target.typing_context,
        target,
        function,
        parameters,
        result,
        flags,
        {},
        library,
        _Pipeline,
    )


def register_helper(function: Callable[..., Any]) -> None:
    """Make a plain function callable, with positional arguments, from compiled code."""

    @functools.cache
    def compiled(parameters: tuple[Any, ...]) -> Any:
        return compile_function(function, parameters, None, is_helper=True)

    class _Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return None if keywords else compiled(tuple(map(types.unliteral, arguments))).signature

    infer_global(function, types.Function(_Template))
    HELPERS.add(function)

    @lower_builtin(function, types.VarArg(types.Any))
    def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = compiled(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)
