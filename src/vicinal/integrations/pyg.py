"""Radius graphs for PyTorch Geometric, open or periodic, with no limit on the neighbors."""

from __future__ import annotations

from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

import vicinal

__all__ = ["RadiusGraph", "RadiusInteractionGraph", "radius_graph"]

_FLOWS = ("source_to_target", "target_to_source")


@overload
def radius_graph(
    x: Tensor, r: float, batch: Tensor | None = ..., loop: bool = ...,
    max_num_neighbors: int | None = ..., flow: str = ..., num_workers: int = ...,
    batch_size: int | None = ..., *, cell: Any = ..., pbc: Any = ...,
    return_shifts: Literal[False] = ...,
) -> Tensor: ...  # fmt: skip
@overload
def radius_graph(
    x: Tensor, r: float, batch: Tensor | None = ..., loop: bool = ...,
    max_num_neighbors: int | None = ..., flow: str = ..., num_workers: int = ...,
    batch_size: int | None = ..., *, cell: Any = ..., pbc: Any = ...,
    return_shifts: Literal[True],
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = None,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    cell: Any = None,
    pbc: Any = None,
    return_shifts: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The edges shorter than `r`, in place of `torch_geometric.nn.radius_graph`.

    Leave `max_num_neighbors` at `None` for a potential, because dropping edges makes the energy
    discontinuous. With a `cell`, pass `return_shifts=True`: the edge vectors need the shifts.

    Args:
        x: `(N, 3)` positions. Without a cell, points in one or two dimensions will do too.
        r: the cutoff.
        batch: `(N,)`, the graph of each node.
        loop: also join each node to itself, unshifted.
        max_num_neighbors: keep only this many neighbors of each node, the nearest ones.
        flow: `"source_to_target"` gives edges `(j, i)` from a neighbor `j` to its node `i`, and
            `"target_to_source"` gives `(i, j)`.
        num_workers: unused; see `vicinal.set_num_threads`.
        batch_size: the number of graphs.
        cell: cell vectors as rows: `(3, 3)`, `(B, 3, 3)`, or `(3B, 3)` as a `Batch` holds them.
        pbc: a bool, `(3,)`, `(B, 3)` or `(3B,)`. By default all axes of a cell are periodic.
        return_shifts: also return the cell shifts `S`, `(E, 3)` in the dtype of `x`. In either
            flow the vector from the node to its neighbor is `x[j] - x[i] + S @ cell`.

    Returns:
        The `(2, E)` int64 `edge_index`, with one edge for each image of a neighbor.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.pyg import radius_graph
        >>> x = torch.tensor([[0.5, 0.0, 0.0], [3.5, 0.0, 0.0]])
        >>> radius_graph(x, 1.5).shape
        torch.Size([2, 0])
        >>> (j, i), shifts = radius_graph(x, 1.5, cell=4 * torch.eye(3), return_shifts=True)
        >>> (x[j] - x[i] + shifts @ (4 * torch.eye(3)))[:, 0].tolist()
        [-1.0, 1.0]
    """
    if flow not in _FLOWS:
        raise vicinal.InputError(f"flow must be one of {_FLOWS}, not {flow!r}")
    pairs = _search(
        x, r, batch, cell, pbc, max_num_neighbors, self_pairs=loop, num_systems=batch_size
    )
    edge_index = _edge_index(pairs, flow)
    return (edge_index, pairs.shifts.to(x.dtype)) if return_shifts else edge_index


class RadiusGraph(BaseTransform):  # type: ignore[misc]
    """In place of `torch_geometric.transforms.RadiusGraph`: sets `edge_index`, clears `edge_attr`.

    As a dataset's `pre_transform`, it builds each graph once. It also takes a `Batch`.

    The other arguments are those of `radius_graph`.

    Args:
        periodic: use `data.cell`, and `data.pbc` (three flags for each cell) if there is one.
            The shifts are stored as `data.edge_shift`.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from vicinal.integrations.pyg import RadiusGraph
        >>> crystal = Data(pos=torch.zeros(1, 3), cell=3.35 * torch.eye(3))
        >>> RadiusGraph(4.0, periodic=True)(crystal).edge_shift.shape
        torch.Size([6, 3])
    """

    def __init__(
        self,
        r: float,
        loop: bool = False,
        max_num_neighbors: int | None = None,
        flow: str = "source_to_target",
        num_workers: int = 1,
        *,
        periodic: bool = False,
    ) -> None:
        self.r = r
        self.loop = loop
        self.max_num_neighbors = max_num_neighbors
        self.flow = flow
        self.num_workers = num_workers
        self.periodic = periodic

    def forward(self, data: Data) -> Data:
        if data.pos is None:
            raise vicinal.InputError("RadiusGraph needs the positions in data.pos")
        cell, pbc = _cell_and_pbc_of(data) if self.periodic else (None, None)
        data.edge_index, shifts = radius_graph(
            data.pos, self.r, data.batch, self.loop, self.max_num_neighbors, self.flow,
            cell=cell, pbc=pbc, return_shifts=True,
        )  # fmt: skip
        data.edge_shift = shifts if self.periodic else None
        data.edge_attr = None
        return data

    def __repr__(self) -> str:
        # A dataset compares this text to tell whether its processed files are out of date.
        return (
            f"{type(self).__name__}(r={self.r}, loop={self.loop}, "
            f"max_num_neighbors={self.max_num_neighbors}, flow={self.flow!r}, "
            f"periodic={self.periodic})"
        )


class RadiusInteractionGraph(torch.nn.Module):
    """SchNet's `interaction_graph`. The arguments are those of `radius_graph`.

    Give it the same `cutoff` as the model.

    SchNet passes no cell, so a periodic batch needs an instance with its own `cell` and `pbc`.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.pyg import RadiusInteractionGraph
        >>> pos = torch.tensor([[0.0, 0.0, 0.0], [0.0, 0.0, 1.5]])
        >>> edge_index, lengths = RadiusInteractionGraph(cutoff=2.0)(pos, None)
        >>> edge_index.tolist(), lengths.tolist()
        ([[1, 0], [0, 1]], [1.5, 1.5])
    """

    def __init__(
        self,
        cutoff: float = 10.0,
        max_num_neighbors: int | None = None,
        *,
        cell: Any = None,
        pbc: Any = None,
    ) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.max_num_neighbors = max_num_neighbors
        self.cell = cell
        self.pbc = pbc

    def forward(self, pos: Tensor, batch: Tensor | None) -> tuple[Tensor, Tensor]:
        """The edges `(j, i)`, and their lengths, differentiable in the positions and the cell."""
        pairs = _search(
            pos, self.cutoff, batch, self.cell, self.pbc, self.max_num_neighbors, distances=True
        )
        return _edge_index(pairs, "source_to_target"), pairs.distances


def _search(
    x: Tensor,
    r: float,
    batch: Tensor | None,
    cell: Any,
    pbc: Any,
    limit: int | None,
    **options: Any,
) -> Any:
    if limit is not None:
        if limit < 1:
            raise vicinal.InputError(
                f"max_num_neighbors must be at least 1, or None for no limit, not {limit}"
            )
        # A huge number is PyG's way to say that there is no limit.
        options["nearest"] = limit if limit < 2**31 else None
    if cell is None:
        x = _in_three_dimensions(x)
    elif (cell := _as_array(cell)).ndim == 2 and len(cell) > 3:
        cell = _split_by_graph(cell)
    if pbc is not None and (pbc := _as_array(pbc)).ndim == 1 and len(pbc) > 3:
        pbc = _split_by_graph(pbc)
    batch = None if batch is None else batch.to(x.device)
    return vicinal.neighbor_list(x, r, cell, pbc, batch_idx=batch, **options)


def _edge_index(pairs: Any, flow: str) -> Tensor:
    rows = [pairs.j, pairs.i] if flow == "source_to_target" else [pairs.i, pairs.j]
    return torch.stack(rows).long()


def _in_three_dimensions(x: Tensor) -> Tensor:
    if x.ndim not in (1, 2) or (x.ndim == 2 and x.shape[1] > 3):
        raise vicinal.InputError(
            f"x must hold points in at most 3 dimensions, but has shape {tuple(x.shape)}; "
            "use torch_geometric.nn.radius_graph for a graph in feature space"
        )
    x = x[:, None] if x.ndim == 1 else x
    return x if x.shape[1] == 3 else torch.nn.functional.pad(x, (0, 3 - x.shape[1]))


def _as_array(value: Any) -> Any:
    return value if isinstance(value, Tensor) else np.asarray(value)


def _split_by_graph(joined: Any) -> Any:
    """A `Batch` concatenates the three rows of each graph. Undo that, if the shape allows."""
    return joined if len(joined) % 3 else joined.reshape(-1, 3, *joined.shape[1:])


def _cell_and_pbc_of(data: Data) -> tuple[Any, Any]:
    cell, pbc = getattr(data, "cell", None), getattr(data, "pbc", None)
    if cell is None:
        raise vicinal.InputError("RadiusGraph(periodic=True) needs the cell in data.cell")
    # One flag for each of three graphs would be mistaken for one flag for each axis.
    if pbc is not None and 3 * len(_as_array(pbc).reshape(-1)) != len(_as_array(cell).reshape(-1)):
        raise vicinal.InputError(
            f"data.pbc must hold three flags for each cell, but has shape "
            f"{tuple(_as_array(pbc).shape)} while data.cell has {tuple(_as_array(cell).shape)}"
        )
    return cell, pbc
