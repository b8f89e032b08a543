"""Take the hydrogens off a molecule, so that those of all sources have the same atoms."""

from typing import Any

import numpy as np

from .graph import Graph
from .rdkit_molecules import chem
from .tables import CHIRALITY, END


def without_hydrogens(molecule: Any) -> Any:
    """As in RDKit, a hydrogen stays unless it has one bond, and that to a heavier atom."""
    if isinstance(molecule, Graph):
        return _graph_without_hydrogens(molecule)
    if molecule.GetNumAtoms() == molecule.GetNumHeavyAtoms():
        return molecule
    options = chem().RemoveHsParameters()
    options.removeDefiningBondStereo = True  # Its readers keep the one that makes an imine E or Z.
    options.showWarnings = False
    return chem().RemoveHs(molecule, options, sanitize=False)


def _graph_without_hydrogens(graph: Graph) -> Graph:
    """The valences still count the hydrogens."""
    elements, ends, atoms = graph.elements, graph.bonds, graph._atoms.copy()
    degrees = np.bincount(ends.ravel(), minlength=graph.num_atoms)
    is_dropped = np.zeros(graph.num_atoms, bool)
    is_dropped[
        ends[(elements[ends] == 1) & (degrees[ends] == 1) & (elements[ends[:, ::-1]] > 1)]
    ] = 1
    for centre in np.flatnonzero(atoms[:, CHIRALITY]):
        neighbors = ends[(ends == centre).any(axis=1)].sum(axis=1) - centre
        places = np.flatnonzero(is_dropped[neighbors])
        if len(neighbors) - len(places) < 3:
            atoms[centre, CHIRALITY] = 0
        elif len(places):  # An implicit hydrogen comes last, and each exchange turns the centre.
            atoms[centre, CHIRALITY] *= (-1) ** int(3 - places[0])
    is_kept = ~is_dropped[ends].any(axis=1)
    bonds, stereo = graph._bonds[is_kept], graph._stereo_kinds()[is_kept]
    bonds[:, : END + 1] = (np.cumsum(~is_dropped) - 1)[bonds[:, : END + 1]]
    pose = None if graph.positions is None else graph.positions[~is_dropped]
    tables = atoms[~is_dropped], bonds, graph._from_coordinates, stereo, pose
    return object.__new__(Graph)._set_tables(*tables)
