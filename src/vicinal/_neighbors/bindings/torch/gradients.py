"""The derivatives of vectors and distances in PyTorch, from the two operators of a result's pairs.

An eager call does no work for them until the backward pass. A traced one calls the operator.
"""

from typing import Any

import torch

from ...._arrays import torch_compat
from ...._arrays.host import as_floats
from ...._arrays.torch import TORCH
from ...operations.first_order import Variables
from ...operations.gradients import composed_vectors, differentiable_distances, has_direction
from ...results.pair_rows import pair_rows
from .vector_operators import are_plain, host_views, to_vectors, transposed, transposed_on_host


def add_vector_derivatives(result: Any, variables: Variables, selective_rebuild: bool) -> None:
    positions, cell = variables.positions, variables.cell
    if cell is not None and not isinstance(cell, torch.Tensor):
        if result.vectors is not None and result.distances is None:
            cell = None  # no derivative depends on its values
        else:
            if not (torch.compiler.is_dynamo_compiling() or isinstance(cell, (list, tuple))):
                cell = as_floats("cell", cell).tolist()
            real = torch.float64 if positions.is_cpu or positions.is_cuda else result._padding.dtype
            cell = torch.as_tensor(cell, dtype=real, device=positions.device)
    # A selective rebuild keeps distances that the positions no longer give.
    if variables.traced or selective_rebuild or torch_compat.may_be_in_forward_mode():
        if torch_compat.is_functionalizing():
            vectors = composed_vectors(TORCH, result, positions, cell)
        else:
            vectors = pair_vectors(result, positions, cell, result.vectors)
        distances = None
        if result.distances is not None:
            distances = differentiable_distances(TORCH, result.distances, vectors)
    else:
        vectors, distances = _Measures.apply(positions, cell, result)
    if result.vectors is not None:
        result._set("vectors", vectors)
    if distances is not None:
        result._set("distances", distances)


def pair_vectors(result: Any, positions: Any, cell: Any, written: Any = None) -> Any:
    operands = _operands(positions, cell, result._padding.dtype)
    return to_vectors(*operands, written, *pair_rows(result))


def _operands(positions: Any, cell: Any, real: torch.dtype) -> tuple[Any, Any]:
    if cell is not None:
        cell = cell if cell.is_floating_point() else cell.to(real)
        cell = cell if cell.ndim == 3 else cell[None]
    return positions.to(real), cell


class _Measures(torch.autograd.Function):
    """The forward pass does no work, as the search has written the values."""

    @staticmethod
    def forward(ctx: Any, positions: Any, cell: Any, result: Any) -> Any:
        vectors = None if result.vectors is None else result.vectors.detach()
        distances, geometry = None, (None,) * 4
        if result.distances is not None:
            if cell is not None and cell.is_inference():
                cell = cell.clone()
            distances = result.distances.detach()
            geometry = positions, cell, vectors, distances
        ctx.atoms, ctx.cell_shape = positions.shape[0], None if cell is None else cell.shape
        ctx.save_for_backward(*geometry, *pair_rows(result))
        ctx.set_materialize_grads(False)
        return vectors, distances

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # by compiled autograd
            return torch.compiler.disable(_Measures.backward)(ctx, *grads)
        (by_vector, by_distance), (wants_positions, wants_cell, _) = grads, ctx.needs_input_grad
        if by_vector is None and by_distance is None:
            return None, None, None
        positions, cell, vectors, distances, *rows = ctx.saved_tensors
        cells = ctx.cell_shape[:-2].numel() if wants_cell else 0
        if by_distance is None:
            sums = transposed(by_vector, ctx.atoms, cells, *rows)
        elif not (torch.is_grad_enabled() or TORCH.on_gpu(by_distance)) and are_plain(grads):
            # Nothing will differentiate this pass, so one kernel can do it all.
            from ...cpu.gradients import DistanceGradient

            fused = DistanceGradient(*host_views(by_distance, distances, positions, cell))
            shapes = (ctx.atoms, 3), (cells, 3, 3)
            sums = transposed_on_host(rows, by_vector, shapes, distances, fused)
        else:
            if vectors is None:
                vectors = to_vectors(*_operands(positions, cell, distances.dtype), None, *rows)
            apart = has_direction(distances)[..., None]
            directions = vectors.where(apart, 0.0) / distances[..., None].where(apart, 1.0)
            along = directions * by_distance[..., None]
            total = along if by_vector is None else by_vector + along
            sums = transposed(total, ctx.atoms, cells, *rows)
        by_cell = sums[1].reshape(ctx.cell_shape) if wants_cell else None
        return sums[0] if wants_positions else None, by_cell, None
