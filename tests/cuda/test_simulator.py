"""The simulator finds the faults that it is there to find."""

from typing import NamedTuple

import numpy as np
import pytest

import vicinal
from vicinal._runtime.cuda.driver import Stream
from vicinal._runtime.cuda.intrinsics import (
    BLOCK,
    Pointer,
    ballot,
    shared_tile,
    sync_block,
    thread_index,
)
from vicinal._runtime.cuda.parameters import Parameters

FINE, PAST_THE_END, NEGATIVE, NEGATIVE_IN_A_TILE, LONELY_VOTE, NO_BARRIER = range(6)


class Trial(NamedTuple):
    values: Pointer[np.float32]
    fault: int


def reverse(trial: Trial) -> None:
    k, tile, fault = thread_index(), shared_tile(), trial.fault
    tile[k - (fault == NEGATIVE_IN_A_TILE)] = trial.values[
        k + (fault == PAST_THE_END) - (fault == NEGATIVE)
    ]
    if fault == LONELY_VOTE and k == 3:
        ballot(True)
    if fault != NO_BARRIER:
        sync_block()
    trial.values[k] = tile[BLOCK - 1 - k]


def run(simulator, fault, first=0):
    values = np.arange(first, first + BLOCK, dtype=np.float32)
    simulator.arrays[values.ctypes.data] = values.nbytes
    with Stream(0, 0) as stream:
        stream.launch(reverse, BLOCK, Parameters(Trial).set(values=values.ctypes.data, fault=fault))
    return values[::-1] - first


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        (PAST_THE_END, "out of bounds"),
        (NEGATIVE, "negative index"),
        (NEGATIVE_IN_A_TILE, "negative index"),
        (LONELY_VOTE, "deadlock"),
    ],
)
def test_faults_stop_a_launch(simulator, fault, found):
    with pytest.raises(vicinal.VicinalError, match="CUDA_ERROR_LAUNCH_FAILED"):
        run(simulator, fault)
    assert found in simulator.failure
    simulator.reset()
    np.testing.assert_array_equal(run(simulator, FINE), np.arange(BLOCK))


def test_a_race_gives_results_that_vary(simulator):
    right = [run(simulator, NO_BARRIER, 1000 * k) == np.arange(BLOCK) for k in range(1, 6)]
    assert not np.all(right) and len({each.tobytes() for each in right}) > 1
