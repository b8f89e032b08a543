"""The two operators that stand for a search in a PyTorch graph.

`search` returns the arrays of each cutoff's result, and `search_into` overwrites those of `out`.
The procedures of `procedures.py` go the same way. Neither operator has a derivative:
`torch_gradients.py` adds that around them.
"""

from typing import Any

import torch

from ..._arrays.torch import TORCH
from ...errors import InputError
from ..batch import length, stacked_count
from ..calls import Arguments, choices
from ..fields import FIELDS, Extents, field_shapes
from ..procedures import REFRESH, output_shapes
from .arguments import as_list, present_arrays
from .host import HostArrays, run_compiled, run_compiled_procedure, store
from .stand_ins import result_names
from .torch_encoding import decode

Tensors = list[torch.Tensor]
_CALL = "Tensor[] arrays, SymInt[] integers, float[] reals, str call"
# A checked search waits for the GPU, so `torch.compile` must keep it out of its CUDA graphs.
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe

# After a graph break `torch.compile` would try to compile the search's own Python.
_untraced: Any = torch._disable_dynamo  # type: ignore[attr-defined]
_library = torch.library.Library("vicinal", "DEF")
_library.define(f"search({_CALL}) -> Tensor[]", tags=_TAGS)
_library.define(f"search_into({_CALL}, Tensor(a!)[] out) -> ()", tags=_TAGS)
search = torch.ops.vicinal.search.default
search_into = torch.ops.vicinal.search_into.default


def _on_gpu(kind: Any, arguments: Arguments, inplace: bool) -> list[dict[str, torch.Tensor]]:
    from . import gpu

    if isinstance(kind, str):
        return [gpu.run(TORCH, kind, inplace, arguments)]
    return gpu.search_arrays(TORCH, kind, arguments, resizes=False)[0]


def _on_host(kind: Any, arguments: Arguments, traced: Any) -> list[HostArrays]:
    if isinstance(kind, str):
        return [run_compiled_procedure(kind, arguments, traced)]
    return run_compiled(kind, arguments, traced)


def _views(tensors: Tensors) -> list[Any]:
    return [TORCH.to_host("an argument", tensor) for tensor in tensors]


@torch.library.impl("vicinal::search", "default", lib=_library)
@_untraced
def _search(arrays: Tensors, integers: list[int], reals: list[float], call: str) -> Tensors:
    on_gpu = TORCH.on_gpu(arrays[0])
    kind, arguments, traced = decode(
        arrays if on_gpu else _views(arrays), integers, reals, call, []
    )
    if on_gpu:
        results = _on_gpu(kind, arguments, False)
    else:
        found = _on_host(kind, arguments, traced)
        for name, array in arguments["candidates"].items() if kind == REFRESH else ():
            if found[0][name] is array:  # an operator must not return its inputs
                found[0][name] = array.copy()
        results = [TORCH.from_host(each, arrays[0]) for each in found]
    if isinstance(kind, str):
        return [results[0][name] for name in output_shapes(kind, arguments, 0, 0)]
    return [result[name] for result in results for name in FIELDS if name in result]


@torch.library.impl("vicinal::search_into", "default", lib=_library)
@_untraced
def _search_into(
    arrays: Tensors, integers: list[int], reals: list[float], call: str, out: Tensors
) -> None:
    if TORCH.on_gpu(arrays[0]):
        _on_gpu(*decode(arrays, integers, reals, call, out)[:2], True)
        TORCH.written(dict(enumerate(out)))
        return
    views = _views(out)
    kind, arguments, traced = decode(_views(arrays), integers, reals, call, views)
    if kind == REFRESH:
        buffers = [arguments["candidates"]]
    else:
        buffers = [present_arrays(each) for each in as_list(arguments["out"])]
    for found, each in zip(_on_host(kind, arguments, traced), buffers, strict=True):
        store(found, each)
    TORCH.written(dict(enumerate(out)), dict(enumerate(views)))


@torch.library.register_fake("vicinal::search", lib=_library)
def _search_shapes(arrays: Tensors, integers: list[int], reals: list[float], call: str) -> Tensors:
    """Wrong shapes are refused when the operator runs, with the usual messages."""
    matrix, arguments, _ = decode(arrays, integers, reals, call, [])
    positions = arguments["positions"]
    atoms, systems = length(positions), _systems(arguments)
    rows = length(arguments["targets"]) if "targets" in arguments else atoms
    real = torch.float32 if positions.dtype == torch.float32 else torch.float64
    if isinstance(matrix, str):
        shapes = output_shapes(matrix, arguments, atoms, systems).values()
        return [positions.new_empty(s, dtype=TORCH.dtype_of(kind, real)) for s, kind in shapes]
    tensors = []
    for size, segments, _ in choices(matrix, arguments):
        if isinstance(segments, (tuple, list)):
            size = sum(segments)
        elif size is None:
            fixed = segments is not None and not isinstance(segments, torch.Tensor)
            size = segments * systems if fixed else _unknown_size()
        names = result_names(arguments, matrix, segments, None)
        for name, shape in field_shapes(names, Extents(size, rows, atoms, systems)).items():
            tensors.append(positions.new_empty(shape, dtype=TORCH.dtype_of(FIELDS[name][1], real)))
    return tensors


@torch.library.register_fake("vicinal::search_into", lib=_library)
def _search_into_shapes(*_arguments: Any) -> None:
    return None


def _unknown_size() -> Any:
    return torch.library.get_ctx().new_dynamic_size()


def _systems(arguments: Arguments) -> Any:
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


def _one(tensors: Tensors, axes: list[int | None], index: int) -> Tensors:
    return [t if a is None else t.select(a, index) for t, a in zip(tensors, axes, strict=True)]


@torch.library.register_vmap("vicinal::search", lib=_library)
def _search_each(
    info: Any, axes: Any, arrays: Tensors, integers: list[int], reals: list[float], call: str
) -> tuple[Tensors, list[int]]:
    matrix, arguments, _ = decode(arrays, integers, reals, call, [])
    chosen = () if isinstance(matrix, str) else choices(matrix, arguments)
    if any(size is None and segments is None for size, segments, _ in chosen):
        name = "width" if matrix else "capacity"
        raise InputError(f"under vmap the results need one shape; pass {name}=")
    if info.batch_size == 0:
        raise InputError("vmap over an empty axis leaves nothing to search")
    found = [
        search(_one(arrays, axes[0], k), integers, reals, call) for k in range(info.batch_size)
    ]
    stacked = []
    for parts in zip(*found, strict=True):
        if not torch.compiler.is_compiling() and len({part.shape for part in parts}) > 1:
            raise InputError(
                "under vmap the results need one shape; pass num_systems=, and segments of one sum"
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
        search_into(_one(arrays, axes[0], k), integers, reals, call, _one(out, axes[4], k))
    return None, None
