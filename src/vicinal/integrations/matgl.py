"""matgl's graphs and line graphs. `install()` makes matgl use them everywhere."""

from __future__ import annotations

import math
from typing import Any

import matgl
import numpy as np
import torch
from matgl.ext import ase as matgl_ase
from matgl.ext import pymatgen as matgl_pymatgen
from matgl.models import _chgnet, _m3gnet
from torch import Tensor

import vicinal

from ._pymatgen import periodic_cutoff

__all__ = [
    "Atoms2Graph",
    "Molecule2Graph",
    "Structure2Graph",
    "create_directed_line_graph",
    "create_line_graph",
    "install",
]


def install() -> None:
    """Replace matgl's three converters, and the line graphs of its M3GNet and CHGNet.

    It holds for the whole process, and also for the converters and calculators that exist already.

    Examples:
        >>> import matgl.ext.pymatgen
        >>> from vicinal.integrations.matgl import Structure2Graph, install
        >>> install()
        >>> matgl.ext.pymatgen.Structure2Graph.get_graph is Structure2Graph.get_graph
        True
    """
    for converter in (Structure2Graph, Molecule2Graph, Atoms2Graph):
        converter.__bases__[0].get_graph = converter.get_graph
    _m3gnet.create_line_graph = create_line_graph
    _chgnet.create_directed_line_graph = create_directed_line_graph


class Structure2Graph(matgl_pymatgen.Structure2Graph):  # type: ignore[misc]
    """Makes the graph of a pymatgen `Structure`, in place of matgl's class of this name.

    Examples:
        >>> from pymatgen.core import Lattice, Structure
        >>> from vicinal.integrations.matgl import Structure2Graph
        >>> iron = Structure(Lattice.cubic(2.87), ["Fe", "Fe"], [[0, 0, 0], [0.5, 0.5, 0.5]])
        >>> graph, lattice, state = Structure2Graph(("Fe",), cutoff=3.0).get_graph(iron)
        >>> graph.num_edges
        28
    """

    def get_graph(self, structure: Any) -> Any:
        """The graph, the `(1, 3, 3)` lattice, and the state attributes."""
        cell = structure.lattice.matrix
        return _graph(self, structure, structure.cart_coords, cell, structure.frac_coords)


class Molecule2Graph(matgl_pymatgen.Molecule2Graph):  # type: ignore[misc]
    """Makes the graph of a pymatgen `Molecule`, in place of matgl's class of this name.

    Examples:
        >>> from pymatgen.core import Molecule
        >>> from vicinal.integrations.matgl import Molecule2Graph
        >>> molecule = Molecule(["C", "O"], [[0, 0, 0], [0, 0, 1.13]])
        >>> Molecule2Graph(("C", "O")).get_graph(molecule)[0].edge_index.tolist()
        [[0, 1], [1, 0]]
    """

    def get_graph(self, mol: Any) -> Any:
        """The graph, the identity as its lattice, and the weight and the bonds for each atom."""
        graph, lattice, _ = _graph(self, mol, mol.cart_coords)
        return graph, lattice, [mol.composition.weight / len(mol), graph.num_edges / 2 / len(mol)]


class Atoms2Graph(matgl_ase.Atoms2Graph):  # type: ignore[misc]
    """Makes the graph of an `ase.Atoms`, in place of matgl's class of this name.

    As there, atoms that are not periodic along all three axes count as a molecule.

    Examples:
        >>> import ase.build
        >>> from vicinal.integrations.matgl import Atoms2Graph
        >>> Atoms2Graph(("Si",), cutoff=3.0).get_graph(ase.build.bulk("Si"))[0].num_edges
        8
    """

    def get_graph(self, atoms: Any) -> Any:
        """The graph, the `(1, 3, 3)` lattice, and the state attributes."""
        if not atoms.pbc.all():
            return _graph(self, atoms, atoms.positions, is_atoms=True)
        cell, fractions = atoms.cell.array, atoms.get_scaled_positions(wrap=False)
        return _graph(self, atoms, atoms.positions, cell, fractions, is_atoms=True)


def _graph(
    converter: Any,
    structure: Any,
    positions: Any,
    cell: Any = None,
    fractions: Any = None,
    is_atoms: bool = False,
) -> Any:
    if cell is None:
        pairs = vicinal.neighbor_list(positions, math.nextafter(converter.cutoff, math.inf))
        cell, fractions = np.eye(3), positions
    else:
        pairs = vicinal.neighbor_list(positions, periodic_cutoff(converter.cutoff), cell)
    # In float64 the tensors would share the memory of the caller's arrays.
    lattice, fractions = np.array([cell]), np.array(fractions)
    edges = pairs.i, pairs.j, pairs.shifts
    return converter.get_graph_from_processed_structure(
        structure, *edges, lattice, converter.element_types, fractions, is_atoms
    )


