"""Every private name of PyTorch that vicinal uses, each with a fallback on the public API.

A new PyTorch may rename any of them. Calls then take a slower route and give the same answers.
"""

import pkgutil
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

# The names that were looked up, and what each one is; `None` if this PyTorch lacks it.
PRIVATE_NAMES: dict[str, Any] = {}


def _private(name: str) -> Any:
    try:
        PRIVATE_NAMES[name] = pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        PRIVATE_NAMES[name] = None
    return PRIVATE_NAMES[name]


_dispatch_modes = _private("torch._C:_len_torch_dispatch_stack")
_function_modes = _private("torch._C:_len_torch_function_stack")
_pre_dispatch_modes = _private("torch._ops:_len_torch_dispatch_stack_pre_dispatch")
_transforms_active = _private("torch._C:_are_functorch_transforms_active")
_jit_tracing = _private("torch._C:_is_tracing")
_frame_compiler = _private("torch._C:_dynamo.eval_frame.get_eval_frame_callback")
_SEES_ALL_TRACERS = None not in PRIVATE_NAMES.values()

_HAS_FORWARD_LEVEL = _private("torch.autograd.forward_ad:_current_level") is not None
_is_legacy_batched = _private("torch._C:_functorch.is_legacy_batchedtensor")
_transforms = _private("torch._C:_functorch.get_interpreter_stack")
LIBRARY = _private("torch._C:__file__")  # through which its OpenMP runtime is found
_assert_async = _private("torch:_assert_async")
_raw_stream = _private("torch._C:_cuda_getCurrentRawStream") if torch.version.cuda else None
# The public function imports the compiler at once, which takes seconds.
disable_dynamo = _private("torch:_disable_dynamo") or torch.compiler.disable
# This has no public counterpart. Without it, a mapped or exported function can return the arrays
# of a result, but PyTorch refuses the result as a whole.
pytree = _private("torch.utils:_pytree")


def is_recording() -> bool:
    """Whether a compiler, a tracer or a `torch.func` transform is known to be active."""
    if not _SEES_ALL_TRACERS:
        return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined]
    return may_be_recording()


def may_be_recording() -> bool:
    """If so, a search must run as an operator, or a trace would keep its result as a constant."""
    return bool(
        is_dynamo_compiling()
        or not _SEES_ALL_TRACERS
        or _dispatch_modes()
        or _transforms_active()
        or _jit_tracing()
        or _frame_compiler()
        or (_function_modes() and _pre_dispatch_modes())
    )


def may_be_in_transform() -> bool:
    """Whether a `torch.func` transform, such as `grad` or `vmap`, may be active."""
    return not _SEES_ALL_TRACERS or bool(_transforms_active())


def is_functionalizing() -> bool:
    """Whether `torch.func.functionalize` is known to be active. It refuses any `Function`."""
    if is_dynamo_compiling() or _transforms is None:
        return False
    return any(each.key().name == "Functionalize" for each in _transforms() or ())


def may_be_in_forward_mode() -> bool:
    if _HAS_FORWARD_LEVEL:
        return forward_ad._current_level >= 0
    if is_dynamo_compiling():
        return True
    try:
        forward_ad.make_dual(torch.zeros(()), torch.zeros(()))
    except RuntimeError:  # there is no level to make it in
        return False
    return True


def may_be_batched(grad: torch.Tensor) -> bool:
    """Whether this may stand for many gradients, as with `is_grads_batched=True`."""
    return not _SEES_ALL_TRACERS or _is_legacy_batched is None or bool(_is_legacy_batched(grad))


def current_stream(ordinal: int) -> int:
    """The handle of a device's current stream. The fallback builds a `Stream` object first."""
    if _raw_stream is not None:
        return int(_raw_stream(ordinal))
    return int(torch.cuda.current_stream(ordinal).cuda_stream)


def assert_async(condition: torch.Tensor, message: str) -> None:
    """Fail where the condition is false. The fallback waits for the device to tell."""
    if _assert_async is not None:
        _assert_async(condition, message)
    elif not condition:
        raise RuntimeError(message)
