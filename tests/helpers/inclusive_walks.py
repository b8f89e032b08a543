"""Random walks of a Verlet list with `strict=False`, and what must hold at each step."""

import numpy as np
from hypothesis import strategies as st

import vicinal
from tests.helpers.strategies import seeds
from tests.helpers.support import (
    METHODS,
    converted,
    in_order,
    lengths,
    on_host,
    row_slots,
    table,
    to_numpy,
)
from tests.helpers.trajectory import CELL, PATH, REST
from tests.helpers.walks import (
    SEARCHES,
    _each,
    _step,
    assert_sums,
    draw_call,
    pair_cutoffs,
    soft,
    soft_sums,
    systems_of,
)


def vectors_of(call, pairs):
    """The defining formula, for rows `i, j, Sa, Sb, Sc` of a batch."""
    positions, systems = call["positions"].astype(float), systems_of(call)[pairs[:, 0]]
    cells = np.where(call["pbc"][:, :, None], call["cell"], 0.0)[systems]
    a, b, c = (pairs[:, [2 + axis]] * cells[:, axis] for axis in range(3))
    return (positions[pairs[:, 1]] - positions[pairs[:, 0]]) + ((a + b) + c)


def assert_includes(neighbors, call):
    """Those within the cutoff are a fresh search's pairs, and all have their present measures."""
    fresh = _each(vicinal.neighbor_list(**call))
    for result, exact, cutoff in zip(_each(neighbors), fresh, _each(call["cutoff"]), strict=True):
        result, pairs = on_host(result), table(result)
        vectors, slots = vectors_of(call, pairs), row_slots(result)
        within = pairs[lengths(vectors) < pair_cutoffs(call | {"cutoff": cutoff}, *pairs.T[:2])]
        order = np.asarray if call.get("sort") else in_order
        np.testing.assert_array_equal(order(within), order(table(exact)))
        assert not result.shifts[~result.mask].any()
        for name, expected in (("vectors", vectors), ("distances", lengths(vectors))):
            assert (getattr(result, name) is not None) == call.get(name, False)
            if call.get(name):
                found = getattr(result, name).reshape(-1, *expected.shape[1:])
                np.testing.assert_array_equal(found[slots], expected.astype(found.dtype))
        if call.get("distances"):
            assert (result.distances[~result.mask] == result._padding).all()


def widened(call, skin):
    cutoff = call["cutoff"]
    if isinstance(cutoff, vicinal.Radii):
        cutoff = vicinal.Radii(cutoff.radii + skin / 2)
    elif isinstance(cutoff, vicinal.SystemCutoffs):
        cutoff = vicinal.SystemCutoffs(cutoff.cutoffs + skin)
    elif isinstance(cutoff, vicinal.TypeCutoffs):
        entries = {key: length and length + skin for key, length in cutoff.cutoffs.items()}
        cutoff = vicinal.TypeCutoffs(cutoff.types, entries, cutoff.default + skin)
    else:
        cutoff = tuple(c + skin for c in cutoff) if isinstance(cutoff, tuple) else cutoff + skin
    return call | {"cutoff": cutoff}


def _draw_options(random, call):
    atoms = len(call["positions"])
    if isinstance(call.get("exclude"), np.ndarray):
        call["exclude"] = call["exclude"][:, :2]
    for name in ("sort", "self_pairs", "vectors", "distances", "half"):
        call |= {name: True} if random.random() < 0.3 else {}
    if atoms and random.random() < 0.25:
        call["targets"] = random.integers(0, atoms, random.integers(2 * atoms))
    return call | ({"index_dtype": "int64"} if random.random() < 0.2 else {})


def check_inclusive_walk(data, move=lambda array: array, methods=("auto", *METHODS), steps=8):
    """Any options along any path, with earlier lists that must stay as they were."""
    random = np.random.default_rng(data.draw(seeds))
    dtype = data.draw(st.sampled_from([np.float64, np.float32]))
    path = [_draw_options(random, draw_call(data, random, methods, dtype))]
    for _ in range(steps):
        path.append(_step(random, path[-1], random.choice([0.02, 0.3])))
    call, skin = path[0], data.draw(st.sampled_from([0.6, 0.6, 1.5, 0.0]))
    name = data.draw(st.sampled_from(["", "", "capacity", "segments", "width"]))
    layout = "matrix" if name == "width" or (not name and random.random() < 0.5) else "pairs"
    wide = [_each(SEARCHES[layout](**widened(step, skin))) for step in path]
    sizes = {}
    if name:
        need = "required" if name == "width" else "segment_counts"
        most = np.max([getattr(result, need) for results in wide for result in results], 0)
        sizes = {name: (most.sum() if name == "capacity" else most).tolist()}
        sizes["check"] = data.draw(st.booleans())

    verlet = vicinal.verlet_list(
        **converted(call, move), skin=skin, strict=False, layout=layout, **sizes
    )
    row_systems = systems_of(call)[call.get("targets", slice(None))]
    last_rebuilds, earlier = np.zeros(len(call["cell"]), int), []
    for k, step in enumerate(path):
        force = move(random.random(len(call["cell"])) < 0.3) if random.random() < 0.2 else None
        inplace = random.random() < 0.5
        earlier += [] if inplace else [(verlet, path[max(k - 1, 0)])]
        same_cell = k and step["cell"] is path[k - 1]["cell"]
        cell = None if same_cell else move(step["cell"])
        verlet = verlet.update(move(step["positions"]), cell, force, inplace)
        assert to_numpy(verlet.ok).all()
        assert force is None or to_numpy(verlet.rebuilt)[to_numpy(force)].all()
        assert_includes(verlet.neighbors, step)
        last_rebuilds[to_numpy(verlet.rebuilt)] = k
        for index, result in enumerate(_each(verlet.neighbors)):
            counts = np.array([results[index].counts for results in wide])
            expected = counts[last_rebuilds[row_systems], np.arange(len(row_systems))]
            np.testing.assert_array_equal(to_numpy(result.counts), expected)

    for old, step in earlier:
        assert_includes(old.neighbors, step)
    for old, _ in earlier[-1:]:
        assert_includes(old.update(move(step["positions"]), move(step["cell"])).neighbors, step)
    if "targets" not in call and random.random() < 0.3:
        params = random.random((len(call["positions"]), 2))
        sums = _each(soft(verlet, params=move(params)))
        for result, cutoff in zip(sums, _each(call["cutoff"]), strict=True):
            assert_sums(result, soft_sums(path[-1] | {"cutoff": cutoff}, params), 1e-7)


def wrapped_step(step):
    """A call of the short trajectory, in which other atoms are in other cells at each step."""
    jumps = np.random.default_rng(step).integers(-1, 2, (50, 3)) * (np.arange(50) % 5 == 0)[:, None]
    lattice = np.where(REST["pbc"][:, :, None], CELL, 0.0)[systems_of(REST)]
    positions = PATH[step] + np.einsum("na,nab->nb", jumps, lattice)
    return REST | {"positions": positions, "cell": CELL}
