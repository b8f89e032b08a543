"""Batches with known faults, and other people's lists, for every route of validation."""

import numpy as np
from hypothesis import strategies as st

import vicinal
from tests.helpers.strategies import seeds, structures
from tests.helpers.support import Structure, as_batch, converted, joined, lengths

FAULTS = (None, None, "nan", "inf", "cell", "dependent", "skewed", "open", "dense", "sparse")


def faulty_batch(random, faults, dtype):
    """Jittered grids, which have no problem but their fault; and `(code, system, atom)` of each."""
    parts, expected, first = [], set(), 0
    for system, fault in enumerate(faults):
        side = random.choice([2, 3, 5])
        positions = 2.0 * np.indices([side] * 3).reshape(3, -1).T + 0.3 * random.random(
            (side**3, 3)
        )
        pbc = (random.random(3) < 0.7) | (fault in ("dependent", "skewed", "cell"))
        pbc[1] &= fault != "open"
        cell = 2.0 * side * np.diag(pbc)
        if fault in ("nan", "inf"):
            for atom in {*random.integers(side**3, size=2).tolist()}:
                positions[atom, random.integers(3)] = float(fault)
                expected.add(("not_finite", system, first + atom))
        elif fault == "cell":
            cell[random.integers(3), random.integers(3)] = np.nan
            expected.add(("not_finite", system, None))
        elif fault == "dependent":
            cell[1], pbc[2] = random.choice([0, -2]) * cell[0], random.random() < 0.5
            cell[2] *= pbc[2]
            expected.add(("dependent_cell", system, None))
        elif fault == "skewed":  # in doubt, but a sound basis of the same lattice
            cell[1] += 2**15 * cell[0]
        elif fault == "open":
            cell[1, random.integers(3)] = 1e-3
            expected.add(("cell_on_open_axis", system, None))
        elif fault is not None:
            scale = 0.05 if fault == "dense" else 30
            positions, cell = scale * positions, scale * cell
            expected.add(("density", system, None))
        parts.append(Structure(positions.astype(dtype), cell.astype(dtype), pbc))
        first += side**3
    return as_batch(parts) | {"types": np.ones(first, np.int32)}, expected


def check_any_faults(draw, convert, dtypes=(np.float32, np.float64)):
    random, faults = (
        np.random.default_rng(draw(seeds)),
        draw(st.lists(st.sampled_from(FAULTS), min_size=1, max_size=4)),
    )
    batch, expected = faulty_batch(random, faults, draw(st.sampled_from(dtypes)))
    on_host = draw(st.sampled_from([(), ("cell", "pbc"), ("pbc", "batch_ptr", "types")]))
    arrays = converted(batch, convert, on_host)
    if draw(st.booleans()):  # with gaps that must not be read
        padded = np.full((7, 2 * len(batch["types"])), np.nan, batch["positions"].dtype)
        padded[1::2, ::2] = batch["positions"].T
        arrays["positions"] = convert(padded)[1::2, ::2].T
    problems = vicinal.validate(**arrays, overlap=False)
    assert sorted([(p.code, p.system, p.atom) for p in problems], key=str) == sorted(
        expected, key=str
    )
    errors = [problem for problem in problems if problem.code != "density"]
    assert all(problem.severity == "error" and problem.remedy for problem in errors)
    try:
        vicinal.System(**arrays)
    except vicinal.InputError as error:
        assert str(error).startswith(errors[0].message)
    else:
        assert not errors


def reverse(pair):
    return pair[1], pair[0], *(-k for k in pair[2:])


def check_any_list(draw, convert):
    """Damages a right list, and expects what plain sets tell."""
    random, half = np.random.default_rng(draw(seeds)), draw(st.booleans())
    parts = draw(st.lists(structures(9), min_size=1, max_size=2))
    parts = [s._replace(cell=np.where(s.pbc[:, None], s.cell, 0)) for s in parts]
    batch = as_batch(parts)
    atoms = len(batch["positions"])
    right = set(map(tuple, joined([s.reference(2.5) for s in parts], parts).tolist()))
    rows = [
        p if not half or random.random() < 0.5 else reverse(p)
        for p in sorted(right)
        if not half or p > reverse(p)
    ]
    if draw(st.booleans()):
        rows = [pair for pair in rows if random.random() < 0.9]
        rows += [pair for pair in rows if random.random() < 0.05]
        rows += [reverse(pair) for pair in rows if random.random() < 0.05]
        reach = draw(st.sampled_from([1, 2**30]))
        ends, shifts = (
            random.integers(-1, atoms + 1, (4, 2)),
            random.integers(-reach, reach + 1, (4, 3)),
        )
        rows += map(tuple, np.hstack([ends, shifts]).tolist())
    table = random.permutation(np.array(rows, np.int64).reshape(-1, 5))
    inside = [pair for pair in rows if min(pair[:2]) >= 0 and max(pair[:2]) < atoms]
    listed, either = set(inside), {max(pair, reverse(pair)) for pair in inside}
    expected = {
        "index_range": len(rows) - len(inside),
        "duplicate_pair": len(inside) - len(either if half else listed),
        "missing_reverse": 0 if half else sum(reverse(p) not in listed for p in listed & right),
        "missing_pair": len({max(pair, reverse(pair)) for pair in right} - either),
        "extra_pair": len(either - right),
    }
    given = [convert(each.copy()) for each in (table[:, 0], table[:, 1], table[:, 2:])]
    problems = vicinal.validate(
        np.ones(atoms, int),
        **converted(batch, convert),
        neighbors=given,
        cutoff=2.5,
        half=half,
        overlap=False,
    )
    codes = [problem.code for problem in problems if problem.code != "density"]
    assert sorted(codes) == sorted(code for code, n in expected.items() for _ in range(n))
    lone = {(p.atom, p.partner) for p in problems if p.code == "missing_reverse"}
    assert half or lone == {p[:2] for p in listed & right if reverse(p) not in listed}


def check_wrong_measures(structure, convert):
    table = structure.reference(3.0)
    vectors = structure.vectors(table)
    given = {"i": table[:, 0], "j": table[:, 1], "shifts": table[:, 2:].astype(np.float32)}
    given |= {"vectors": vectors.astype(np.float32), "distances": lengths(vectors)}
    system = vicinal.System(np.ones(len(structure.positions), int), *map(convert, structure))

    def found():
        problems = vicinal.validate(
            system, neighbors=converted(given, convert), cutoff=3, overlap=0
        )
        return [(problem.code, problem.atom, problem.partner) for problem in problems]

    assert found() == []
    given["vectors"][3] *= -1
    given["vectors"][5, 1] = np.nan
    given["distances"][8] += 1e-3
    codes = {3: "wrong_vector", 5: "wrong_vector", 8: "wrong_distance"}
    assert found() == [(code, *table[row, :2]) for row, code in codes.items()]
    given["shifts"][0, 0] = 0.5
    assert {"bad_shift", "missing_reverse"} < {code for code, *_ in found()}
