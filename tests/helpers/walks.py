"""Random walks of a Verlet list, and pair functions with answers in plain NumPy."""

import math

import numpy as np
from hypothesis import strategies as st

import vicinal
from tests.helpers.strategies import seeds, structures
from tests.helpers.support import (
    METHODS,
    as_batch,
    converted,
    in_order,
    lengths,
    on_host,
    row_slots,
    table,
    to_numpy,
)
from vicinal import SystemCutoffs

SEARCHES = {"pairs": vicinal.neighbor_list, "matrix": vicinal.neighbor_matrix}


@vicinal.pair_function
def tilted(vector, r, params_i, params_j, cutoff):
    """Neither radial nor symmetric."""
    x, y, z = vector
    scale = params_i[0] + 2 * params_j[1]
    return scale * x * y + z * cutoff + r * r, (
        scale * y + 2 * x,
        scale * x + 2 * y,
        cutoff + 2 * z,
    )


@vicinal.pair_potential
def soft(r, params_i, params_j, cutoff):
    """Smooth at any distance, zero included, and not symmetric."""
    height, gap = (params_i[0] + 2 * params_j[1]) / 9, cutoff**2 - r * r
    return height * gap**2 + math.cos(r), -4 * height * gap * r - math.sin(r)


def systems_of(call):
    if "batch_ptr" in call:
        return np.arange(len(call["batch_ptr"]) - 1).repeat(np.diff(call["batch_ptr"]))
    return call.get("batch_idx", np.zeros(len(call["positions"]), int))


def pair_cutoffs(call, i, j):
    cutoff = call["cutoff"]
    if isinstance(cutoff, SystemCutoffs):
        return cutoff.cutoffs[systems_of(call)[i]]
    if isinstance(cutoff, vicinal.Radii):
        return cutoff.radii[i] + cutoff.radii[j]
    if isinstance(cutoff, vicinal.TypeCutoffs):
        both = cutoff.cutoffs | {key[::-1]: length for key, length in cutoff.cutoffs.items()}
        kinds = zip(cutoff.types[i].tolist(), cutoff.types[j].tolist(), strict=True)
        return np.array([both.get(key, cutoff.default) for key in kinds])
    return np.full(len(i), cutoff)


def soft_sums(call, params):
    """From a float64 list, which the other tests hold to the oracle."""
    names = "cutoff", "cell", "pbc", "batch_ptr", "batch_idx", "num_systems", "exclude"
    given = {name: call[name] for name in names if name in call}
    pairs = vicinal.neighbor_list(call["positions"].astype(float), **given, vectors=True)
    i, j, r, systems = pairs.i, pairs.j, lengths(pairs.vectors), systems_of(call)
    height, gap = (
        (params[i, 0] + 2 * params[j, 1]) / 9,
        pair_cutoffs(call, i, j) ** 2 - r * r,
    )
    energies, slopes = (height * gap**2 + np.cos(r)) / 2, (-4 * height * gap * r - np.sin(r)) / 2
    pulls = pairs.vectors * (slopes / np.where(r > 0, r, np.inf))[:, None]
    atoms, count = len(systems), len(pairs.segment_counts)
    sums = {"energy": count, "atom_energies": atoms, "forces": (atoms, 3), "virial": (count, 3, 3)}
    sums = {name: np.zeros(shape) for name, shape in sums.items()}
    np.add.at(sums["energy"], systems[i], energies)
    np.add.at(sums["virial"], systems[i], -pairs.vectors[:, :, None] * pulls[:, None, :])
    for ends, sign in ((i, 1), (j, -1)):
        np.add.at(sums["atom_energies"], ends, energies / 2)
        np.add.at(sums["forces"], ends, sign * pulls)
    return sums


def assert_sums(result, expected, tolerance=1e-9):
    assert to_numpy(result.ok).all()
    for name, values in expected.items():
        found = to_numpy(getattr(result, name))
        near = max(tolerance, 2 * np.finfo(found.dtype).eps) * max(
            np.abs(values).max(initial=0), 10
        )
        np.testing.assert_allclose(found, values, rtol=0, atol=near, err_msg=name)


def assert_tilted(result, call, params):
    """The values of a result that has float64 vectors."""
    result = on_host(result)
    (i, j), slots = table(result).T[:2], row_slots(result)
    vector = result.vectors.reshape(-1, 3)[slots].T
    expected = tilted(vector, lengths(vector.T), params[i].T, params[j].T, pair_cutoffs(call, i, j))
    np.testing.assert_allclose(result.pair_energies.ravel()[slots], expected[0], 1e-12, 1e-12)
    forces = result.pair_forces.reshape(-1, 3)[slots]
    np.testing.assert_allclose(forces.T, expected[1], 1e-12, 1e-12)
    assert not (result.pair_energies[~result.mask].any() or result.pair_forces[~result.mask].any())


