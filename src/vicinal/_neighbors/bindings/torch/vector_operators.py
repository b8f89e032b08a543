"""The map from positions and cells to vectors, and its transpose, as operators with derivatives.

Exported programs store the names of these operators and of their arguments, so a change to either
needs an operator of a new version beside the old one.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ...._arrays import torch_compat
from ...._arrays.host import BYTE, FLOAT32, FLOAT64
from ...._arrays.torch import TORCH
from ...._runtime import pool
from ...results.pair_rows import PairRows

Tensor = torch.Tensor
_ROWS = (
    "Tensor neighbors, Tensor shifts, Tensor counts, Tensor? ptr, Tensor? targets, "
    "Tensor? offsets, Tensor? labels, Tensor intact"
)
_ROW_COUNT = len(PairRows._fields)
_library = torch.library.Library("vicinal", "FRAGMENT")
# If the search has `written` the vectors, a copy of those is returned, with the map's derivatives.
_library.define(
    f"pair_vectors_v1(Tensor positions, Tensor? cells, Tensor? written, {_ROWS}) -> Tensor",
    tags=torch.Tag.pt2_compliant_tag,
)
_library.define(
    f"pair_vectors_transposed_v1(Tensor vectors, SymInt atoms, SymInt cells, {_ROWS})"
    " -> (Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
_TO_VECTORS = torch.ops.vicinal.pair_vectors_v1.default
_TRANSPOSED = torch.ops.vicinal.pair_vectors_transposed_v1.default


def to_vectors(*arguments: Any) -> Any:
    if not are_plain(arguments[:2]):
        return _TO_VECTORS(*arguments)
    return (_ToVectors.apply if _need_grad(arguments[:2]) else _to_vectors)(*arguments)


def transposed(*arguments: Any) -> Any:
    if not are_plain(arguments[:1]):
        return _TRANSPOSED(*arguments)
    return (_Transposed.apply if _need_grad(arguments[:1]) else _transposed)(*arguments)


def are_plain(values: Any) -> bool:
    """If so, a call may skip the dispatcher, which is slow and at first loads the compiler."""
    if torch_compat.may_be_recording() or torch_compat.may_be_in_forward_mode():
        return False
    return not any(
        each is not None and (TORCH.is_abstract(each) or torch_compat.may_be_batched(each))
        for each in values
    )


def _need_grad(values: Any) -> bool:
    return torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in values
    )


def _vector_shape(positions: Tensor, neighbors: Tensor) -> tuple[Any, ...]:
    return (*positions.shape[:-2], *neighbors.shape, 3)


def _sum_shapes(vectors: Tensor, atoms: Any, cells: Any, neighbors: Tensor) -> list[Any]:
    frames = vectors.shape[: vectors.ndim - neighbors.ndim - 1]
    return [(*frames, atoms, 3), (*frames, cells, 3, 3)]


def host_views(*tensors: Tensor | None) -> list[Any]:
    return [None if each is None else each.numpy(force=True) for each in tensors]


def _real(like: Tensor) -> np.dtype:
    return FLOAT32 if like.dtype == torch.float32 else FLOAT64


def _to_vectors(positions: Tensor, cells: Tensor | None, written: Tensor | None, *rows: Any) -> Any:
    shape = _vector_shape(positions, rows[0])
    if TORCH.on_gpu(positions):
        if written is not None:
            return written.clone(memory_format=torch.contiguous_format)
        return _launch(False, rows, (positions, cells), [shape], positions.shape[-2], 0)[0]
    from ...cpu.gradients import write_vectors

    vectors = pool.empty(shape, _real(positions))
    if written is None:
        with TORCH.team():
            write_vectors(PairRows(*host_views(*rows)), *host_views(positions, cells), vectors)  # type: ignore[call-arg]
    else:
        vectors[...] = written.numpy(force=True)
    return torch.from_numpy(vectors).to(positions.device)


def _transposed(vectors: Tensor, atoms: int, cells: int, *rows: Any) -> tuple[Tensor, ...]:
    shapes = _sum_shapes(vectors, atoms, cells, rows[0])
    if TORCH.on_gpu(vectors):
        return _launch(True, rows, (vectors,), shapes, atoms, cells)
    return transposed_on_host(rows, vectors, shapes, vectors)


def transposed_on_host(
    rows: Any, vectors: Tensor | None, shapes: Any, like: Tensor, of_distances: Any = None
) -> tuple[Tensor, ...]:
    from ...cpu.gradients import write_transposed

    by_atom, by_cell = (pool.empty(shape, _real(like)) for shape in shapes)
    given, *arrays = host_views(vectors, *rows)
    with TORCH.team():
        write_transposed(PairRows(*arrays), given, by_atom, by_cell, of_distances)
    return torch.from_numpy(by_atom).to(like.device), torch.from_numpy(by_cell).to(like.device)


def _launch(
    is_transposed: bool, rows: Any, inputs: Any, shapes: Any, atoms: int, cells: int
) -> tuple[Tensor, ...]:
    from ...._runtime.cuda.driver import Stream
    from ...cuda import gradients

    def views(tensors: Any) -> list[Any]:
        return [None if each is None else TORCH.gpu_view(each) for each in tensors]

    # PyTorch reuses memory in the order of the stream, so copies and scratch may go at once.
    like, words = inputs[0], gradients.scratch_words(atoms, cells, is_transposed)
    write: Any = gradients.write_transposed if is_transposed else gradients.write_vectors
    outputs = [TORCH.gpu_empty(shape, _real(like), like) for shape in shapes]
    scratch = TORCH.gpu_empty((8 * words,), BYTE, like)
    with Stream(*TORCH.gpu_stream(like)) as stream:
        write(stream, PairRows(*views(rows)), *views(inputs), *outputs, scratch)
    return tuple([each.owner for each in outputs])


@torch.library.register_fake(_TO_VECTORS, lib=_library)
def _fake_vectors(positions: Tensor, _cells: Any, _written: Any, *rows: Any) -> Tensor:
    return positions.new_empty(_vector_shape(positions, rows[0]))


@torch.library.register_fake(_TRANSPOSED, lib=_library)
def _fake_sums(vectors: Tensor, atoms: Any, cells: Any, *rows: Any) -> tuple[Tensor, ...]:
    return tuple(map(vectors.new_empty, _sum_shapes(vectors, atoms, cells, rows[0])))


def _mapped(operator: Any, info: Any, axes: Any, *arguments: Any) -> tuple[Any, Any]:
    """If the pairs are shared, as in a Hessian, one call serves all frames."""
    size, values = info.batch_size, len(arguments) - _ROW_COUNT
    given = list(zip(arguments, axes, strict=True))
    if all(axis is None for axis in axes[values:]):
        frames = [
            (a.expand(size, *a.shape) if axis is None else a.movedim(axis, 0))
            if isinstance(a, Tensor)
            else a
            for a, axis in given[:values]
        ]
        found = operator(*frames, *arguments[values:])
    else:
        each = [
            operator(*[a if axis is None else a.select(axis, k) for a, axis in given])
            for k in range(size)
        ]
        found = torch.stack(each) if operator is to_vectors else tuple(map(torch.stack, zip(*each)))  # noqa: B905
    return found, 0 if operator is to_vectors else (0, 0)


class _ToVectors(torch.autograd.Function):
    vmap = staticmethod(functools.partial(_mapped, to_vectors))

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return to_vectors(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        positions, cells, _, *rows = inputs
        ctx.atoms, ctx.cells = positions.shape[-2], None if cells is None else cells.shape[-3]
        ctx.save_for_backward(*rows)
        ctx.save_for_forward(*rows)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        has_cells = ctx.needs_input_grad[1]
        sums = transposed(grads[0], ctx.atoms, ctx.cells if has_cells else 0, *ctx.saved_tensors)
        return sums[0], sums[1] if has_cells else None, None, *[None] * _ROW_COUNT

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return to_vectors(tangents[0], tangents[1], None, *ctx.saved_tensors)


class _Transposed(torch.autograd.Function):
    vmap = staticmethod(functools.partial(_mapped, transposed))

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return transposed(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _, ctx.atoms, ctx.cells, *rows = inputs
        ctx.save_for_backward(*rows)
        ctx.save_for_forward(*rows)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return to_vectors(*grads, None, *ctx.saved_tensors), None, None, *[None] * _ROW_COUNT

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return transposed(tangents[0], ctx.atoms, ctx.cells, *ctx.saved_tensors)


def _register(operator: Any, kernel: Callable[..., Any], function: Any) -> None:
    """`register_autograd` would not serve `torch.func`, and would drop a tangent in silence."""

    def with_autograd(keys: Any, *arguments: Any) -> Any:
        values = [each for each in arguments[:2] if isinstance(each, Tensor)]
        has_tangent = any(forward_ad.unpack_dual(each).tangent is not None for each in values)
        if has_tangent or _need_grad(values):  # neither is true inside `forward`
            return function.apply(*arguments)
        return operator.redispatch(keys.remove(keys.highestPriorityTypeId()), *arguments)

    def in_transform(*arguments: Any) -> Any:
        return function.apply(*arguments)

    hidden = torch_compat.disable_dynamo  # or the compiler would enter them after a graph break
    _library.impl(operator, hidden(kernel), "CompositeExplicitAutograd")
    _library.impl(operator, hidden(with_autograd), "Autograd", with_keyset=True)
    _library.impl(operator, hidden(in_transform), "FuncTorchDynamicLayerFrontMode")


_register(_TO_VECTORS, _to_vectors, _ToVectors)
_register(_TRANSPOSED, _transposed, _Transposed)
