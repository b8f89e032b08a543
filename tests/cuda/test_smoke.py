"""A real file through each strategy in each framework: the first thing to run on a new GPU."""

import functools

import ase.io
import jax
import numpy as np
import pytest

import vicinal
from tests.cuda.gpus import ON_HARDWARE, STRATEGIES, cupy_array, on_gpu, tensor
from tests.helpers.support import ROOT, jitted, on_host
from vicinal._arrays.detection import framework_of

MOVES = {"torch": tensor, "jax": jax.numpy.asarray, "cupy": cupy_array}


@functools.cache
def water():
    """A call, and the CPU's result."""
    atoms = ase.io.read(ROOT / "examples/water.extxyz")
    call = {
        "positions": atoms.positions.astype(np.float32),
        "cell": atoms.cell.array.astype(np.float32),
        "cutoff": 5.0,
        "sort": True,
        "vectors": True,
        "distances": True,
    }
    return call, vicinal.neighbor_list(**call)


def assert_as_on_the_cpu(pairs):
    assert framework_of(pairs.j).on_gpu(pairs.j), "the framework has fallen back to the CPU"
    found, (_, expected) = on_host(pairs), water()
    for name in ("counts", "ptr", "i", "j", "shifts", "vectors", "distances"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)


@pytest.mark.parametrize("framework", MOVES)
@pytest.mark.parametrize("method", STRATEGIES)
def test_water(framework, method, request, monkeypatch):
    if framework == "cupy" and not ON_HARDWARE:
        pytest.importorskip("cupy")
        from tests.cuda.simulator.cupy_arrays import simulate_cupy

        simulate_cupy(request.getfixturevalue("simulator"), monkeypatch)
    assert_as_on_the_cpu(on_gpu(move=MOVES[framework], **water()[0], method=method))


def test_water_under_jit():
    """Here XLA lends the stream and the memory, which is another route than an eager call's."""
    call, expected = water()
    assert_as_on_the_cpu(jitted(vicinal.neighbor_list, (), **call, capacity=expected.num_pairs))
