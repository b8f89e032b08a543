"""Random calls of every kind, checked against the oracle filtered in plain NumPy."""

import numpy as np
from hypothesis import strategies as st

import vicinal
from tests.helpers.strategies import seeds, structures
from tests.helpers.support import (
    METHODS,
    as_batch,
    first_half,
    joined,
    lengths,
    on_host,
    row_slots,
    table,
    to_numpy,
)
from vicinal import SystemCutoffs

FIXED_LAYOUTS = ("capacity", "segments", "width")
LAYOUTS = ("exact", "matrix", "chunks", *FIXED_LAYOUTS)
FINER = ("naive_scalar", "naive_tile", "cell_list_atom_centric", "cell_list_pair_centric")
WIDEST = 4.0


class Scene:
    """A batch in the caller's atom order, with every pair out to WIDEST, self pairs included."""

    def __init__(self, parts, labelled, order, is_query=None):
        self.parts, self.arrangement = parts, (labelled, order, is_query)
        self.arguments = as_batch(parts)
        self.systems = np.arange(len(parts)).repeat(np.diff(self.arguments["batch_ptr"]))[order]
        self.arguments["positions"] = self.arguments["positions"][order]
        if labelled:
            del self.arguments["batch_ptr"]
            self.arguments |= {"batch_idx": self.systems, "num_systems": len(parts)}
        references = [
            np.concatenate(
                [s.reference(WIDEST), np.outer(np.arange(len(s.positions)), [1, 1, 0, 0, 0])]
            )
            for s in parts
        ]
        pairs = joined(references, parts)
        pairs[:, :2] = np.argsort(order)[pairs[:, :2]]
        vectors = np.concatenate([s.vectors(p) for s, p in zip(parts, references, strict=True)])
        sorting = np.lexsort(pairs.T[::-1])
        self.pairs, self.vectors = pairs[sorting], vectors[sorting]
        self.num_systems, self.first_query, self.row_systems = len(parts), 0, self.systems
        if is_query is not None:
            self._split_off(is_query, labelled)
        self.distances = lengths(self.vectors)

    def _split_off(self, is_query, labelled):
        """Make some atoms queries. `systems` then lists the other atoms, and after them these."""
        points, systems = self.arguments["positions"], self.systems
        self.arguments |= {"positions": points[~is_query], "queries": points[is_query]}
        for name, own in (("batch", systems[~is_query]), ("query", systems[is_query])):
            offsets = np.searchsorted(own, np.arange(self.num_systems + 1))
            self.arguments |= {f"{name}_idx": own} if labelled else {f"{name}_ptr": offsets}
        self.first_query, self.row_systems = int((~is_query).sum()), systems[is_query]
        self.systems = np.concatenate([systems[~is_query], self.row_systems])
        kept = is_query[self.pairs[:, 0]] & ~is_query[self.pairs[:, 1]]
        self.pairs, self.vectors = self.pairs[kept], self.vectors[kept]
        numbers = np.where(is_query, is_query.cumsum(), (~is_query).cumsum()) - 1
        self.pairs[:, :2] = numbers[self.pairs[:, :2]]

    def rows(self, limits, options):
        """For each row, the places in `self.pairs` that it should hold."""
        pairs, distances = self.pairs, self.distances
        has_queries = "queries" in self.arguments
        keep = distances < limits(pairs[:, 0] + self.first_query, pairs[:, 1])
        if not (options["self_pairs"] or has_queries):
            keep &= (pairs[:, 0] != pairs[:, 1]) | pairs[:, 2:].any(axis=1)
        if options["half"]:
            keep &= first_half(pairs)
        exclude = options.get("exclude", [])
        if isinstance(exclude, vicinal.Groups):
            of_rows = exclude.query_ids if has_queries else exclude.ids
            keep, exclude = keep & (of_rows[pairs[:, 0]] != exclude.ids[pairs[:, 1]]), []
        for row in exclude:
            for excluded in [row] if has_queries else (row, [row[1], row[0], *-row[2:]]):
                keep &= (pairs[:, : len(row)] != excluded).any(axis=1)
        rows = []
        for atom in options.get("targets", range(len(self.row_systems))):
            places = np.flatnonzero(keep & (pairs[:, 0] == atom))
            if len(places) > options.get("nearest", np.inf):
                closest = places[np.argsort(distances[places], kind="stable")[: options["nearest"]]]
                if "tie_tolerance" in options:
                    closest = places[
                        distances[places] <= distances[closest[-1]] + options["tie_tolerance"]
                    ]
                places = np.sort(closest)
            rows.append(places)
        return rows


