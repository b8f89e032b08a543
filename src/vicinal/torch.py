"""The search for TorchScript, the operators that saved programs call, and datasets for training.

Import this module before `torch.jit.load`, `torch.export.load` or `aoti_load_package`.
"""

# Parts of `torch.jit` and `torch.library` have no annotations, or are not marked as exported.
# mypy: disable-error-code="attr-defined,no-untyped-call"

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._arrays.scalars import as_count, as_length, as_switch
from ._datasets.training import ShardSampler, StructureDataset
from ._neighbors import api
from ._neighbors.bindings.torch import compiled_zeros, operators, vector_operators  # noqa: F401
from ._neighbors.inputs.cutoffs import read_length
from ._neighbors.inputs.request import read_sort
from ._runtime.pickles import publish as _publish

__all__ = ["NeighborList", "Pairs", "ShardSampler", "StructureDataset", "neighbor_list"]

_publish(__name__, ShardSampler, StructureDataset)

# Saved TorchScript files store this name and these arguments, so a change to either needs an
# operator of a new version beside the old one.
_library = torch.library.Library("vicinal", "FRAGMENT")
_library.define(
    "neighbor_list_v1(Tensor positions, float cutoff, Tensor? cell, Tensor? pbc, "
    "Tensor? batch_ptr, Tensor? batch_idx, Tensor? queries, Tensor? query_ptr, Tensor? query_idx, "
    "Tensor? targets, Tensor? exclude, bool half, bool self_pairs, str sort, "
    "int? nearest, float? tie_tolerance, int? capacity)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
)

# An operator's argument cannot be either a bool or a string, so `sort` is passed as its text.
_SWITCHES = {"False": False, "True": True}


class Pairs(NamedTuple):
    """The arrays of a `vicinal.NeighborList` as a named tuple, which TorchScript understands.

    Attributes:
        i, j: `(P,)` int64 atom indices.
        shifts: `(P, 3)` int32 cell shifts.
        vectors: `(P, 3)`, with derivatives of any order in the positions and the cell.
        distances: `(P,)` their lengths, with derivatives too.
        ptr: `(rows + 1,)` int64 offsets of the rows. With a `capacity`, the slots from `ptr[-1]`
            on are padding.

    Examples:
        >>> import torch
        >>> import vicinal.torch
        >>> pairs = vicinal.torch.neighbor_list(torch.eye(3), 1.5, half=True)
        >>> pairs.i.tolist(), pairs.ptr.tolist()
        ([0, 0, 1], [0, 2, 3, 3])
    """

    i: Tensor
    j: Tensor
    shifts: Tensor
    vectors: Tensor
    distances: Tensor
    ptr: Tensor


def neighbor_list(
    positions: Tensor,
    cutoff: float,
    cell: Tensor | None = None,
    pbc: Tensor | None = None,
    batch_ptr: Tensor | None = None,
    batch_idx: Tensor | None = None,
    queries: Tensor | None = None,
    query_ptr: Tensor | None = None,
    query_idx: Tensor | None = None,
    targets: Tensor | None = None,
    exclude: Tensor | None = None,
    half: bool = False,
    self_pairs: bool = False,
    sort: bool | str = False,
    nearest: int | None = None,
    tie_tolerance: float | None = None,
    capacity: int | None = None,
) -> Pairs:
    """`vicinal.neighbor_list` for functions and classes that TorchScript compiles.

    The arguments mean the same as there. In a `torch.nn.Module`, `NeighborList` is more convenient,
    and checks the options at once.

    Examples:
        >>> import torch
        >>> import vicinal.torch
        >>> search = torch.jit.script(vicinal.torch.neighbor_list)
        >>> search(torch.zeros(1, 3), 2.5, 2 * torch.eye(3)).distances.tolist()
        [2.0, 2.0, 2.0, 2.0, 2.0, 2.0]
    """
    arguments = (
        positions, cutoff, cell, pbc, batch_ptr, batch_idx, queries, query_ptr, query_idx, targets,
        exclude, half, self_pairs, str(sort), nearest, tie_tolerance, capacity,
    )  # fmt: skip
    if torch.jit.is_scripting():
        return Pairs(*torch.ops.vicinal.neighbor_list_v1(*arguments))
    else:
        search = torch.ops.vicinal.neighbor_list_v1 if torch.jit.is_tracing() else _search
        return Pairs(*search(*arguments))


