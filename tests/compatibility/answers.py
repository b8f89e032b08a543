"""What a stored call should give, by brute force."""

import math

import numpy as np

import vicinal
from tests.helpers.oracle import reference_pairs

_REACH = 3.6  # beyond every stored cutoff


def host(array):
    return np.array(array.detach().numpy() if hasattr(array, "detach") else array)


def like(array, model):
    """In the framework and the dtype of the model."""
    if hasattr(model, "new_tensor"):
        return model.new_tensor(array)
    array = np.asarray(array, model.dtype)
    return array if isinstance(model, np.ndarray) else model.__array_namespace__().asarray(array)


def moved(call, distance, seed=0):
    """The same call, with every atom that far from where it was."""
    steps = np.random.default_rng(seed).normal(size=call["positions"].shape)
    steps *= distance / np.linalg.norm(steps, axis=1, keepdims=True)
    return call | {"positions": like(host(call["positions"]) + steps, call["positions"])}


def systems_of(call):
    if "batch_idx" in call:
        return host(call["batch_idx"])
    sizes = np.diff(host(call.get("batch_ptr", [0, len(call["positions"])])))
    return np.repeat(np.arange(len(sizes)), sizes)


def _cells(call):
    cell = host(call.get("cell", np.zeros((3, 3)))).astype(float)
    return np.broadcast_to(cell, (systems_of(call).max() + 1, 3, 3))


def _cutoff(cutoff, i, j):
    if isinstance(cutoff, vicinal.Radii):
        return cutoff.radii[i] + cutoff.radii[j]
    if isinstance(cutoff, vicinal.TypeCutoffs):
        key = cutoff.types[i], cutoff.types[j]
        return cutoff.cutoffs.get(key, cutoff.cutoffs.get(key[::-1], cutoff.default))
    return cutoff


def expected_pairs(call):
    """The vector of each `(i, j, *S)`."""
    positions, systems, found = host(call["positions"]).astype(float), systems_of(call), {}
    pbc = np.broadcast_to(call.get("pbc", "cell" in call), (systems.max() + 1, 3))
    excluded = [set(pair) for pair in call.get("exclude", ())]
    for system, cell in enumerate(_cells(call)):
        atoms = np.flatnonzero(systems == system)
        pairs = reference_pairs(positions[atoms], _REACH, cell, pbc[system])
        pairs[:, :2] = atoms[pairs[:, :2]]
        for i, j, *shift in pairs.tolist():
            is_mirror = call.get("half") and (i, 0, 0, 0) > (j, *shift)
            if is_mirror or {i, j} in excluded or i not in call.get("targets", [i]):
                continue
            vector = positions[j] - positions[i] + shift @ cell
            if np.linalg.norm(vector) < _cutoff(call["cutoff"], i, j):
                found[i, j, *shift] = vector
    return found


def assert_right_pairs(result, call):
    mask, expected = host(result.mask), expected_pairs(call)
    if isinstance(result, vicinal.NeighborMatrix):
        i, j = host(result.row_atoms).repeat(host(result.counts)), host(result.indices)[mask]
        assert (host(result.indices)[~mask] == call.get("fill_value", len(call["positions"]))).all()
    else:
        i, j = host(result.i)[mask], host(result.j)[mask]
    pairs = list(map(tuple, np.column_stack([i, j, host(result.shifts)[mask]]).tolist()))
    assert expected and host(result.ok).all()
    assert (pairs if call.get("sort") else sorted(pairs)) == sorted(expected)

    vectors = np.array([expected[pair] for pair in pairs])
    lengths = np.linalg.norm(vectors, axis=1)
    values = {"vectors": vectors, "distances": lengths}
    values = {name: each for name, each in values.items() if call.get(name)}
    if (pair_fn := call.get("pair_fn")) is not None:
        first, second = host(call["params"])[i], host(call["params"])[j]
        if isinstance(pair_fn, vicinal.PairPotential):
            rows = zip(lengths, first, second, strict=True)
            energies, slopes = np.array([pair_fn.function(*r, call["cutoff"]) for r in rows]).T
            forces = vectors * (slopes / lengths)[:, None]
        else:
            energies, forces = zip(*map(pair_fn, vectors, lengths, first, second), strict=True)
        values |= {"pair_energies": energies, "pair_forces": forces}
    for name, each in values.items():
        assert_close(host(getattr(result, name))[mask], each)


def expected_sums(potential, call):
    """The arrays of a `PotentialResult`, and the energy's gradient in each cell."""
    systems, both_ways = systems_of(call), call | {"half": False}
    atoms, count = len(systems), systems.max() + 1
    params = np.broadcast_to(host(call["params"]), (atoms, call["params"].shape[1]))
    energies, forces = np.zeros(atoms), np.zeros((atoms, 3))
    virial, cell_gradient = np.zeros((2, count, 3, 3))
    for (i, j, *shift), vector in expected_pairs(both_ways).items():
        length = math.hypot(*vector)
        energy, slope = potential.function(length, params[i], params[j], call["cutoff"])
        force = slope * vector / length
        energies[i] += energy / 2
        forces[i] += force
        virial[systems[i]] -= np.outer(vector, force) / 2
        cell_gradient[systems[i]] += np.outer(shift, force) / 2
    sums = {"energy": np.bincount(systems, energies), "atom_energies": energies}
    return sums | {"forces": forces, "virial": virial}, cell_gradient


def assert_right_sums(result, potential, call):
    assert host(result.ok).all()
    for name, expected in expected_sums(potential, call)[0].items():
        assert_close(getattr(result, name), expected)


def assert_close(found, expected):
    tolerance = 1e-5 if host(found).dtype == np.float32 else 1e-10
    np.testing.assert_allclose(host(found), expected, rtol=tolerance, atol=tolerance)
