import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_md import energy, partition, simulate, space

import vicinal
from tests.helpers.oracle import reference_pairs
from tests.helpers.snippets import run_page
from vicinal.integrations.jax_md import neighbor_list_fn

ATOMS = 27
FRACTIONS = np.random.default_rng(0).random((ATOMS, 3), np.float32)
SKEWED = np.array([[4, 1.5, -1], [0, 3.5, 1], [0, 0, 3]], np.float32)


@pytest.fixture(autouse=True, scope="module")
def quick_compiles():
    """XLA's optimizer would take most of the time of these small cases."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def listed(neighbors):
    """Sorted rows of receiver and sender, repeats included."""
    idx = np.asarray(neighbors.idx)
    if neighbors.format is partition.Dense:
        idx = np.stack([idx.ravel(), np.arange(ATOMS).repeat(idx.shape[1])])
    return sorted(idx.T[idx[0] < ATOMS].tolist())


def expected(points, reach, cell=None, pbc=False):
    return np.unique(reference_pairs(points, reach, cell, pbc)[:, :2], axis=0).tolist()


def test_the_signature_is_that_of_jax_md():
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (neighbor_list_fn, partition.neighbor_list)
    )
    assert ours == theirs


def drop_odd_receivers(idx):
    return jnp.where(idx % 2 == 1, ATOMS, idx)


@pytest.mark.parametrize(
    "options",
    [
        {"format": partition.Dense, "mask_self": False},
        {"format": partition.Sparse, "custom_mask_function": drop_odd_receivers},
    ],
    ids=["dense", "sparse"],
)
def test_the_list_is_that_of_jax_md_where_a_pair_has_several_images(options):
    displacement, _ = space.periodic_general(SKEWED)
    options = options | {"fractional_coordinates": True, "disable_cell_list": True}
    ours, theirs = (
        make(displacement, SKEWED, 1.5, 0.25, **options).allocate(FRACTIONS, extra_capacity=1)
        for make in (neighbor_list_fn, partition.neighbor_list)
    )
    points = FRACTIONS @ SKEWED.T
    assert len(reference_pairs(points, 1.75, SKEWED.T, True)) > len(
        expected(points, 1.75, SKEWED.T, True)
    )
    assert isinstance(ours, partition.NeighborList) and not ours.did_buffer_overflow
    assert ours.max_occupancy == theirs.max_occupancy
    np.testing.assert_array_equal(ours.idx, theirs.idx, strict=True)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype float64")
def test_lennard_jones_follows_the_same_trajectory():
    side, (displacement, shift) = 4.2, space.periodic(4.2)
    start = (np.indices((3, 3, 3)).reshape(3, -1).T * side / 3 + 0.2 * FRACTIONS).astype("f4")

    def run(make):
        neighbor_fn, energy_fn = energy.lennard_jones_neighbor_list(
            displacement, side, r_onset=1.4, r_cutoff=1.7, dr_threshold=0.2, neighbor_list_fn=make
        )
        init, advance = simulate.nve(energy_fn, shift, 5e-3)

        def step(carry, _):
            state, neighbors = carry
            state = advance(state, neighbor=neighbors)
            neighbors = neighbors.update(state.position)
            return (state, neighbors), neighbors.reference_position[0, 0]

        @jax.jit
        def simulated(neighbors, momenta):
            state = init(jax.random.key(0), start, kT=1.0, momenta=momenta, neighbor=neighbors)
            return jax.lax.scan(step, (state, neighbors), length=100)

        return simulated(neighbor_fn.allocate(start, extra_capacity=3), 3 * FRACTIONS[::-1] - 1.5)

    (state, neighbors), rebuilds = run(neighbor_list_fn)
    (their_state, their_neighbors), their_rebuilds = run(partition.neighbor_list)
    assert 3 < len(np.unique(rebuilds)) < 30 and not neighbors.did_buffer_overflow
    np.testing.assert_allclose(rebuilds, their_rebuilds, atol=1e-4)
    np.testing.assert_allclose(state.position, their_state.position, atol=1e-4)
    assert neighbors.idx.shape == their_neighbors.idx.shape
    assert listed(neighbors) == listed(their_neighbors)


def test_open_space_in_a_plane_and_a_lasting_overflow():
    points, metric = 6 * FRACTIONS[:, :2], space.metric(space.free()[0])
    allocate, update = neighbor_list_fn(metric, 6.0, 1.5)
    neighbors = allocate(points)
    in_space = np.pad(points, ((0, 0), (0, 1)))
    assert listed(neighbors) == expected(in_space, 1.5) != expected(in_space, 1.5, 6 * np.eye(3), 1)
    neighbors = update(1.1 * points, neighbors)
    assert listed(neighbors) == expected(1.1 * in_space, 1.5) and not neighbors.did_buffer_overflow
    assert update(np.full_like(points, np.nan), neighbors).did_buffer_overflow
    crowded = update(0.3 * points, neighbors)
    assert crowded.did_buffer_overflow and update(points, crowded).did_buffer_overflow
    with pytest.raises(vicinal.InputError, match="allocate a new one"):
        update(points[1:], neighbors)
    with pytest.raises(vicinal.InputError, match="this function's allocate"):
        neighbor_list_fn(metric, 6.0, 1.5, format=partition.Sparse).update(points, neighbors)


def test_update_takes_a_new_box_and_a_strain():
    displacement, _ = space.periodic_general(2 * SKEWED)
    neighbors = neighbor_list_fn(
        displacement,
        2 * SKEWED,
        2.0,
        0.0,
        2.0,
        fractional_coordinates=True,
        format=partition.Sparse,
    ).allocate(FRACTIONS)
    box, strain = 1.9 * SKEWED.T, np.array([[0.9, 0.1, 0], [0, 1, 0], [0, 0, 1]], np.float32)
    cell = (strain @ box).T
    strained = neighbors.update(FRACTIONS, box=box, perturbation=strain)
    assert listed(strained) == expected(FRACTIONS @ cell, 2.0, cell, True) != listed(neighbors)
    with pytest.raises(vicinal.InputError, match="new_box"):
        neighbors.update(FRACTIONS, new_box=box)


@pytest.mark.parametrize(
    ("displacement", "box", "message"),
    [
        (space.periodic(4.0)[0], 5.0, "neither in open space nor in the box"),
        (space.periodic(4.0)[0], 8.0, "neither in open space nor in the box"),
        (space.periodic_general(4.0)[0], 4.0, "fractional_coordinates=False"),
        (space.free()[0], np.ones(2), "does not fit 3 dimensions"),
    ],
    ids=["other box", "multiple of the box", "other coordinates", "shape"],
)
def test_a_box_that_is_not_the_displacements_is_refused(displacement, box, message):
    with pytest.raises(vicinal.InputError, match=message):
        neighbor_list_fn(displacement, box, 1.0).allocate(FRACTIONS)


def test_the_manuals_examples_run():
    run_page("jax-md")