def create_line_graph(
    edge_index: Tensor,
    bond_dist: Tensor,
    bond_vec: Tensor,
    pbc_offset: Tensor | None,
    num_nodes: int,
    threebody_cutoff: float,
) -> dict[str, Tensor]:
    """M3GNet's triplets, in place of matgl's function of this name. They stay on their device.

    Returns:
        matgl's dictionary. Its `line_edge_index` holds every two bonds with the same first atom
        that are no longer than `threebody_cutoff`.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.matgl import create_line_graph
        >>> edges, vectors = torch.tensor([[0, 0, 1, 2], [1, 2, 0, 0]]), torch.ones(4, 3)
        >>> lines = create_line_graph(edges, vectors.norm(dim=1), vectors, None, 3, 2.0)
        >>> lines["line_edge_index"].tolist()
        [[0, 1], [1, 0]]
    """
    is_short = bond_dist <= threebody_cutoff
    kept = is_short.nonzero().squeeze(1)
    short_edges = edge_index[:, kept]
    pairs, edges = _as_pairs(short_edges, num_nodes)
    angles = vicinal.triplets(pairs)
    partners = (pairs.counts - 1).index_select(0, edge_index[0]) * is_short
    lines = {
        "edge_index_pruned": short_edges,
        "kept_edge_ids": kept,
        "bond_dist": bond_dist,
        "bond_vec": bond_vec,
        "line_edge_index": _looked_up((kept[edges], angles.ij), (kept[edges], angles.ik)),
        "n_triple_ij": partners.to(matgl.int_th),
    }
    return lines if pbc_offset is None else lines | {"pbc_offset": pbc_offset}


def create_directed_line_graph(
    edge_index: Tensor,
    pbc_offset: Tensor,
    bond_vec: Tensor,
    bond_dist: Tensor,
    threebody_cutoff: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The angles of matgl's CHGNet, in place of matgl's function of this name.

    Each joins a bond `k → i` to a bond `i → j` that is not its reverse. The graph must have each
    bond in both directions, as those of the converters do.

    Returns:
        The `(2, T)` angles, as numbers among the bonds that are no longer than `threebody_cutoff`;
        and the vectors, lengths, offsets and signs of those bonds.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.matgl import create_directed_line_graph
        >>> edges, vectors = torch.tensor([[0, 0, 1, 2], [1, 2, 0, 0]]), torch.ones(4, 3)
        >>> lengths = vectors.norm(dim=1)
        >>> create_directed_line_graph(edges, 0 * vectors, vectors, lengths, 2.0)[0].tolist()
        [[2, 3], [1, 0]]
    """
    is_short = bond_dist <= threebody_cutoff
    kept = is_short.nonzero().squeeze(1)
    pairs, edges = _as_pairs(edge_index, 0, pbc_offset)
    reverse = torch.empty_like(edges).index_copy_(0, edges, edges.index_select(0, pairs.reverse))

    # After rounding, only one direction of a bond may be short enough.
    near = (is_short | is_short[reverse]).nonzero().squeeze(1)
    pairs, edges = _as_pairs(edge_index[:, near], 0)
    angles, edges = vicinal.triplets(pairs), near[edges]
    numbers = torch.where(is_short, is_short.cumsum(0) - 1, -1)
    lines = _looked_up((numbers[reverse[edges]], angles.ij), (numbers[edges], angles.ik))
    if len(near) > len(kept):
        lines = lines[:, (lines >= 0).all(dim=0)]
    signs = bond_vec.new_full((len(kept), 1), -1.0)
    return lines, bond_vec[kept], bond_dist[kept], pbc_offset[kept], signs


def _as_pairs(
    edge_index: Tensor, least_atoms: int, offsets: Tensor | None = None
) -> tuple[vicinal.NeighborList, Tensor]:
    """The edges as a list, and the number of the edge in each of its slots."""
    i, edges = torch.sort(edge_index[0], stable=True)
    counts = torch.bincount(i, minlength=least_atoms)
    pairs = vicinal.NeighborList(
        i=i,
        j=edge_index[1].index_select(0, edges),
        shifts=None if offsets is None else offsets.detach().int().index_select(0, edges),
        ptr=torch.nn.functional.pad(counts.cumsum(0), (1, 0)),
        counts=counts.int(),
    )
    return pairs, edges


def _looked_up(*rows: tuple[Tensor, Tensor]) -> Tensor:
    """A row `values[indices]` for each, written in place, as there may be millions."""
    stacked = rows[0][0].new_empty((len(rows), len(rows[0][1])))
    for row, (values, indices) in zip(stacked, rows, strict=True):
        torch.index_select(values, 0, indices, out=row)
    return stacked
