"""`TypeParams` and sums of potentials on the GPU. The property tests add the other options."""

import jax
import numpy as np
import pytest

import vicinal
from tests.cuda.gpus import FRAMEWORKS, tensor
from tests.helpers.force_fields import WATER, WATER_ROWS, water, water_sums, with_numbered_types
from tests.helpers.support import converted, to_numpy
from tests.helpers.walks import assert_like_fresh, assert_sums
from vicinal import Groups, TypeParams
from vicinal._neighbors.bindings import launch_plans

NAMED = water()
NUMBERED = with_numbered_types(NAMED)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_arrays_on_the_host_or_the_device(framework):
    move, expected = FRAMEWORKS[framework], water_sums(NAMED)
    with jax.enable_x64():
        assert_sums(WATER(**converted(NUMBERED, move)), expected)
        assert_sums(WATER(**converted(NAMED, move, keep=("params", "exclude"))), expected)


@pytest.mark.parametrize("keep", [(), ("params", "exclude")])
def test_one_plan_serves_other_sizes_and_values(keep):
    launch_plans._plans.clear()
    for side in (2, 3, 2):
        call = water(side)
        call["exclude"] = Groups(call["exclude"].ids // (side - 1))
        assert_sums(WATER(**converted(with_numbered_types(call), tensor, keep)), water_sums(call))
    assert len(launch_plans._plans) == 1
    typed, charges = NUMBERED["params"]
    call = NUMBERED | {
        "params": (TypeParams(typed.types, typed.params | {(1, 1): (1, 1)}), charges)
    }
    assert_sums(WATER(**converted(call, tensor, keep)), {"forces": WATER(**call).forces})


def test_a_plan_for_one_atom_does_not_give_all_the_first_charge():
    (typed, charges), positions = NUMBERED["params"], tensor(NAMED["positions"])
    WATER(positions[:1], 4.5, params=(TypeParams(typed.types[:1], typed.params), charges[:1]))
    expected = WATER(NAMED["positions"], 4.5, params=(typed, charges))
    assert_sums(WATER(positions, 4.5, params=(typed, charges)), {"forces": expected.forces})


def test_a_graph_reads_the_types_anew(capture):
    moved = converted(NUMBERED, tensor) | {"check": False}
    WATER(**moved)
    result, replay = capture(lambda: WATER(**moved))
    moved["params"][0].types[4] = 6
    replay()
    assert not to_numpy(result.ok).any() and np.isnan(to_numpy(result.forces)).all()
    moved["params"][0].types[4] = 1
    replay()
    assert_sums(result, water_sums(NAMED))


@pytest.mark.parametrize("query_types", [7, np.array([7, 7, 1])])
def test_queries(query_types):
    typed, charges = NUMBERED["params"]
    rows = {(7, 8): (0.1, 2.0), (1, 7): (0.2, 1.0), (1, 1): (0.3, 0.5), (1, 8): (0.1, 1.5)}
    params = TypeParams(typed.types, rows, query_types), np.append(charges, [1, 2, 3])
    call = NUMBERED | {"queries": NAMED["positions"][:3] + 1, "pair_fn": WATER, "params": params}
    call |= {"exclude": Groups(NAMED["exclude"].ids, 2), "sort": True}
    found = vicinal.neighbor_list(**converted(call, tensor))
    assert_like_fresh(found, vicinal.neighbor_list(**call), ordered=True)
    del rows[7, 8]
    with pytest.raises(vicinal.InputError, match=r"no row for the types \(7, 8\);"):
        vicinal.neighbor_list(**converted(call, tensor))


def test_bad_rows():
    (named, charges), moved = NAMED["params"], converted(NUMBERED, tensor)
    types = moved["params"][0].types
    for typed, message in (
        (
            TypeParams(named.types, {k: v for k, v in WATER_ROWS.items() if k[0] == k[1]}),
            "'H', 'O'",
        ),
        (TypeParams(named.types, {("X", "X"): (1, 1)}), "'H', 'H'"),
        (TypeParams(types, {(8, 8): (1, 1)}), r"\(1, 1\), \(1, 8\);"),
        (TypeParams(types, {(8, 8): tensor(np.ones(2))}), "must be plain numbers"),
    ):
        with pytest.raises(vicinal.InputError, match=message):
            WATER(**moved | {"params": (typed, charges)})
