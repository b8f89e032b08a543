"""The two operators that stand for any operation in a PyTorch graph.

`search` returns the arrays of each output, and `search_into` overwrites those of an input. Exported
programs store these names. Neither has a derivative: `gradients.py` and `first_order.py` add those.
"""

from typing import Any

import torch

from ...._arrays import torch_compat
from ...._arrays.torch import TORCH
from ....errors import InputError
from ...inputs.batch import length, stacked_count
from ...inputs.options import Arguments
from ...operations.operation import Operation, Outputs
from ...results.fields import Extents
from ..host import run_compiled, store
from .encoding import decode

Tensors = list[torch.Tensor]
_CALL = "Tensor[] arrays, SymInt[] integers, float[] reals, str call"
# A checked search waits for the GPU, so `torch.compile` must keep it out of its CUDA graphs.
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe

_library = torch.library.Library("vicinal", "DEF")
_library.define(f"search({_CALL}) -> Tensor[]", tags=_TAGS)
_library.define(f"search_into({_CALL}, Tensor(a!)[] out) -> ()", tags=_TAGS)
# A decomposed program has lost the `detach` of the inputs, and PyTorch would warn of that.
_library.impl("search", torch.library.fallthrough_kernel, "Autograd")
search = torch.ops.vicinal.search.default
search_into = torch.ops.vicinal.search_into.default


def _run_on_gpu(operation: Operation) -> Outputs:
    from .. import gpu

    return gpu.run(TORCH, operation, resizes=False)


def _views(tensors: Tensors) -> list[Any]:
    return [TORCH.to_host("an argument", tensor) for tensor in tensors]


# Both are hidden from `torch.compile`, which would otherwise enter them after a graph break.
@torch.library.impl("vicinal::search", "default", lib=_library)
@torch_compat.disable_dynamo
def _search(arrays: Tensors, integers: list[int], reals: list[float], call: str) -> Tensors:
    if TORCH.on_gpu(arrays[0]):
        operation, _ = decode(arrays, integers, reals, call, [])
        outputs = _run_on_gpu(operation)
    else:
        operation, traced = decode(_views(arrays), integers, reals, call, [])
        outputs = run_compiled(operation, traced)
        for output, replaced in zip(outputs, operation.replaced_arrays(), strict=False):
            # An operator must not return its inputs.
            output.update({name: a.copy() for name, a in replaced.items() if output[name] is a})
        outputs = [TORCH.from_host(output, arrays[0], apart=True) for output in outputs]
    return [output[name] for output in outputs for name in operation.array_names if name in output]


@torch.library.impl("vicinal::search_into", "default", lib=_library)
@torch_compat.disable_dynamo
def _search_into(
    arrays: Tensors, integers: list[int], reals: list[float], call: str, out: Tensors
) -> None:
    if TORCH.on_gpu(arrays[0]):
        _run_on_gpu(decode(arrays, integers, reals, call, out)[0])
        TORCH.written(dict(enumerate(out)))
        return
    views = _views(out)
    operation, traced = decode(_views(arrays), integers, reals, call, views)
    buffers = operation.replaced_arrays()
    for output, output_buffers in zip(run_compiled(operation, traced), buffers, strict=True):
        store(output, output_buffers)
    TORCH.written(dict(enumerate(out)), dict(enumerate(views)))


@torch.library.register_fake("vicinal::search", lib=_library)
def _search_shapes(arrays: Tensors, integers: list[int], reals: list[float], call: str) -> Tensors:
    """Wrong shapes are refused later, when the operator runs, with the usual messages."""
    operation, _ = decode(arrays, integers, reals, call, [])
    arguments, positions = operation.arguments, operation.positions
    # PyTorch refuses an unknown size that appears in no output.
    systems = _count_systems(arguments) if operation.has_system_axis else 1
    atoms = length(positions)
    rows = atoms
    if "queries" in arguments:  # which count as further atoms
        rows = length(arguments["queries"])
        atoms = atoms + rows
    if "targets" in arguments:
        rows = length(arguments["targets"])
    real = torch.float32 if positions.dtype == torch.float32 else torch.float64
    tensors = []
    for index, size in enumerate(operation.declared_sizes(systems)):
        extents = Extents(_unknown_size() if size is None else size, rows, atoms, systems)
        for shape, kind in operation.output_shapes(index, extents).values():
            tensors.append(positions.new_empty(shape, dtype=TORCH.dtype_of(kind, real)))
    return tensors


@torch.library.register_fake("vicinal::search_into", lib=_library)
def _search_into_shapes(*_arguments: Any) -> None:
    return None


def _unknown_size() -> Any:
    return torch.library.get_ctx().new_dynamic_size()


def _count_systems(arguments: Arguments) -> Any:
    if "batch_ptr" in arguments:
        count = length(arguments["batch_ptr"]) - 1
        # An exported program would assume that a count made from a symbol is never 1.
        return (
            _unknown_size() if torch.compiler.is_exporting() and type(count) is not int else count
        )
    if "batch_idx" not in arguments:
        return 1
    count = arguments.get("num_systems")
    if count is None:
        count = stacked_count(arguments.get("cell"), arguments.get("pbc"))
    return _unknown_size() if count is None else count


def _select(tensors: Tensors, axes: list[int | None], index: int) -> Tensors:
    return [t if a is None else t.select(a, index) for t, a in zip(tensors, axes, strict=True)]


@torch.library.register_vmap("vicinal::search", lib=_library)
def _search_each(
    info: Any, axes: Any, arrays: Tensors, integers: list[int], reals: list[float], call: str
) -> tuple[Tensors, list[int]]:
    missing = decode(arrays, integers, reals, call, [])[0].missing_size()
    if missing is not None:
        raise InputError("under vmap the results need one shape", f"pass {missing}=")
    if info.batch_size == 0:
        raise InputError("vmap over an empty axis leaves nothing to search")
    found = [
        search(_select(arrays, axes[0], k), integers, reals, call) for k in range(info.batch_size)
    ]
    stacked = []
    for parts in zip(*found, strict=True):
        if not torch.compiler.is_compiling() and len({part.shape for part in parts}) > 1:
            raise InputError(
                "under vmap the results need one shape",
                "pass num_systems=, and segments of one sum",
            )
        stacked.append(torch.stack(parts))
    return stacked, [0] * len(stacked)


@torch.library.register_vmap("vicinal::search_into", lib=_library)
def _search_into_each(
    info: Any,
    axes: Any,
    arrays: Tensors,
    integers: list[int],
    reals: list[float],
    call: str,
    out: Tensors,
) -> tuple[None, None]:
    if any(axis != 0 for axis in axes[4]):
        raise InputError("under vmap, out must be mapped along its first axis, as vmap returns it")
    for k in range(info.batch_size):
        search_into(_select(arrays, axes[0], k), integers, reals, call, _select(out, axes[4], k))
    return None, None
