"""What a release pickled opens whole, holds the right answer, and can be used again."""

import contextlib
import importlib
import pickle

import ase
import numpy as np
import pytest
import torch
from rdkit import Chem

import vicinal
from tests.compatibility.answers import (
    assert_close,
    assert_right_pairs,
    assert_right_sums,
    expected_pairs,
    expected_sums,
    host,
    like,
    moved,
    systems_of,
)
from tests.compatibility.releases import assert_holds, attributes, for_each, unpickled
from vicinal import mcs
from vicinal.potentials import lennard_jones

ADAPTED = {"metatomic": "metatomic.torch", "pyg": "torch_geometric"}


def opened(path):
    kind = path.name.partition("-")[0]
    if kind in ADAPTED:
        with contextlib.suppress(ImportError):  # it cannot be imported after PyTorch Geometric
            importlib.import_module(ADAPTED["metatomic"])
        pytest.importorskip(ADAPTED[kind])
    stored = unpickled(path)
    return stored["value"], stored.get("call")


def structure(path):
    """A periodic system of that release, for objects that hold none."""
    return opened(path.with_name("list-plain.pickle.gz"))[1]


@for_each("pickles/*")
def test_every_attribute_is_as_it_was(path):
    value, stored = opened(path)[0], unpickled(path)["attributes"]
    assert_holds(attributes(value), stored)
    assert_holds(attributes(pickle.loads(pickle.dumps(value))), stored)


@for_each("pickles/list-*", "pickles/matrix-*")
def test_a_result_holds_its_pairs_and_converts(path):
    result, call = opened(path)
    assert_right_pairs(result, call)
    if isinstance(result, vicinal.NeighborList):
        assert_right_pairs(result.to_matrix(), call)
    else:
        assert_right_pairs(result.to_pairs(), call)


def search_into(out, call, **more):
    search = vicinal.neighbor_matrix if hasattr(out, "indices") else vicinal.neighbor_list
    sizes = "capacity", "segments", "width"
    return search(**{name: call[name] for name in call if name not in sizes}, out=out, **more)


@for_each("pickles/list-*", "pickles/matrix-*")
def test_a_result_serves_as_out(path):
    out, call = opened(path)
    later = call | {"cutoff": 0.9 * call["cutoff"]}  # so that the pairs fit
    assert_right_pairs(search_into(out, later), later)


@for_each("pickles/list-segments*", "pickles/matrix-width*", "pickles/matrix-jax*")
def test_a_result_keeps_the_systems_that_are_not_rebuilt(path):
    out, call = opened(path)
    later = moved(call, 0.3)
    mixed = np.where(systems_of(call)[:, None], host(later["positions"]), host(call["positions"]))
    found = search_into(out, later, rebuild=[False, True])
    assert_right_pairs(found, call | {"positions": like(mixed, call["positions"])})


@for_each("pickles/overflow-*")
def test_a_result_that_overflowed_tells_what_it_needs(path):
    result, call = opened(path)
    assert not result.ok
    assert result.required == len(expected_pairs(call))


def assert_right_verlet_list(verlet, call):
    if call.get("layout", "pairs") is not None:
        assert_right_pairs(verlet.neighbors, call)
    if "targets" not in call and isinstance(call["cutoff"], float):
        params = like([[0.5, 1.5]], call["positions"])
        assert_right_sums(
            lennard_jones(verlet, params=params), lennard_jones, call | {"params": params}
        )


@for_each("pickles/verlet-*")
@pytest.mark.parametrize("inplace", [False, True])
def test_a_verlet_list_goes_on(path, inplace):
    verlet, call = opened(path)
    inplace &= "jax" not in path.name  # its arrays are immutable
    assert_right_verlet_list(verlet, call)
    for distance, rebuilds in ((0.45 * call["skin"], False), (1.2 * call["skin"], True)):
        later = moved(call, distance)
        verlet = verlet.update(later["positions"], inplace=inplace)
        assert (host(verlet.rebuilt) == rebuilds).all()
        assert_right_verlet_list(verlet, later)


@for_each("pickles/sums-*")
def test_a_potential_and_its_result(path):
    stored = unpickled(path)
    potential, call = stored["potential"], stored["call"]
    assert_right_sums(stored["value"], potential, call)
    assert_right_sums(potential(**call), potential, call)


@for_each("pickles/plan-*")
def test_a_plan_chooses_the_methods(path):
    plan, call = opened(path)
    assert vicinal.plan(**call, method=plan).methods == plan.methods
    assert_right_pairs(vicinal.neighbor_list(**call, method=plan), call)


