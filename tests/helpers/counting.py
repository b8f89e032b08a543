"""Random counts and histograms of every kind, checked against the pairs of the oracle."""

import numpy as np
from hypothesis import strategies as st

import vicinal
from tests.helpers.scenes import draw_cutoff, draw_options, draw_scene
from tests.helpers.support import to_numpy

_UNUSED = ("sort", "vectors", "distances", "index_dtype")


def check_any_count(draw, call, dtypes=(np.float64, np.float32)):
    """`call(function, **arguments)` gets NumPy's arguments, and may pass on any framework's."""
    random, scene = draw_scene(draw, dtypes)
    cutoff, limits = draw_cutoff(draw, random, scene)
    options = {n: v for n, v in draw_options(draw, random, scene).items() if n not in _UNUSED}
    arguments = scene.arguments | options | {"cutoff": cutoff}

    def each_result(returned):
        assert isinstance(returned, tuple) == isinstance(cutoff, tuple)
        return zip(returned if isinstance(cutoff, tuple) else [returned], limits, strict=True)

    for counts, limit in each_result(call(vicinal.count_neighbors, **arguments)):
        expected = np.array(list(map(len, scene.rows(limit, options))), np.int32)
        np.testing.assert_array_equal(to_numpy(counts), expected, strict=True)

    # These bins have edges at 1.5 and 3, which are lengths of the lattices that are drawn.
    bins, types = draw(st.sampled_from([1, 6, 8, 100])), np.zeros(len(scene.systems), int)
    del arguments["half"]
    if has_types := draw(st.booleans()):
        types = random.integers(0, 3, len(types))
        arguments |= {"types": types, "num_types": 3}
        if "queries" in arguments:
            arguments["types"], arguments["query_types"] = np.split(types, [scene.first_query])
    for found, limit in each_result(call(vicinal.pair_histogram, **arguments, bins=bins)):
        rows = scene.rows(limit, options | {"half": False})
        _check_histogram(found, scene, rows, types, options.get("targets", slice(None)))
        assert found.counts.shape == ((3, 3, bins) if has_types else (bins,))


def _check_histogram(found, scene, rows, types, targets):
    counts, stored_edges, rdf = map(to_numpy, (found.counts, found.edges, found.rdf))
    type_count, bins = 3 if counts.ndim == 3 else 1, counts.shape[-1]
    edges = np.linspace(0, round(float(stored_edges[-1]), 3), bins + 1)
    np.testing.assert_array_equal(stored_edges, edges.astype(stored_edges.dtype))
    assert found.ok and stored_edges.dtype == rdf.dtype == scene.arguments["positions"].dtype

    places, expected = np.concatenate([np.zeros(0, int), *rows]), np.zeros((3, 3, bins), int)
    i, j = scene.pairs[places, :2].T
    in_bins = edges.searchsorted(scene.distances[places], side="right") - 1
    np.add.at(expected, (types[i + scene.first_query], types[j], in_bins), 1)
    expected = expected[:type_count, :type_count]
    np.testing.assert_array_equal(counts, expected.reshape(counts.shape))

    ideal, atoms = np.zeros((3, 3)), len(scene.arguments["positions"])
    for atom in np.arange(scene.first_query, len(types))[targets]:
        system = scene.systems[atom]
        is_bulk, cell = scene.arguments["pbc"][system].all(), scene.arguments["cell"][system]
        for other in np.flatnonzero(scene.systems[:atoms] == system):
            ideal[types[atom], types[other]] += 1 / abs(np.linalg.det(cell)) if is_bulk else np.nan
    with np.errstate(invalid="ignore"):
        shells = 4 / 3 * np.pi * np.diff(edges**3)
        right = expected / (ideal[:type_count, :type_count, None] * shells)
    np.testing.assert_allclose(rdf, right.reshape(rdf.shape), 1e4 * np.finfo(rdf.dtype).eps)
