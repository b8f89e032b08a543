"""The simulator finds the faults that it is there to find."""

from typing import NamedTuple

import numpy as np
import pytest

import vicinal
from vicinal._runtime.cuda.driver import Stream
from vicinal._runtime.cuda.intrinsics import (
    BLOCK,
    WARP,
    Pointer,
    ballot,
    shared_tile,
    sync_block,
    thread_index,
)
from vicinal._runtime.cuda.parameters import Parameters
from vicinal._runtime.cuda.spans import Region, of_one_lane, spans_of
from vicinal._runtime.native import window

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


class Tally(NamedTuple):
    counts: Region
    place: int
    waits: int


_counts_of = spans_of(np.int64, of_a_warp=True)


def count_once(tally: Tally) -> None:
    if thread_index() < WARP:
        counts = window(_counts_of(tally.counts), 1, 2)
        if tally.waits:
            counts[tally.place] += 1
        else:
            of_one_lane(counts)[tally.place] += 1


def counted(place, waits):
    counts = np.zeros(4, np.int64)
    tally = Parameters(Tally).set(place=place, waits=waits)
    tally["counts.start"], tally["counts.size"] = counts.ctypes.data, counts.size
    with Stream(0, 0) as stream:
        stream.launch(count_once, WARP, tally)
    return counts.tolist()


def test_a_warp_stores_as_one_and_stays_within_its_window(simulator):
    assert counted(1, True) == [0, 0, 1, 0] != counted(1, False)
    for place in (-1, 2):  # which are within the array
        with pytest.raises(vicinal.VicinalError, match="CUDA_ERROR_LAUNCH_FAILED"):
            counted(place, True)
        assert "out of bounds" in simulator.failure
        simulator.reset()
