"""pymatgen's structures and molecules in place of positions, against its own search."""

import numpy as np
import pytest
from pymatgen.core import IStructure, Lattice, Molecule, Structure
from pymatgen.io.ase import AseAtomsAdaptor

import vicinal
from tests.helpers.docstrings import run_examples
from tests.helpers.support import in_order, run_python, table
from vicinal.potentials import lennard_jones

LATTICE = Lattice.from_parameters(4.1, 4.7, 5.3, 81, 97, 108)
FRACTIONS = np.random.default_rng(0).uniform(-1, 2, (5, 3))
SPECIES = ["Fe2+", "O2-", "Li", "O", "P"]
CRYSTAL = Structure(LATTICE, SPECIES, FRACTIONS)
SLAB = IStructure(Lattice(LATTICE.matrix, pbc=(True, False, True)), SPECIES, FRACTIONS)
ALLOY = Structure(LATTICE, ["O", {"Fe": 0.5, "Ni": 0.5}, *SPECIES[2:]], FRACTIONS)
WATER = Molecule(["O", "H", "H"], [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]])


def pairs_of(positions):
    return in_order(table(vicinal.neighbor_list(positions, 5.0)))


@pytest.mark.parametrize("structure", [CRYSTAL, SLAB, ALLOY], ids=["bulk", "slab", "disordered"])
def test_the_pairs_are_pymatgens(structure):
    i, j, shifts, _ = structure.get_neighbor_list(5.0)
    assert shifts[:, 1].any() == (structure is not SLAB)
    np.testing.assert_array_equal(pairs_of(structure), in_order(np.column_stack([i, j, shifts])))


def test_a_list_is_a_batch_and_may_hold_other_kinds():
    structures = [WATER, SLAB, ALLOY]
    counts = np.concatenate([vicinal.neighbor_list(each, 5.0).counts for each in structures])
    assert counts[:3].tolist() == [2, 2, 2]
    for first in (WATER, AseAtomsAdaptor.get_atoms(WATER), vicinal.System.from_pymatgen(WATER)):
        np.testing.assert_array_equal(
            vicinal.neighbor_list([first, SLAB, ALLOY], 5.0).counts, counts
        )


def test_verlet_lists_and_potentials():
    verlet, moved = vicinal.verlet_list([CRYSTAL, WATER], 5.0, skin=0.5), CRYSTAL.copy()
    moved.apply_strain(0.05)
    verlet = verlet.update([moved, WATER])
    np.testing.assert_array_equal(in_order(table(verlet.neighbors)), pairs_of([moved, WATER]))
    ours, of_ase = (
        lennard_jones(each, 5.0, params=[[1.0, 1.0]]).energy
        for each in (CRYSTAL, AseAtomsAdaptor.get_atoms(CRYSTAL))
    )
    np.testing.assert_allclose(ours, of_ase)


def test_systems_and_validation():
    system = vicinal.System.from_pymatgen([SLAB, WATER])
    assert system.types.tolist() == [26, 8, 3, 8, 15, 8, 1, 1]
    assert system.pbc.tolist() == [[True, False, True], [False] * 3] and not system.cell[0, 1].any()
    np.testing.assert_array_equal(pairs_of(system), pairs_of([SLAB, WATER]))
    pairs = vicinal.neighbor_list(CRYSTAL, 5.0)
    assert vicinal.validate(CRYSTAL, neighbors=pairs, cutoff=5.0) == []
    crowded = Molecule(["H", "H"], [[0, 0, 0], [0, 0, 0.1]])
    assert [(p.code, p.system) for p in vicinal.validate([WATER, crowded])] == [("overlap", 1)]


def test_the_example_of_from_pymatgen():
    run_examples("from_pymatgen", vicinal.System.from_pymatgen)


def test_unusable_input_is_refused():
    for needs_types in (vicinal.System.from_pymatgen, vicinal.validate):
        with pytest.raises(vicinal.InputError, match=r"site 1 of item 1 is disordered \(.*Ni"):
            needs_types([WATER, ALLOY])
    with pytest.raises(vicinal.InputError, match="cell cannot be passed"):
        vicinal.neighbor_list(WATER, 5.0, [9, 9, 9])
    with pytest.raises(vicinal.InputError, match="from_pymatgen takes"):
        vicinal.System.from_pymatgen(LATTICE)


def test_a_search_does_not_import_pymatgen():
    program = (
        "import sys, vicinal; vicinal.validate([1], [[0, 0, 0]]); print('pymatgen' in sys.modules)"
    )
    assert run_python("-c", program).stdout == "False\n"
