"""CHGNet's graphs: `model.graph_converter = CrystalGraphConverter.like(model.graph_converter)`."""

from __future__ import annotations

import math
import sys
from typing import Any, Self

import numpy as np
import torch
from chgnet import graph
from numpy.typing import NDArray

import vicinal

from ._pymatgen import periodic_cutoff

__all__ = ["CrystalGraphConverter"]


class CrystalGraphConverter(graph.CrystalGraphConverter):  # type: ignore[misc]
    """Makes the `CrystalGraph` of a pymatgen `Structure`, in place of CHGNet's class of this name.

    It takes the same arguments, of which `algorithm` has no effect. Pass it to a dataset as
    `graph_converter`, or assign it to a model's attribute of that name.

    Examples:
        >>> from pymatgen.core import Lattice, Structure
        >>> from vicinal.integrations.chgnet import CrystalGraphConverter
        >>> iron = Structure(Lattice.cubic(2.87), ["Fe", "Fe"], [[0, 0, 0], [0.5, 0.5, 0.5]])
        >>> graph = CrystalGraphConverter(atom_graph_cutoff=6, bond_graph_cutoff=3)(iron)
        >>> len(graph.atom_graph), len(graph.bond_graph)
        (128, 364)
    """

    @classmethod
    def like(cls, converter: Any) -> Self:
        """One with the cutoffs of another converter, and its response to isolated atoms."""
        return cls(**converter.as_dict(), on_isolated_atoms=converter.on_isolated_atoms)

    def forward(self, structure: Any, graph_id: str | None = None, mp_id: str | None = None) -> Any:
        """The graph of one structure. It keeps the two names, which have no other use."""
        lattice, cutoff = structure.lattice, periodic_cutoff(self.atom_graph_cutoff)
        pairs = vicinal.neighbor_list(
            structure.cart_coords, cutoff, lattice.matrix, lattice.pbc, distances=True
        )
        self._report_isolated_atoms(int(np.count_nonzero(pairs.counts == 0)), graph_id)

        # An undirected edge is a pair and its reverse. The earlier of the two stands for it.
        reverse = pairs.reverse
        directed = np.flatnonzero(np.arange(len(reverse)) < reverse).astype(np.int32)
        undirected = np.empty_like(reverse)
        undirected[directed] = undirected[reverse[directed]] = np.arange(len(directed))
        return graph.CrystalGraph(
            atomic_number=torch.tensor(structure.atomic_numbers, dtype=torch.int32),
            atom_frac_coord=_variable(structure.frac_coords),
            atom_graph=torch.from_numpy(np.stack([pairs.i, pairs.j], axis=1)),
            neighbor_image=torch.from_numpy(pairs.shifts.astype(np.float32)),
            directed2undirected=torch.from_numpy(undirected),
            undirected2directed=torch.from_numpy(directed),
            bond_graph=torch.from_numpy(_bond_graph(pairs, undirected, self.bond_graph_cutoff)),
            lattice=_variable(lattice.matrix),
            graph_id=graph_id,
            mp_id=mp_id,
            composition=structure.composition.formula,
            atom_graph_cutoff=self.atom_graph_cutoff,
            bond_graph_cutoff=self.bond_graph_cutoff,
        )

    def _report_isolated_atoms(self, count: int, graph_id: str | None) -> None:
        """In CHGNet's words, which its users may look for."""
        message = (
            f"Structure {graph_id=} has {count} isolated atom(s) with "
            f"atom_graph_cutoff={self.atom_graph_cutoff}. CHGNet calculation will likely go wrong"
        )
        if count and self.on_isolated_atoms == "error":
            raise ValueError(message)
        if count and self.on_isolated_atoms == "warn":
            print(message, file=sys.stderr)


def _variable(values: NDArray[np.float64]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def _bond_graph(
    pairs: vicinal.NeighborList, undirected: NDArray[np.int32], cutoff: float
) -> NDArray[np.int32]:
    """For each angle: its centre, and then the undirected and the directed number of each edge."""
    # In CHGNet the first edge may be as long as the cutoff, but the second must be shorter.
    angles = vicinal.triplets(pairs, math.nextafter(cutoff, math.inf))
    ij, ik = angles.ij, angles.ik
    if (pairs.distances == cutoff).any():
        kept = pairs.distances[ik] < cutoff
        ij, ik = ij[kept], ik[kept]
    columns = pairs.i.take(ij), undirected.take(ij), ij, undirected.take(ik), ik
    return np.stack(columns, axis=1)