def assert_like_fresh(result, fresh, ordered):
    result, found, wanted = on_host(result), table(result), table(fresh)
    np.testing.assert_array_equal(result.counts, fresh.counts)
    np.testing.assert_array_equal(*((found, wanted) if ordered else map(in_order, (found, wanted))))
    for name in ("vectors", "distances", "pair_energies", "pair_forces"):
        if getattr(fresh, name) is not None:
            tail = getattr(fresh, name).shape[fresh.mask.ndim :]
            ours, theirs = (
                getattr(each, name).reshape(-1, *tail)[row_slots(each)][np.lexsort(rows.T)]
                for each, rows in ((result, found), (fresh, wanted))
            )
            near = 100 * np.finfo(ours.dtype).eps * name.startswith("pair")
            np.testing.assert_allclose(ours, theirs, near, near, err_msg=name)


def draw_call(data, random, methods, dtype):
    """The arguments of a search."""
    parts = data.draw(
        st.lists(
            structures(most_atoms=data.draw(st.sampled_from([12, 70])), dtype=dtype),
            min_size=1,
            max_size=3,
        )
    )
    call = as_batch(parts) | {"method": data.draw(st.sampled_from(methods))}
    atoms = len(call["positions"])
    if data.draw(st.booleans()):
        order = random.permutation(atoms)
        call |= {"batch_idx": systems_of(call)[order], "positions": call["positions"][order]}
        del call["batch_ptr"]
    rules = {
        "one": 3.0,
        "several": (2.0, 3.0),
        "systems": SystemCutoffs(random.choice([1.5, 3.0], len(parts))),
        "radii": vicinal.Radii(random.choice([0.0, 1.0, 1.5], atoms)),
        "types": vicinal.TypeCutoffs(random.integers(0, 3, atoms), {(0, 1): 3.0, (2, 2): 0.0}, 2.0),
    }
    call["cutoff"] = rules[data.draw(st.sampled_from(["one", "one", *rules]))]
    if atoms and random.random() < 0.3:
        shifts = random.integers(-1, 2, (20, 3 * random.integers(2)))
        call["exclude"] = np.column_stack([random.integers(0, atoms, (20, 2)), shifts])
    return call


def _step(random, call, size):
    """Move atoms, and now and then strain or turn the cell, or put atoms in other cells."""
    systems, cells, dtype = systems_of(call), call["cell"], call["positions"].dtype
    sizes = size * random.choice([0.0, 0.05, 0.2, 1.0], len(cells))
    positions = call["positions"] + sizes[systems, None] * random.uniform(-1, 1, (len(systems), 3))
    if random.random() < 0.5:
        strains = np.eye(3) + 0.05 * sizes[:, None, None] * random.uniform(
            -1, 1, (len(cells), 3, 3)
        )
        cells = cells @ strains
        if random.random() < 0.8:
            positions = np.einsum("na,nab->nb", positions, strains[systems])
    if random.random() < 0.5:
        jumps = random.integers(-2, 3, (len(systems), 3)) * (random.random((len(systems), 1)) < 0.3)
        lattice = np.where(call["pbc"][:, :, None], cells, 0.0)[systems]
        positions = positions + np.einsum("na,nab->nb", jumps, lattice)
    return call | {"positions": positions.astype(dtype), "cell": cells}


