"""Frames of a trajectory, and cells that are given by their lengths and angles."""

import numpy as np
import pytest
from ase.geometry import cellpar_to_cell

import vicinal
from tests.helpers.support import in_order, liquid, table
from tests.helpers.walks import tilted
from vicinal.potentials import lennard_jones

pytestmark = pytest.mark.also_on_gpu("searches")

RANDOM = np.random.default_rng(0)
FRAMES = np.array([liquid(12, seed).positions for seed in range(4)])
PROBES, CELL = FRAMES[::-1, :5] + 0.3, liquid(12).cell
CELLS = CELL * np.linspace(1, 1.2, 4)[:, None, None]
BOXES = np.array([[5, 6, 7, 80, 100, 65], [5, 5, 5, 90, 90, 90], [6, 6, 4, 90, 90, 120]], float)


def assert_frame_by_frame(found, calls):
    """The result must be those of one call for each frame, with the indices counted through."""
    each = [vicinal.neighbor_list(**call) for call in calls]
    step = np.array([len(each[0].counts), 12, 0, 0, 0])
    expected = np.concatenate([table(pairs) + k * step for k, pairs in enumerate(each)])
    assert len(expected) > 20
    np.testing.assert_array_equal(table(found), expected)
    if found.pair_energies is not None:
        energies = np.concatenate([pairs.pair_energies for pairs in each])
        np.testing.assert_allclose(found.pair_energies, energies, 1e-12)


@pytest.mark.parametrize("cell", [None, CELL, CELLS], ids=["open", "shared", "own"])
def test_each_frame_is_a_system(cell):
    call, cells = {"cutoff": 3.0, "sort": True}, CELLS if cell is CELLS else [cell] * 4
    calls = [call | {"positions": r, "cell": c} for r, c in zip(FRAMES, cells, strict=True)]
    for frames in (FRAMES, FRAMES.tolist(), list(FRAMES)):
        assert_frame_by_frame(vicinal.neighbor_list(frames, cell=cell, **call), calls)


@pytest.mark.parametrize("queries", [0, 5])
@pytest.mark.parametrize("form", ["shared", "by frame", "joined"])
@pytest.mark.parametrize("rule", ["radii", "types"])
def test_arrays_may_be_those_of_one_frame_or_of_all(rule, form, queries):
    shape = 1 if form == "shared" else 4, 12 + queries
    values = RANDOM.uniform(1, 2, shape) if rule == "radii" else RANDOM.choice(["A", "B"], shape)
    values, params = (np.resize(a, (4, *a.shape[1:])) for a in (values, RANDOM.random((*shape, 2))))
    probes = PROBES[[0] * 4] if form == "shared" else PROBES

    def call(positions, of_atoms, of_queries, params, points):
        cutoff = vicinal.Radii(of_atoms, of_queries if queries else None)
        if rule == "types":
            cutoff = vicinal.TypeCutoffs(of_atoms, {("A", "B"): 3.0}, 2.0, cutoff.query_radii)
        options = {"pair_fn": tilted, "params": params, "queries": points if queries else None}
        return {"positions": positions, "cutoff": cutoff, "cell": CELL, "sort": True, **options}

    arrays = values[:, :12], values[:, 12:], params, probes
    calls = [call(*parts) for parts in zip(FRAMES, *arrays, strict=True)]
    if form == "shared":
        arrays = [array[0] for array in arrays]
    elif form == "joined":
        rows = np.concatenate([*params[:, :12], *params[:, 12:]])
        arrays = arrays[0].ravel(), arrays[1].ravel(), rows, probes
    assert_frame_by_frame(vicinal.neighbor_list(**call(FRAMES, *arrays)), calls)


def test_frames_of_queries_suit_any_batch_and_frames_take_any_queries():
    call = {"cutoff": 3.0, "cell": CELL, "sort": True}
    expected = table(vicinal.neighbor_list(FRAMES, queries=PROBES, **call))
    for given in (
        {"positions": FRAMES.reshape(-1, 3), "batch_ptr": 12 * np.arange(5), "queries": PROBES},
        {"positions": FRAMES, "queries": PROBES.reshape(-1, 3), "query_ptr": 5 * np.arange(5)},
    ):
        np.testing.assert_array_equal(table(vicinal.neighbor_list(**given, **call)), expected)


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3)])
def test_no_frames_or_no_atoms(shape):
    assert vicinal.neighbor_list(np.zeros(shape), 3.0).segment_counts.tolist() == [0] * shape[0]


@pytest.mark.parametrize("box", [*BOXES, BOXES[0, :3], BOXES[0].astype(np.float32), BOXES])
def test_lengths_and_angles_mean_what_they_do_in_ase(box):
    cell = np.array([cellpar_to_cell(row.astype(float)) for row in np.atleast_2d(box)])
    call = {"positions": FRAMES[: len(cell)], "cutoff": 4.0, "sort": True, "vectors": True}
    expected = vicinal.neighbor_list(**call, cell=cell)
    for given in (box, box.tolist()):
        found = vicinal.neighbor_list(**call, cell=given)
        np.testing.assert_array_equal(table(found), table(expected))
        np.testing.assert_allclose(found.vectors, expected.vectors, 0, 1e-13)


def test_right_angles_are_exact():
    pairs = vicinal.neighbor_list([[0, 0, 0]], 5.5, [3, 4, 5, 90, 90, 90], vectors=True)
    np.testing.assert_array_equal(pairs.vectors, pairs.shifts * [3, 4, 5])
    assert pairs.num_pairs == 10


def test_a_square_array_is_a_matrix_even_for_three_systems():
    pairs = vicinal.neighbor_list(np.zeros((3, 1, 3)), 1.5, np.tri(3))
    assert (
        pairs.counts.tolist() == [vicinal.neighbor_list([[0, 0, 0]], 1.5, np.tri(3)).num_pairs] * 3
    )


def test_without_checks_impossible_angles_spoil_only_their_system():
    boxes = np.array([BOXES[0], [5, 5, 5, 30, 30, 90]])
    pairs = vicinal.neighbor_list(FRAMES[:2], 3.0, boxes, segments=300, check=False)
    assert pairs.ok.tolist() == [True, False]


@pytest.mark.host_only("Verlet lists and potentials are not sent to the GPU here")
def test_verlet_lists_and_potentials_take_both_forms():
    params, cutoff = RANDOM.uniform(0.5, 1, (12, 2)), vicinal.Radii(np.linspace(1, 2, 12))
    verlet = vicinal.verlet_list(FRAMES[:3], cutoff, BOXES[0], skin=0.5)
    frames = FRAMES[:3] + 0.1 * FRAMES[1:]
    verlet = verlet.update(frames, BOXES)
    fresh = vicinal.neighbor_list(frames, cutoff, BOXES)
    np.testing.assert_array_equal(in_order(table(verlet.neighbors)), in_order(table(fresh)))
    energies = [
        lennard_jones(frame, cutoff, cellpar_to_cell(box), params=params).energy[0]
        for frame, box in zip(frames, BOXES, strict=True)
    ]
    np.testing.assert_allclose(lennard_jones(frames, cutoff, BOXES, params=params).energy, energies)
    np.testing.assert_allclose(lennard_jones(verlet, params=params).energy, energies)
    with pytest.raises(vicinal.InputError, match="for 3 systems, but positions has 2 frames"):
        verlet.update(frames.reshape(2, 18, 3))


def test_angles_in_radians_are_refused():
    with pytest.raises(vicinal.InputError, match="in radians"):
        vicinal.neighbor_list(FRAMES[0], 3.0, [5, 5, 5, *[np.pi / 2] * 3])