def draw_scene(draw, dtypes):
    """A seeded generator for further choices, and the scene."""
    random = np.random.default_rng(draw(seeds))
    dtype = draw(st.sampled_from(dtypes))
    parts = draw(st.lists(structures(dtype=dtype), min_size=1, max_size=3))
    atoms, labelled = sum(len(s.positions) for s in parts), draw(st.booleans())
    order = random.permutation(atoms) if labelled else np.arange(atoms)
    is_query = random.random(atoms) < 0.5 if random.random() < 0.3 else None
    return random, Scene(parts, labelled, order, is_query)


def draw_cutoff(draw, random, scene):
    """The argument, and for each result a function from i and j to their cutoff."""
    kind = draw(st.sampled_from(["number", "tuple", "radii", "types", "systems"]))
    atoms = len(scene.systems)

    def split(values):
        return (
            np.split(values, [scene.first_query])
            if "queries" in scene.arguments
            else [values, None]
        )

    if kind == "systems":
        cutoffs = random.choice([1.5, 2.2, WIDEST], scene.num_systems)
        return SystemCutoffs(cutoffs), [lambda i, j: cutoffs[scene.systems[i]]]
    if kind == "radii":
        radii = random.choice([0.0, 0.75, 1.5, 2.0], atoms)
        return vicinal.Radii(*split(radii)), [lambda i, j: radii[i] + radii[j]]
    if kind == "types":
        types, default = random.choice([1, 6, 8], atoms), draw(st.sampled_from([0.0, 2.0]))
        limits = np.full((9, 9), default)
        limits[1, 8] = limits[8, 1] = 3.0
        limits[8, 8] = 1.5
        entries, (of_atoms, of_queries) = {(8, 1): 3.0, (8, 8): 1.5, (7, 7): 99.0}, split(types)
        rule = vicinal.TypeCutoffs(of_atoms, entries, default, of_queries)
        return rule, [lambda i, j: limits[types[i], types[j]]]
    values = random.choice([1.5, 2.2, 3.0, WIDEST], 1 if kind == "number" else 3).tolist()
    return values[0] if kind == "number" else tuple(values), [lambda i, j, v=v: v for v in values]


def draw_options(draw, random, scene):
    atoms = len(scene.row_systems)
    options = {name: draw(st.booleans()) for name in ("half", "self_pairs", "vectors", "distances")}
    options["half"] &= "queries" not in scene.arguments
    options["sort"] = draw(st.sampled_from([False, True, "distance"]))
    options["method"] = draw(
        st.sampled_from([*METHODS, "auto"]) | st.sampled_from([*METHODS, *FINER])
    )
    if random.random() < 0.4:
        options["index_dtype"] = "int64"
    if draw(st.booleans()):
        options["targets"] = random.choice(atoms, random.integers(0, 2 * atoms + 1))
    if len(scene.pairs) and draw(st.booleans()):
        options["exclude"] = random.choice(scene.pairs, 12)[:, : draw(st.sampled_from([2, 5]))]
    if random.random() < 0.2:
        ids = random.choice([-7, 0, 3, 2**31 - 1][: random.integers(1, 5)], len(scene.systems))
        has_queries = "queries" in scene.arguments
        options["exclude"] = vicinal.Groups(*np.split(ids, [scene.first_query] * has_queries))
    if not options["half"] and draw(st.booleans()):
        options["nearest"] = draw(st.sampled_from([1, 2, 5, 12, 40]))
        if draw(st.booleans()):
            options["tie_tolerance"] = draw(st.sampled_from([0.0, 1e-6, 0.5]))
    return options