def check_walk(data, move=lambda array: array, methods=("auto", *METHODS), steps=8, dtypes=None):
    """Any options along any path: pairs and sums are always those of a fresh search."""
    random = np.random.default_rng(data.draw(seeds))
    dtype = data.draw(st.sampled_from(dtypes or [np.float64, np.float32]))
    call = draw_call(data, random, methods, dtype)
    atoms, layout = len(call["positions"]), data.draw(st.sampled_from(list(SEARCHES)))
    params = random.random((atoms, 2))
    call |= {
        name: True
        for name in ("sort", "self_pairs", "vectors", "distances")
        if random.random() < 0.3
    }
    if random.random() < 0.2:
        call["sort"] = "distance"
    if random.random() < 0.25:
        call |= {"nearest": 3} | ({"tie_tolerance": 0.3} if random.random() < 0.5 else {})
    elif random.random() < 0.3:
        call["half"] = True
    if atoms and random.random() < 0.25:
        call["targets"] = random.integers(0, atoms, random.integers(2 * atoms))
    if random.random() < 0.25:
        call |= {"pair_fn": tilted, "params": params}
    skin = data.draw(st.sampled_from([0.6, 0.6, 1.5, 0.0]))
    path = [call]
    for _ in range(steps):
        path.append(_step(random, path[-1], 0.3))
    fresh = [_each(SEARCHES[layout](**step)) for step in path]

    sizes = {}
    if data.draw(st.booleans()):
        name = (
            "width" if layout == "matrix" else data.draw(st.sampled_from(["capacity", "segments"]))
        )
        need = "segment_counts" if name == "segments" else "required"
        sizes[name] = np.max([getattr(r, need) for results in fresh for r in results], 0).tolist()
        sizes["check"] = data.draw(st.booleans())
        sizes["skin_capacity"] = 400_000 if not sizes["check"] else None
    verlet = vicinal.verlet_list(**converted(call, move), skin=skin, layout=layout, **sizes)
    for step, results in zip(path, fresh, strict=True):
        force = move(random.random(len(call["cell"])) < 0.3) if random.random() < 0.2 else None
        inplace = random.random() < 0.5
        verlet = verlet.update(move(step["positions"]), move(step["cell"]), force, inplace)
        assert to_numpy(verlet.ok).all()
        assert force is None or to_numpy(verlet.rebuilt)[to_numpy(force)].all()
        for result, expected in zip(_each(verlet.neighbors), results, strict=True):
            assert_like_fresh(result, expected, "sort" in call or "nearest" in call)
        if not {"nearest", "targets"} & call.keys() and random.random() < 0.3:
            sums = _each(soft(verlet, params=move(params)))
            for result, cutoff in zip(sums, _each(call["cutoff"]), strict=True):
                assert_sums(result, soft_sums(step | {"cutoff": cutoff}, params), 1e-7)


def check_walk_of_sums(data, move=lambda array: array, methods=("auto", *METHODS), steps=6):
    """A list that only potentials use gives the sums of a fresh search along any path."""
    random = np.random.default_rng(data.draw(seeds))
    call = draw_call(data, random, methods, data.draw(st.sampled_from([np.float64, np.float32])))
    params, skin = (
        random.random((len(call["positions"]), 2)),
        data.draw(st.sampled_from([0.6, 1.5])),
    )
    verlet = vicinal.verlet_list(**converted(call, move), skin=skin, layout=None)
    for _ in range(steps):
        call = _step(random, call, 0.3)
        force = move(random.random(len(call["cell"])) < 0.3) if random.random() < 0.2 else None
        verlet = verlet.update(move(call["positions"]), move(call["cell"]), force)
        sums = _each(soft(verlet, params=move(params)))
        for result, cutoff in zip(sums, _each(call["cutoff"]), strict=True):
            assert_sums(result, soft_sums(call | {"cutoff": cutoff}, params), 1e-7)


def _each(value):
    return value if isinstance(value, tuple) else (value,)


def check_sums(data, move=lambda array: array, methods=("auto", *METHODS)):
    random = np.random.default_rng(data.draw(seeds))
    call = draw_call(data, random, methods, data.draw(st.sampled_from([np.float64, np.float32])))
    params = random.random((len(call["positions"]), 2))
    results = _each(soft(**converted(call | {"params": params}, move)))
    for result, cutoff in zip(results, _each(call["cutoff"]), strict=True):
        assert to_numpy(result.forces).dtype == call["positions"].dtype
        assert_sums(result, soft_sums(call | {"cutoff": cutoff}, params), 1e-7)


def check_pair_values(data, move=lambda array: array, methods=("auto", *METHODS)):
    random = np.random.default_rng(data.draw(seeds))
    call = draw_call(data, random, methods, np.float64)
    atoms, layout = len(call["positions"]), data.draw(st.sampled_from(list(SEARCHES)))
    call |= {"pair_fn": tilted, "params": random.random((atoms, 2)), "vectors": True}
    call |= data.draw(st.sampled_from([{}, {"half": True}, {"nearest": 2}, {"self_pairs": True}]))
    if atoms and random.random() < 0.3:
        call["targets"] = random.integers(0, atoms, atoms)
    if layout == "pairs":
        call |= data.draw(st.sampled_from([{}, {"capacity": 40_000}, {"segments": 20_000}]))
    results = SEARCHES[layout](**converted(call, move))
    if data.draw(st.booleans()):
        flags = move(random.random(len(call["cell"])) < 0.5)
        results = SEARCHES[layout](**converted(call, move), out=results, rebuild=flags)
    for result, cutoff in zip(_each(results), _each(call["cutoff"]), strict=True):
        assert_tilted(result, call | {"cutoff": cutoff}, call["params"])
        other = result.to_matrix() if layout == "pairs" else result.to_pairs()
        assert_tilted(other, call | {"cutoff": cutoff}, call["params"])
