"""PyTorch programs that a release exported load, and run on other inputs than their examples."""

import gzip
import io
import sys

import numpy as np
import pytest
import torch

import vicinal
import vicinal.torch
from tests.compatibility.answers import (
    assert_close,
    assert_right_pairs,
    assert_right_sums,
    expected_pairs,
    expected_sums,
    host,
    moved,
    systems_of,
)
from tests.compatibility.releases import for_each, read_json, unpickled


def opened(path):
    """The program, and the notes that were stored with it."""
    notes = unpickled(path.with_name(path.name.replace(".pt2", ".pickle")))
    # Without these, PyTorch reads the example inputs all the same, but logs a malformed warning.
    ours = [vicinal.NeighborList, vicinal.NeighborMatrix, vicinal.VerletList]
    with torch.serialization.safe_globals(ours):
        return torch.export.load(io.BytesIO(gzip.decompress(path.read_bytes()))).module(), notes


def require_same_python(path):
    python = read_json(path.parents[1] / "versions.json")["python"]
    if "soft" in path.name and python != "{}.{}".format(*sys.version_info):
        pytest.skip(f"this program names a user's function by a hash of its bytecode in {python}")


def later(positions, cell, distance):
    """A call on moved atoms in a strained cell, both of which take gradients."""
    call = moved({"positions": positions, "cutoff": 3.0, "cell": 1.001 * cell}, distance)
    call["positions"].requires_grad_()
    call["cell"].requires_grad_()
    return call


def assert_gradients(value, call, in_positions, in_cell):
    found = torch.autograd.grad(value, (call["positions"], call["cell"]), retain_graph=True)
    assert_close(found[0], in_positions)
    assert_close(found[1], in_cell)


def assert_gradients_of_squares(squares, call):
    in_positions, in_cell = np.zeros(call["positions"].shape), np.zeros((3, 3))
    for (i, j, *shift), vector in expected_pairs(call).items():
        in_positions[j] += 2 * vector
        in_positions[i] -= 2 * vector
        in_cell += 2 * np.outer(shift, vector)
    assert_gradients(squares.sum(), call, in_positions, in_cell)


def assert_sums_and_gradients(result, potential, call):
    assert_right_sums(result, potential, call)
    sums, in_cells = expected_sums(potential, call)
    assert_gradients(result.energy.sum(), call, -sums["forces"], in_cells[0])
    with pytest.raises(vicinal.VicinalError, match="derivative"):
        torch.autograd.grad(result.forces.sum(), call["positions"])


@for_each("programs/search.pt2.gz")
def test_a_search_of_any_size(path):
    program, notes = opened(path)
    positions, cell = notes["inputs"]
    call = later(positions[:-2], cell, 0.4) | {"vectors": True, "distances": True}
    pairs = program(call["positions"], call["cell"])
    assert_right_pairs(pairs, call)
    assert_gradients_of_squares(pairs.vectors**2, call)
    assert_gradients_of_squares(pairs.distances**2, call)


@for_each("programs/matrix.pt2.gz")
def test_matrices_with_each_kind_of_cutoff(path):
    program, notes = opened(path)
    call = later(*notes["inputs"], 0.4)
    options = (
        {"fill_value": -1, "distances": True},
        {"cutoff": notes["radii"]},
        {"cutoff": notes["by_type"], "pbc": [True, False, True]},
        {"cutoff": 2.5, "half": True},
        {"cutoff": 3.5, "half": True},
    )
    matrices = program(call["positions"], call["cell"])
    for matrix, own in zip(matrices, options, strict=True):
        assert_right_pairs(matrix, call | own)
    assert_gradients_of_squares(matrices[0].distances ** 2, call)


@for_each("programs/out.pt2.gz")
@pytest.mark.parametrize("outs", ["stored", "fresh"])
def test_out_is_overwritten_where_it_is_rebuilt(path, outs):
    program, notes = opened(path)
    positions, cell, batch_ptr, pairs, matrix, _ = notes["inputs"]
    call = {"positions": positions, "cutoff": 3.0, "cell": cell, "batch_ptr": batch_ptr}
    if outs == "fresh":
        pairs = vicinal.neighbor_list(**call, segments=pairs.segment_ptr.diff().tolist())
        matrix = vicinal.neighbor_matrix(**call, width=matrix.indices.shape[1])
    others = moved(call, 0.4)["positions"]
    found = program(others, cell, batch_ptr, pairs, matrix, torch.tensor([False, True]))
    mixed = np.where(systems_of(call)[:, None], host(others), host(positions))
    for result in (*found, pairs, matrix):
        assert_right_pairs(result, call | {"positions": mixed})


@for_each("programs/sums-*.pt2.gz")
def test_a_potential(path):
    require_same_python(path)
    program, notes = opened(path)
    positions, cell, params = notes["inputs"]
    call = later(positions, cell, 0.3) | {"params": 1.1 * params}
    result = program(call["positions"], call["cell"], call["params"])
    assert_sums_and_gradients(result, notes["potential"], call)


def steps(notes, source):
    """The Verlet list to start from, and a small and a large move with whether each rebuilds."""
    verlet, positions, cell = notes["inputs"][:3]
    moves = [(later(positions, cell, 0.2), False), (later(positions, cell, 0.6), True)]
    return vicinal.verlet_list(**notes["call"]) if source == "fresh" else verlet, moves


@for_each("programs/update-*.pt2.gz")
@pytest.mark.parametrize("source", ["stored", "fresh"])
def test_an_update(path, source):
    program, notes = opened(path)
    verlet, moves = steps(notes, source)
    for call, rebuilds in moves:
        if "inplace" in path.name:
            program(verlet, call["positions"].detach(), call["cell"].detach())
        else:
            verlet = program(verlet, call["positions"], call["cell"])
            assert_gradients_of_squares(verlet.neighbors.distances**2, call)
        assert verlet.rebuilt.tolist() == [rebuilds]
        assert_right_pairs(verlet.neighbors, call | {"distances": True})
    assert not verlet.update(call["positions"].detach()).rebuilt.any()


@for_each("programs/verlet_sums.pt2.gz")
@pytest.mark.parametrize("source", ["stored", "fresh"])
def test_a_potential_over_a_verlet_list(path, source):
    program, notes = opened(path)
    (verlet, moves), params = steps(notes, source), 1.1 * notes["inputs"][3]
    for call, rebuilds in moves:
        verlet, result = program(verlet, call["positions"], call["cell"], params)
        assert verlet.rebuilt.tolist() == [rebuilds]
        potential = vicinal.potentials.lennard_jones
        assert_sums_and_gradients(result, potential, call | {"params": params})


def test_a_verlet_list_whose_function_was_stored_under_a_released_key():
    """A program accepts only inputs whose constants equal those that it has stored."""
    from torch.utils import _pytree as pytree

    def structure(pair_fn):
        options = {"skin": 0.5, "pair_fn": pair_fn, "params": [[1.0, 1.0]]}
        return pytree.tree_structure(vicinal.verlet_list(torch.eye(3), 2.0, **options))

    present = structure(vicinal.potentials.lennard_jones)
    text = pytree.treespec_dumps(present)
    assert "lennard_jones" in text
    for name, is_same in (("lennard_jones-a73a56617a3f", True), ("morse-3220334345d8", False)):
        assert (pytree.treespec_loads(text.replace("lennard_jones", name)) == present) == is_same
