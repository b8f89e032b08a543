"""The installed modules of the alchemi adapter on a GPU: no waits, and graphs."""

import jax
import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from tests.cuda.gpus import ON_HARDWARE, tensor
from tests.helpers.alchemi import (
    BATCH,
    CRYSTAL,
    CUTOFF,
    LABELS,
    MATRIX,
    SEGMENTS,
    SLAB,
    UNTOUCHED,
    arrays,
    assert_pairs,
    in_batch,
    installed_jax,
    installed_torch,
    row_counts,
    segment_table,
    untouched,
)
from tests.helpers.support import as_batch, joined, to_numpy
from vicinal.integrations.alchemi._torch_adapter import TorchAdapter

MOVED = SLAB._replace(positions=0.8 * SLAB.positions)
LATER = as_batch([CRYSTAL._replace(positions=np.nan * CRYSTAL.positions), MOVED])["positions"]
AFTER_THE_MOVE = joined([CRYSTAL.reference(CUTOFF), MOVED.reference(CUTOFF)], [CRYSTAL, SLAB])


@pytest.fixture(autouse=True)
def _the_adapter_sees_a_gpu(request, monkeypatch):
    """The simulator's tensors are on the CPU, which vicinal's core has been told to ignore."""
    if not ON_HARDWARE:
        simulator = request.getfixturevalue("simulator")
        monkeypatch.setattr(
            TorchAdapter, "place", lambda *_: "device" if simulator.graph is None else "recorded"
        )


class NoReads(TorchFunctionMode):
    """Refuses the operations of PyTorch that wait for a real device."""

    def __torch_function__(self, function, _types, arguments=(), options=None):
        reads = "item tolist cpu nonzero __bool__ __int__ __index__ __float__ bincount"
        assert function.__name__ not in reads.split()
        return function(*arguments, **options or {})


def on_device(**given):
    return {name: tensor(to_numpy(array)) for name, array in arrays(installed_torch, given).items()}


def with_buffers(width):
    buffers = untouched(30, width), untouched(30), untouched(30, width, 3)
    return on_device(**BATCH, batch_idx=LABELS, **dict(zip(MATRIX, buffers, strict=True)))


@pytest.mark.parametrize("method", [None, "batch_cell_list"])
def test_a_full_matrix_shows_in_the_counts_without_a_wait(simulator, method):
    given, fresh = with_buffers(3), on_device(**BATCH)
    with NoReads():
        installed_torch.neighbor_list(cutoff=CUTOFF, method=method, **given)
        found = installed_torch.neighbor_list(
            cutoff=CUTOFF, method=method, **fresh, max_neighbors=32
        )
    assert simulator.waits == simulator.bytes_read == 0 and simulator.streams
    np.testing.assert_array_equal(given["num_neighbors"], row_counts(in_batch()))
    assert_pairs(found, in_batch())


def test_a_graph_detects_moves_and_rebuilds_a_matrix(capture):
    given = with_buffers(32)
    reference = given["positions"].clone()

    def step():
        flags = installed_torch.batch_neighbor_list_needs_rebuild(
            reference, given["positions"], given["batch_idx"], 0.25, True, num_systems=2
        )
        return installed_torch.neighbor_list(cutoff=CUTOFF, rebuild_flags=flags, **given)

    installed_torch.neighbor_list(cutoff=CUTOFF, **given)
    with NoReads():
        step()
    found, replay = capture(step)
    given["positions"][:20:2] += 0.1  # within the skin
    given["positions"][20:] = tensor(MOVED.positions)
    replay()
    assert_pairs(found, AFTER_THE_MOVE)
    given["positions"][20:] *= 0.01
    given["cell"][1] *= 0.2
    replay()
    assert (found[1][20:] > 32).all()
    given["positions"][25] = torch.nan
    replay()
    assert found[1].tolist() == [*row_counts(in_batch())[:20], *[-1] * 10]


def captured_segments(capture):
    buffers = untouched(2, 700), np.array([0, 550, 690]), np.zeros(2, int), untouched(700, 3)
    given = on_device(
        **BATCH, **dict(zip(SEGMENTS, buffers, strict=True)), rebuild_flags=np.ones(2, bool)
    )

    def step():
        return installed_torch.neighbor_list(
            cutoff=CUTOFF, method="cluster_tile", return_neighbor_list=True, **given
        )

    np.testing.assert_array_equal(segment_table(*step()), in_batch())
    return given, step, *capture(step)


def test_a_graph_rebuilds_segments(capture):
    given, step, found, replay = captured_segments(capture)
    replay()
    given["positions"].copy_(tensor(LATER))
    given["rebuild_flags"][0] = False
    replay()
    np.testing.assert_array_equal(segment_table(*found), AFTER_THE_MOVE)
    given["pair_offsets"][2] = 555
    with pytest.raises(installed_torch.NeighborOverflowError, match="system 1"):
        step()


def test_a_small_segment_fails_an_assertion_in_a_graph(simulator):
    """Not on a real GPU, where the later tests would have no CUDA context."""
    given, _, found, replay = captured_segments(simulator.capture)
    given["pair_offsets"][2] = 555
    given["neighbor_list"][:, 550:] = UNTOUCHED
    with pytest.raises(RuntimeError, match="a segment of pairs is too small"):
        replay()
    assert (found[0][:, 550:555] >= 20).all() and (found[0][:, 555:] == UNTOUCHED).all()


def test_a_selective_state_of_jax_does_not_wait_under_jit(simulator):
    given = arrays(installed_jax, BATCH)
    state = installed_jax.prepare_neighbor_list(
        cutoff=CUTOFF, **given, method="naive", selective=True, max_neighbors=32
    )
    search = jax.jit(installed_jax.neighbor_list)
    _, state = search(given["positions"], state=state, rebuild_flags=np.array([True, True]))
    found, state = search(LATER, state=state, rebuild_flags=np.array([False, True]))
    assert_pairs(found, AFTER_THE_MOVE)
    assert state.valid.all() and simulator.waits == 0 and simulator.streams
