"""A neighbor list for TorchSim's models: `Model(..., neighbor_list_fn=neighbor_list_fn)`."""

from __future__ import annotations

from torch import Tensor

import vicinal

__all__ = ["neighbor_list_fn"]


def neighbor_list_fn(
    positions: Tensor,
    cell: Tensor,
    pbc: Tensor,
    cutoff: float,
    system_idx: Tensor,
    *,
    self_interaction: bool = False,
    max_neighbors: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The full neighbor list of a batch, in place of `torch_sim.neighbors.torchsim_nl`.

    Pass it as `neighbor_list_fn=` to a model, which then calls it with its own cutoff. If you call
    it yourself, pass a state's `row_vector_cell`, because its `cell` holds the vectors as columns.

    Args:
        positions: `(N, 3)`, wrapped or not.
        cell: `(B, 3, 3)`, with the cell vectors as rows: a state's `row_vector_cell`.
        pbc: `(B, 3)`, or `(3,)` for all systems.
        cutoff: a length.
        system_idx: `(N,)`, the system of each atom.
        self_interaction: also list each atom with itself, unshifted.
        max_neighbors: unused. It sizes a buffer of TorchSim's; this list is always complete.

    Returns:
        The atoms `(i, j)` as a `(2, P)` int64 tensor, the system of each pair, and the `(P, 3)`
        cell shifts of `j` in the dtype of the cell.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.torch_sim import neighbor_list_fn
        >>> cells = torch.stack([3.0 * torch.eye(3), 5.0 * torch.eye(3)])
        >>> pbc = torch.ones(3, dtype=torch.bool)
        >>> pairs, systems, shifts = neighbor_list_fn(
        ...     torch.zeros(2, 3), cells, pbc, 4.0, system_idx=torch.tensor([0, 1])
        ... )
        >>> systems.tolist()
        [0, 0, 0, 0, 0, 0]
    """
    pairs = vicinal.neighbor_list(
        positions, cutoff, cell, pbc, batch_idx=system_idx, self_pairs=self_interaction
    )
    mapping = pairs.edge_index
    return mapping, system_idx[mapping[0]], pairs.shifts.to(cell.dtype)