def check_rows(result, rows, scenes, options):
    """`rows[r]` are places in `scenes[r]`."""
    mask, ok, num_pairs = (
        to_numpy(result.mask),
        np.array(to_numpy(result.ok)),
        int(result.num_pairs),
    )
    result = on_host(result)
    np.testing.assert_array_equal(mask, result.mask)
    assert result.counts.tolist() == [len(places) for places in rows]
    assert ok.all() and num_pairs == sum(map(len, rows))
    found, slots = table(result), row_slots(result)
    order = np.lexsort([*found.T[::-1], np.arange(len(rows)).repeat(result.counts)])

    def expected(field, tail):
        parts = [getattr(scene, field)[places] for scene, places in zip(scenes, rows, strict=True)]
        return np.concatenate([np.empty((0, *tail)), *parts])

    np.testing.assert_array_equal(found[order], expected("pairs", [5]))
    if options["sort"]:
        lengths_first = expected("distances", []) * (options["sort"] == "distance")
        in_rows = np.lexsort([lengths_first, np.arange(len(rows)).repeat(result.counts)])
        np.testing.assert_array_equal(order[in_rows], np.arange(len(found)))
    np.testing.assert_array_equal(np.flatnonzero(result.mask), np.sort(slots))
    assert not result.shifts[~result.mask].any()
    for field, tail in (("vectors", [3]), ("distances", [])):
        values = getattr(result, field)
        assert (values is not None) == options[field]
        if options[field]:
            np.testing.assert_array_equal(
                values.reshape(-1, *tail)[slots][order], expected(field, tail).astype(values.dtype)
            )
            padding = values[~result.mask].reshape(-1, *(tail or [1]))
            assert (padding[:, 0] > 0).all() and not padding[:, 1:].any()


def check_any_combination(draw, call, layouts=LAYOUTS, dtypes=(np.float64, np.float32)):
    """`call(function, **arguments)` gets NumPy's arguments, and may pass on any framework's."""
    random, scene = draw_scene(draw, dtypes)
    parts, dtype = scene.parts, scene.arguments["positions"].dtype.type
    cutoff, limits = draw_cutoff(draw, random, scene)
    options, layout = draw_options(draw, random, scene), draw(st.sampled_from(layouts))

    def results_of(returned):
        assert isinstance(returned, tuple) == isinstance(cutoff, tuple)
        return returned if isinstance(cutoff, tuple) else [returned]

    row_systems = scene.row_systems[options.get("targets", slice(None))]
    before = [scene.rows(each, options) for each in limits]
    if layout == "chunks":
        most, first = draw(st.sampled_from([1, 50, 10**6])), 0
        for chunk in call(
            vicinal.iter_neighbor_list, cutoff=cutoff, max_pairs=most, **scene.arguments, **options
        ):
            count = results_of(chunk)[0].counts.shape[0]
            for result, rows in zip(results_of(chunk), before, strict=True):
                check_rows(result, rows[first : first + count], [scene] * count, options)
                assert result.num_pairs <= most or count == 1
            first += count
        assert first == len(row_systems)
        return

    moved = [s._replace(positions=np.roll(s.positions, 1, axis=0) * dtype(0.95)) for s in parts]
    later, flags = Scene(moved, *scene.arrangement), random.random(len(parts)) < 0.6
    after = [later.rows(each, options) for each in limits]
    counts = [
        np.array([max(map(len, both)) for both in zip(*rows, strict=True)], int)
        for rows in zip(before, after, strict=True)
    ]
    sizes = {
        "capacity": [int(each.sum()) + 3 for each in counts],
        "segments": [
            np.bincount(row_systems, each, len(parts)).astype(int) + flags for each in counts
        ],
        "width": [int(each.max(initial=0)) for each in counts],
    }
    fixed = (
        {layout: tuple(sizes[layout]) if isinstance(cutoff, tuple) else sizes[layout][0]}
        if layout in sizes
        else {}
    )
    search = vicinal.neighbor_matrix if layout in ("matrix", "width") else vicinal.neighbor_list

    returned = call(search, cutoff=cutoff, **scene.arguments, **options, **fixed)
    for result, rows in zip(results_of(returned), before, strict=True):
        other = result.to_pairs() if search is vicinal.neighbor_matrix else result.to_matrix()
        result = on_host(result)
        assert all(a is None or a.dtype == dtype for a in (result.vectors, result.distances))
        for each in (result, other):
            check_rows(each, rows, [scene] * len(rows), options)
        if layout == "segments":
            systems = np.searchsorted(result.segment_ptr, row_slots(result), side="right") - 1
            np.testing.assert_array_equal(systems, row_systems.repeat(result.counts))
    if fixed:
        returned = call(
            search, cutoff=cutoff, **later.arguments, **options, out=returned, rebuild=flags
        )
        for result, old, new in zip(results_of(returned), before, after, strict=True):
            rows = [(n if flags[s] else o) for s, o, n in zip(row_systems, old, new, strict=True)]
            check_rows(result, rows, [later if flags[s] else scene for s in row_systems], options)