class NeighborList(torch.nn.Module):
    """A search as a layer of a model, which `torch.jit.script` and `torch.jit.trace` accept.

    It also works eagerly, and under `torch.compile` and `torch.export`. A saved model calls back
    into Python for the search, so it runs only where vicinal is installed. The options mean the
    same as in `vicinal.neighbor_list`.

    Args:
        cutoff: one length, in the unit of the positions.

    Examples:
        >>> import torch
        >>> import vicinal.torch
        >>> search = torch.jit.script(vicinal.torch.NeighborList(3.0, half=True))
        >>> positions = torch.tensor([[0.5, 0.0, 0.0], [9.5, 0.0, 0.0]], requires_grad=True)
        >>> pairs = search(positions, 10 * torch.eye(3))
        >>> pairs.shifts.tolist(), pairs.distances.tolist()
        ([[-1, 0, 0]], [1.0])
        >>> torch.autograd.grad(pairs.distances.sum(), positions)[0][:, 0].tolist()
        [1.0, -1.0]
    """

    def __init__(
        self,
        cutoff: float,
        *,
        half: bool = False,
        self_pairs: bool = False,
        sort: bool | str = False,
        nearest: int | None = None,
        tie_tolerance: float | None = None,
        capacity: int | None = None,
    ) -> None:
        super().__init__()
        # TorchScript takes the type of each attribute from its value, so these become plain ones.
        self.cutoff = read_length("cutoff", cutoff, may_be_infinite=nearest is not None)
        self._half = as_switch("half", half)  # `half` itself is a method of every module
        self._self_pairs = as_switch("self_pairs", self_pairs)
        self._sort = read_sort(sort)
        self._nearest = None if nearest is None else as_count("nearest", nearest, least=1)
        self._capacity = None if capacity is None else as_count("capacity", capacity)
        if tie_tolerance is not None:
            tie_tolerance = as_length("tie_tolerance", tie_tolerance, zero_allowed=True)
        self._tie_tolerance = tie_tolerance

    def forward(
        self,
        positions: Tensor,
        cell: Tensor | None = None,
        pbc: Tensor | None = None,
        batch_ptr: Tensor | None = None,
        batch_idx: Tensor | None = None,
        queries: Tensor | None = None,
        query_ptr: Tensor | None = None,
        query_idx: Tensor | None = None,
        targets: Tensor | None = None,
        exclude: Tensor | None = None,
    ) -> Pairs:
        """The pairs. The arguments are those of `vicinal.neighbor_list`, as tensors.

        Examples:
            >>> import torch
            >>> import vicinal.torch
            >>> dimers = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 0, 0], [2, 0, 0]])
            >>> search = vicinal.torch.NeighborList(3.0, half=True)
            >>> search(dimers, batch_ptr=torch.tensor([0, 2, 4])).distances.tolist()
            [1.0, 2.0]
        """
        return neighbor_list(
            positions, self.cutoff, cell, pbc, batch_ptr, batch_idx, queries, query_ptr, query_idx,
            targets, exclude, self._half, self._self_pairs, self._sort, self._nearest,
            self._tie_tolerance, self._capacity,
        )  # fmt: skip


def _search(
    positions: Tensor,
    cutoff: float,
    cell: Tensor | None,
    pbc: Tensor | None,
    batch_ptr: Tensor | None,
    batch_idx: Tensor | None,
    queries: Tensor | None,
    query_ptr: Tensor | None,
    query_idx: Tensor | None,
    targets: Tensor | None,
    exclude: Tensor | None,
    half: bool,
    self_pairs: bool,
    sort: str,
    nearest: int | None,
    tie_tolerance: float | None,
    capacity: int | None,
) -> tuple[Tensor, ...]:
    options: Any = dict(  # noqa: C408
        batch_ptr=batch_ptr, batch_idx=batch_idx, queries=queries, query_ptr=query_ptr,
        query_idx=query_idx, targets=targets, exclude=exclude, half=half, self_pairs=self_pairs,
        sort=_SWITCHES.get(sort, sort), nearest=nearest, tie_tolerance=tie_tolerance,
        capacity=capacity, vectors=True, distances=True, index_dtype="int64",
    )  # fmt: skip
    pairs = api.neighbor_list(positions, cutoff, cell, pbc, **options)
    return pairs.i, pairs.j, pairs.shifts, pairs.vectors, pairs.distances, pairs.ptr


# As a composite it runs above autograd, so its results keep the derivatives of an eager call.
_library.impl("neighbor_list_v1", _search, "CompositeImplicitAutograd")
