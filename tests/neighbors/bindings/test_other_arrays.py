"""Array-API and DLPack arrays, mixed frameworks, and what gets imported."""

import array_api_strict as strict
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers.arrays import OnlyDLPack
from tests.helpers.derivatives import assert_close, energy_function, gradients
from tests.helpers.scenes import check_any_combination
from tests.helpers.strategies import fewer
from tests.helpers.support import assert_same_pairs, converted, liquid, run_python

LIQUID = liquid(40)


@fewer(10)
@given(st.data())
def test_any_combination_of_array_api_arrays(data):
    def call(function, **arguments):
        return function(**converted(arguments, strict.asarray))

    check_any_combination(data.draw, call)


def test_results_are_on_the_device_of_the_positions():
    device = strict.Device("device1")
    positions = strict.asarray(LIQUID.positions, device=device)
    pairs = vicinal.neighbor_list(positions, 3.0, LIQUID.cell, distances=True)
    assert pairs.j.device == pairs.mask.device == pairs.to_matrix().distances.device == device
    assert int(pairs.num_pairs) == len(LIQUID.reference(3.0))
    with pytest.raises(vicinal.InputError, match="cell is on device"):
        vicinal.neighbor_list(positions, 3.0, strict.asarray(LIQUID.cell))


def test_an_array_with_only_dlpack_gives_numpy_results():
    pairs = vicinal.neighbor_list(OnlyDLPack(LIQUID.positions), 3.0, OnlyDLPack(LIQUID.cell))
    assert isinstance(pairs.j, np.ndarray)
    assert_same_pairs(pairs, LIQUID.reference(3.0))


@pytest.mark.parametrize("first", [np.asarray, torch.tensor, jnp.asarray, strict.asarray])
@pytest.mark.parametrize("second", [torch.tensor, jnp.asarray, strict.asarray])
def test_frameworks_do_not_mix(first, second):
    positions, cell = first(LIQUID.positions), second(LIQUID.cell)
    if first is second or (first, second) == (np.asarray, jnp.asarray):
        assert vicinal.neighbor_list(positions, 3.0, cell).ok
    else:
        with pytest.raises(vicinal.InputError, match=r"cell comes from .* convert one of them"):
            vicinal.neighbor_list(positions, 3.0, cell)


@pytest.mark.parametrize(
    ("module", "loaded"), [("numpy", []), ("torch", ["torch"]), ("jax.numpy", ["jax"])]
)
@pytest.mark.slow
def test_only_the_callers_framework_is_imported(module, loaded):
    program = f"""
import sys, vicinal, {module}
assert vicinal.neighbor_list({module}.eye(3), 2.0, distances=True).to_matrix().mask.all()
print(*sys.modules.keys() & {{"torch", "jax"}})
"""
    assert run_python("-c", program).stdout.split() == loaded


@pytest.mark.slow
def test_a_framework_that_is_too_old_only_refuses_its_own_arrays():
    program = """
import numpy, torch, vicinal
torch.__version__ = "2.4.1+cpu"
print(vicinal.neighbor_list(numpy.eye(3), 2.0).num_pairs)
vicinal.neighbor_list(torch.eye(3), 2.0)
"""
    done = run_python("-c", program, check=False)
    assert done.stdout == "6\n" and "needs PyTorch 2.11 or later, not 2.4.1" in done.stderr


@pytest.mark.parametrize("name", ["one system", "segments", "width"])
def test_mlx_gradients_equal_finite_differences(name):
    mx = pytest.importorskip("mlx.core")
    energy, *point = energy_function(name)
    found = mx.grad(energy, (0, 1))(*(mx.array(each, mx.float32) for each in point))
    assert_close(map(np.array, found), gradients(energy, *point), 1e-3)
