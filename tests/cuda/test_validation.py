import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.cuda.gpus import FRAMEWORKS, tensor
from tests.helpers import faults
from tests.helpers.strategies import fewer
from tests.helpers.support import assert_same_pairs, liquid
from vicinal._arrays.torch import TORCH


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_any_faults(framework):
    @fewer(30 if framework == "jax" else 4)
    @given(st.data())
    def check(data):
        faults.check_any_faults(data.draw, FRAMEWORKS[framework])

    check()


def test_one_kernel_reads_strided_arrays_and_only_a_status_comes_back(simulator, monkeypatch):
    positions, cell, pbc = map(tensor, liquid(3000))
    arrays = torch.ones(3000, dtype=int), positions.T.contiguous().T, cell.T, pbc[:1].expand(3)
    monkeypatch.setattr(torch.Tensor, "contiguous", None)
    monkeypatch.setattr(TORCH, "to_host", None)
    assert vicinal.validate(*arrays, overlap=False) == []
    assert simulator.kernels == ["vicinal_scan_values"]
    assert (simulator.waits, simulator.bytes_read) == (1, 32)
    assert simulator.streams == {simulator.stream}


@pytest.mark.parametrize("offsets", [[0, 2**40, 9], [-5, 9], [0, 4], [0, 7, 3, 9]])
def test_wrong_offsets_stay_in_bounds(offsets):
    problems = vicinal.validate([1] * 9, tensor(liquid(9).positions), batch_ptr=tensor(offsets))
    assert [problem.code for problem in problems] == ["batch", "not_checked"]


def test_a_system_is_searched_and_its_overlaps_are_found():
    structure = liquid(20, density=0.01)
    structure.positions[7] = structure.positions[2] + structure.cell[0]
    system = vicinal.System(*map(tensor, (np.ones(20, int), *structure)))
    assert_same_pairs(vicinal.neighbor_list([system], 3.0), structure.reference(3.0))
    assert [(p.code, p.atom, p.partner) for p in vicinal.validate(system)] == [("overlap", 2, 7)]


def test_a_graph_cannot_check(capture):
    types, positions = tensor([1, 1, 1]), tensor(np.eye(3))

    def construct():
        with pytest.raises(vicinal.InputError, match="a CUDA graph cannot wait"):
            vicinal.System(types, positions)
        return vicinal.System(types, positions, check=False)

    assert capture(construct)[0].positions is positions


@fewer(20)
@given(st.data())
def test_any_list(data):
    faults.check_any_list(data.draw, tensor)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_wrong_vectors_and_distances(framework):
    with jax.enable_x64(False):
        faults.check_wrong_measures(liquid(30), FRAMEWORKS[framework])
