"""In training, the kernels run on PyTorch's own threads."""

import sys

import pytest
import torch

import vicinal
from tests.helpers.support import liquid, run_python, table
from vicinal._runtime import openmp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they are used only on Linux")


@pytest.fixture
def regions(monkeypatch, use_threads):
    """For each parallel region, the statuses of its shares."""
    found, run, before = [], openmp.Runtime.run, torch.get_num_threads()
    monkeypatch.setattr(
        openmp.Runtime, "run", lambda *given: found.append(run(*given)) or found[-1]
    )
    torch.set_num_threads(3)
    use_threads(2)
    yield found
    torch.set_num_threads(before)


def step(size=3000, cutoff=5.0):
    positions, cell, _ = liquid(size)
    positions = torch.tensor(positions, requires_grad=True)
    pairs = vicinal.neighbor_list(positions, cutoff, cell, distances=True)
    (gradient,) = torch.autograd.grad(pairs.distances.sum(), positions)
    return table(pairs).tobytes(), gradient.numpy().tobytes()


def test_a_step_has_the_same_bits_on_them(regions):
    found = step(), step(cutoff=14.0)  # the second needs more memory while it scans
    assert len(regions) > 10 and any(regions)
    regions.clear()
    vicinal.set_num_threads(1)
    assert found == (step(), step(cutoff=14.0)) and not regions


def test_other_calls_leave_them_alone(regions):
    positions, cell, _ = liquid(3000)
    vicinal.neighbor_list(torch.tensor(positions), 5.0, cell)
    torch.set_num_threads(1)
    step()
    assert not regions


FORKS = """
import os, signal, sys, torch
torch.set_num_threads(2)
positions = (30 * torch.rand(3000, 3, dtype=torch.float64)).requires_grad_()

def search():
    import vicinal
    vicinal.set_num_threads(2)
    vicinal.neighbor_list(positions, 5.0)

def parallel_operation():
    torch.ones(10**6).exp()

def in_child(work):
    if os.fork() == 0:
        signal.alarm(120)
        work()
        os._exit(0)
    assert os.wait()[1] == 0

exec(sys.argv[1])
"""


@pytest.mark.parametrize(
    "program",
    [
        "search(); in_child(parallel_operation); search(); in_child(search)",
        "parallel_operation(); in_child(search); import vicinal; in_child(search)",
    ],
)
def test_no_forked_child_waits_for_them(program):
    assert run_python("-W", "ignore", "-c", FORKS, program).returncode == 0


FLUSHING_THREADS = """
import numpy as np, torch, vicinal
torch.set_num_threads(2), vicinal.set_num_threads(2)
torch.set_flush_denormal(True), torch.ones(10**6).sum(), torch.set_flush_denormal(False)
points = 1e-156 * np.random.default_rng(0).random((700, 3))  # their squares are subnormal
found = vicinal.neighbor_list(torch.tensor(points, requires_grad=True), 1.0, distances=True)
right = vicinal.neighbor_list(points, 1.0, distances=True).distances
tiny = torch.full((10**6,), 1e-310, dtype=torch.float64)
print(right.all(), np.array_equal(found.distances.detach(), right), (tiny + tiny).numpy().all())
"""


def test_threads_that_flush_subnormal_numbers_compute_as_ours_and_go_on_flushing():
    assert run_python("-c", FLUSHING_THREADS).stdout.split() == ["True", "True", "False"]
