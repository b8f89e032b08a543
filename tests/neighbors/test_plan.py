import numpy as np
import pytest

import vicinal
from tests.helpers.support import METHODS, as_batch, liquid, run_python, table
from vicinal._neighbors.core.methods import cost_weights

MOLECULE = liquid(20)._replace(pbc=np.zeros(3, bool))
MIXED = as_batch([MOLECULE, liquid(0), liquid(20_000)])


@pytest.mark.quick
def test_auto_chooses_for_each_system():
    plan = vicinal.plan(cutoff=5.0, **MIXED)
    assert plan.methods == ("naive", None, "cell_list")
    assert set(plan.costs) == set(METHODS) and plan.method == next(iter(plan.costs)) == "cell_list"
    assert list(plan.costs.values()) == sorted(plan.costs.values())
    assert len(plan.rejected) == 4 and "runs naive" in plan.rejected["naive_tile"]
    assert all(name in str(plan) for name in [*plan.costs, *plan.rejected, "1 of 3 systems"])


@pytest.mark.quick
def test_a_plan_repeats_its_choice():
    def order(method):
        return table(vicinal.neighbor_list(cutoff=5.0, **MIXED, method=method))

    np.testing.assert_array_equal(order(vicinal.plan(cutoff=5.0, **MIXED)), order("auto"))
    forced = vicinal.plan(cutoff=5.0, **MOLECULE._asdict(), method="cluster_tile")
    assert forced.method == "cluster_tile"
    np.testing.assert_array_equal(order(forced), order("cluster_tile"))
    assert not np.array_equal(order(forced), order("auto"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"half": True},
        {"pbc": False},
        {"targets": range(500)},
        {"nearest": 12},
        {"cell": 5000 * np.eye(3)},
        {"cutoff": vicinal.Radii(np.linspace(0, 3, 5000))},
    ],
)
def test_expected_pairs(options):
    arguments = liquid(5000)._asdict() | {"cutoff": 5.0} | options
    pairs = vicinal.neighbor_list(**arguments).num_pairs
    assert vicinal.plan(**arguments).expected_pairs == pytest.approx(pairs, rel=0.35)


def test_costs_follow_options_and_dtype():
    def cost(**options):
        return vicinal.plan(**liquid(5000)._asdict() | {"cutoff": 5.0} | options).costs["cell_list"]

    single = liquid(5000).positions.astype(np.float32)
    assert (
        cost(targets=[0])
        < cost(half=True)
        < cost()
        < cost(vectors=True, positions=single)
        < cost(vectors=True)
    )
    assert cost() < cost(sort=True) and cost() == cost(capacity=5, check=False)


def test_planning_a_result_larger_than_memory():
    assert vicinal.plan(np.zeros((10**6, 3)), 5.0).expected_pairs == pytest.approx(1e12, rel=0.01)


def test_weights_can_be_overridden():
    program = "import numpy, vicinal; print(vicinal.plan(numpy.eye(3), 2.0).method)"
    weights = "naive.system=1e9, cell_list.atom=1e9"
    assert run_python("-c", program, VICINAL_COST_WEIGHTS=weights).stdout.strip() == "cluster_tile"


@pytest.mark.parametrize("weights", ["naive.atom", "naive.atom=-1", "naive.speed=3"])
def test_bad_weights_are_named(monkeypatch, weights):
    monkeypatch.setenv("VICINAL_COST_WEIGHTS", weights)
    with pytest.raises(vicinal.InputError, match="VICINAL_COST_WEIGHTS holds"):
        cost_weights()