@for_each("pickles/cutoff-*")
def test_a_cutoff_chooses_the_pairs(path):
    cutoff, parts = opened(path)
    found = vicinal.neighbor_list(**structure(path) | {"cutoff": cutoff})
    assert_right_pairs(found, structure(path) | {"cutoff": type(cutoff)(**parts)})


@for_each("pickles/system-*")
def test_a_system_is_searched(path):
    system, call = opened(path)
    assert_right_pairs(vicinal.neighbor_list(system, 3.0), call | {"cutoff": 3.0})
    assert_holds(attributes(system), attributes(vicinal.System(**call)))


@for_each("pickles/problems-*")
def test_problems_are_those_found_now(path):
    def facts(problems):
        return [(p.code, p.severity, p.system, p.atom, p.partner) for p in problems]

    problems, call = opened(path)
    assert problems and facts(problems) == facts(vicinal.validate(**call))
    assert all(problem.remedy in str(problem) for problem in set(problems))


@for_each("pickles/graph-*")
def test_a_graph_matches_only_its_like(path):
    def common(other):
        rules = {f"match_{what}": True for what in ("charge", "isotope", "chirality", "valence")}
        return mcs.find([graph, other], bonds="exact", **rules).num_atoms

    graph, call = opened(path)
    assert common(mcs.Graph(**call)) == graph.num_atoms
    for column in ("charges", "isotopes", "chirality"):
        changed = -np.array(call[column]) if column == "chirality" else None
        assert common(mcs.Graph(**call | {column: changed})) < graph.num_atoms


def assert_is_shared(common, smiles):
    pattern = Chem.MolFromSmarts(common.smarts)
    for text, atoms in zip(smiles, common.atom_map.tolist(), strict=True):
        if atoms and atoms[0] >= 0:
            matches = Chem.MolFromSmiles(text).GetSubstructMatches(pattern, uniquify=False)
            assert tuple(atoms) in matches


@for_each("pickles/common-*")
def test_a_substructure_is_in_its_molecules(path):
    common, call = opened(path)
    fresh = mcs.find(**call)
    assert (common.num_atoms, common.num_bonds) == (fresh.num_atoms, fresh.num_bonds)
    assert_is_shared(common, call["mols"])


@for_each("pickles/table-*")
def test_a_pair_table_gives_its_substructures(path):
    table, call = opened(path)
    fresh = mcs.pairwise(**call)
    np.testing.assert_array_equal(table.similarity_matrix(), fresh.similarity_matrix())
    for k, (i, j) in enumerate(table.pairs):
        assert table[k].num_atoms == fresh.num_atoms[k]
        assert_is_shared(table[k], [call["mols"][i], call.get("others", call["mols"])[j]])


@for_each("pickles/error-*")
def test_an_error_is_caught_as_ours(path):
    with pytest.raises(vicinal.VicinalError):
        raise opened(path)[0]


@for_each("pickles/error-capacity*")
def test_a_capacity_error_tells_what_would_do(path):
    error, call = opened(path)
    assert_right_pairs(vicinal.neighbor_list(**call | {"segments": error.required}), call)


@for_each("pickles/ase-*")
def test_a_calculator_calculates(path):
    calculator, call = opened(path)
    call |= structure(path)
    atoms = ase.Atoms(positions=call["positions"], cell=call["cell"], pbc=True)
    assert_close(calculator.get_forces(atoms), expected_sums(call["potential"], call)[0]["forces"])


@for_each("pickles/pyg-*")
def test_a_graph_builder_finds_the_edges(path):
    builder, call = opened(path)[0], structure(path)
    positions, cell = torch.tensor(call["positions"]), torch.tensor(call["cell"])
    if isinstance(builder, torch.nn.Module):
        edges = builder(positions, None)[0]
    else:
        from torch_geometric.data import Data

        edges = builder(Data(pos=positions, cell=cell)).edge_index
    assert sorted(map(tuple, edges.T.tolist())) == sorted(p[:2] for p in expected_pairs(call))


@for_each("pickles/metatomic-*")
def test_a_metatomic_list_computes(path):
    calculator, call = opened(path)[0], structure(path)
    from metatomic.torch import System

    positions, cell = torch.tensor(call["positions"]), torch.tensor(call["cell"])
    system = System(torch.ones(len(positions)).int(), positions, cell, torch.ones(3).bool())
    pairs = calculator.compute(system).samples.values.tolist()
    assert sorted(map(tuple, pairs)) == sorted(expected_pairs(call))
