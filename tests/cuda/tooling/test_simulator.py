"""The simulator finds the faults that it is there to find. `test_bitsets.py` plants one more."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from numba.core import config

import vicinal
from tests.cuda.gpus import kernel_from, launch, on_gpu
from tests.cuda.simulator import model, stored_ptx
from tests.helpers.mcs_scenes import stored_molecules
from tests.helpers.support import liquid, table
from vicinal import mcs
from vicinal._mcs.cuda.kernels import kernel_for
from vicinal._neighbors.cuda.methods import cell_list
from vicinal._neighbors.cuda.phases import fill, small_systems
from vicinal._runtime.cuda import driver
from vicinal._runtime.cuda.intrinsics import (
    BLOCK,
    WARP,
    Pointer,
    SharedArray,
    atomic_add,
    ballot,
    lane,
    shuffle,
    sync_block,
    thread_index,
)
from vicinal._runtime.cuda.parameters import Parameters
from vicinal._runtime.cuda.spans import Region, of_one_lane, spans_of
from vicinal._runtime.cuda.variants import Promises, variant
from vicinal._runtime.numba.native import window

pytestmark = pytest.mark.usefixtures("simulator")


def failure_of(simulator, function, *arguments, **options):
    with pytest.raises(vicinal.VicinalError, match=r"CUDA_ERROR_(LAUNCH_FAILED|INVALID_PTX)"):
        function(*arguments, **options)
    failure, simulator.failure = simulator.failure, None
    return failure


(
    FINE, PAST_THE_END, NEGATIVE, PAST_A_TILE, NEGATIVE_IN_A_TILE, LONELY_VOTE, VOTE_AND_SHUFFLE,
    BARRIER_FOR_SOME_LANES, BARRIER_FOR_SOME_WARPS, NO_BARRIER,
) = range(10)  # fmt: skip


class Trial(NamedTuple):
    values: Pointer[np.float32]
    fault: int


shared_tile = SharedArray("tile", BLOCK, np.float32)


def reverse(trial: Trial) -> None:
    k, tile, fault = thread_index(), shared_tile(), trial.fault
    value = trial.values[k + (fault == PAST_THE_END) - (fault == NEGATIVE)]
    tile[k + (fault == PAST_A_TILE) - (fault == NEGATIVE_IN_A_TILE)] = value
    if fault in (LONELY_VOTE, VOTE_AND_SHUFFLE) and k == 3:
        tile[k] = ballot(True)
    elif fault == VOTE_AND_SHUFFLE:
        tile[k] = shuffle(value, 0)
    skips = k == 70 if fault == BARRIER_FOR_SOME_LANES else k >= 96
    if fault != NO_BARRIER and not (fault >= BARRIER_FOR_SOME_LANES and skips):
        sync_block()
    trial.values[k] = tile[BLOCK - 1 - k]


def run_reverse(fault):
    """Returns 0, 1, 2 and so on if the kernel was right."""
    values = np.arange(BLOCK, dtype=np.float32)
    launch(reverse, BLOCK, values=values, fault=fault)
    return values[::-1]


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        (
            PAST_THE_END,
            "out of bounds in vicinal_reverse, .* 127, at byte 512 of the 512 of values",
        ),
        (NEGATIVE, "out of bounds .* thread 0, at byte -4 of the 512 of values: ld.global"),
        (PAST_A_TILE, "out of bounds .* at byte 512 .* of tile: st.shared"),
        (NEGATIVE_IN_A_TILE, "out of bounds .* at byte -4 .* of tile: st.shared"),
        (LONELY_VOTE, "divergent barrier, vote or shuffle in a warp .* thread 3: vote"),
        (VOTE_AND_SHUFFLE, "divergent barrier, vote or shuffle in a warp"),
        (BARRIER_FOR_SOME_LANES, "divergent barrier in a block .* thread 70: bar.sync"),
        (BARRIER_FOR_SOME_WARPS, "divergent barrier in a block .* thread 96: bar.sync"),
    ],
)
def test_faults_stop_a_launch(simulator, fault, found):
    assert re.search(found, failure_of(simulator, run_reverse, fault))
    np.testing.assert_array_equal(run_reverse(FINE), np.arange(BLOCK))


def test_a_race_between_warps_gives_results_that_vary():
    right = [run_reverse(NO_BARRIER) == np.arange(BLOCK) for _ in range(5)]
    assert not np.all(right) and len({each.tobytes() for each in right}) > 1


class Copy(NamedTuple):
    source: Pointer[np.float64]
    target: Pointer[np.float64]


def copy(job: Copy) -> None:
    job.target[thread_index()] = job.source[thread_index()]


@pytest.mark.parametrize(
    ("source", "size", "found"),
    [
        (0, 8 * BLOCK - 8, "out of bounds .* of source"),  # though the target begins right there
        (4, 8 * BLOCK, "misaligned"),
        (0, None, "unknown pointer"),
    ],
)
def test_each_pointer_is_held_to_its_own_array(simulator, source, size, found):
    memory = np.zeros(3 * BLOCK)
    job = Parameters(Copy).set(source=memory.ctypes.data + source, target=memory[127:].ctypes.data)
    simulator.arrays[job["target"]] = 8 * BLOCK
    if size:
        simulator.arrays[job["source"]] = size
    with driver.Stream(0, 0) as stream:
        assert re.search(found, failure_of(simulator, stream.launch, copy, BLOCK, job))


def test_a_launch_must_not_write_what_it_loads_as_read_only(simulator):
    kernel = variant(copy, "copy_read_only", Promises(read_only=("source",)))
    values, copied = np.arange(BLOCK, dtype=float), np.zeros(BLOCK)
    launch(kernel, BLOCK, source=values, target=copied)
    np.testing.assert_array_equal(copied, values)

    job = Parameters(Copy).set(source=values.ctypes.data, target=values.ctypes.data)
    simulator.arrays[job["source"]] = values.nbytes
    with driver.Stream(0, 0) as stream:
        assert "writes source" in failure_of(simulator, stream.launch, kernel, BLOCK, job)


class Counts(NamedTuple):
    counts: Pointer[np.int64]


def note_arrival(job: Counts) -> None:
    if lane() == 0:
        job.counts[1 + atomic_add(job.counts, 0, 1)] = thread_index() // WARP


def test_blocks_and_warps_come_in_any_order():
    orders = np.zeros((6, 1 + 32), np.int64)
    for counts in orders:
        launch(note_arrival, 8 * BLOCK, counts=counts)
    assert (np.sort(orders[:, 1:]) == np.arange(32)).all()
    blocks, warps = np.divmod(orders[:, 1], 4)
    assert len(set(blocks)) > 1 and len(set(warps)) > 1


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


def counted(place, waits=True, kernel=count_once):
    counts = np.zeros(4, np.int64)
    launch(kernel, WARP, **{"counts.start": counts, "counts.size": 4}, place=place, waits=waits)
    return tuple(counts.tolist())


def test_lanes_stay_in_step_only_if_they_wait_for_each_other():
    assert {counted(1) for _ in range(12)} == {(0, 0, 1, 0)}
    assert {counted(1, waits=False) for _ in range(12)} == {(0, 0, 1, 0), (0, 0, 2, 0)}


def test_the_build_with_bounds_checks_holds_a_span_to_its_window(simulator, monkeypatch):
    def count_checked(tally: Tally) -> None:
        window(_counts_of(tally.counts), 1, 2)[tally.place] = 1

    monkeypatch.setattr(config, "BOUNDSCHECK", 1)
    assert counted(1, kernel=count_checked) == (0, 0, 1, 0)
    for place in (-1, 2):  # which are within the array
        assert "a trap" in failure_of(simulator, counted, place, kernel=count_checked)


@pytest.fixture
def plant(monkeypatch):
    """Changes the PTX of one of vicinal's own kernels."""

    def change(kernel, pattern, replacement):
        ptx, changes = re.subn(pattern, replacement, stored_ptx(kernel))
        assert changes
        # Loading it first tells the simulator the names of its parameters.
        gpu, load = driver.gpu(0), driver.machine_code
        load(kernel, gpu.limits.capability)
        others = {each: loaded for each, loaded in gpu._functions.items() if each is not kernel}
        monkeypatch.setattr(gpu, "_functions", others)

        def image_of(each, capability):
            return ptx.encode() + b"\0" if each is kernel else load(each, capability)

        monkeypatch.setattr(driver, "machine_code", image_of)

    return change


LIQUID = liquid(300)._asdict() | {"cutoff": 3.0, "sort": True, "method": "naive_tile"}


@pytest.mark.parametrize(
    ("pattern", "replacement", "found"),
    [
        (r"\bshl\.b64", "shf.l.wrap.b64", "unknown instruction: shf.l.wrap.b64"),
        (r"sqrt\.rn", "sqrt.rz", "unknown instruction: sqrt.rz.f64"),
        (r"(setp\S+\s+%p\d+),", r"\1|%p1,", "unknown form of operands: setp"),
        (r"(sqrt\S+\s+%fd\d+, )%fd\d+", r"\g<1>0f3F800000", "unknown form of operands: sqrt"),
        (r"%tid\.x", "%clock", "unknown operand: %clock"),
        (r"\.visible \.entry", ".extern .shared .b8 tile[];\n.entry", "unknown declaration"),
        (r"(st\.global\.u32\s+\[%rd\d+)\]", r"\1+2]", "misaligned .* of out.pairs"),
        (r"(st\.global\.u32\s+\[%rd\d+)\]", r"\1+4]", "out of bounds .* of out.pairs"),
    ],
)
def test_faults_in_a_real_kernel(simulator, plant, pattern, replacement, found):
    plant(fill.decode_rows, pattern, replacement)
    assert re.search(found, failure_of(simulator, on_gpu, **LIQUID))


@pytest.mark.parametrize(
    ("kernel", "barrier"),
    [
        (small_systems.prepare_small_systems, r"bar\.sync\s+0;"),
        (cell_list.SCANS.lean_write, r"bar\.warp\.sync\s+\S+;"),
    ],
)
def test_a_real_search_without_its_barriers_goes_wrong(simulator, plant, kernel, barrier):
    call = LIQUID | {"method": "auto", "sort": False}
    right = table(on_gpu(**call))
    plant(kernel, barrier, "")
    try:
        is_right = np.array_equal(table(on_gpu(**call)), right)
    except vicinal.VicinalError:
        is_right, simulator.failure = False, None
    assert not is_right


def test_a_real_warp_without_its_barriers_goes_wrong(simulator, plant):
    graphs = [each.graph() for each in stored_molecules()[::200]]
    plant(kernel_for("grow", 64), r"bar\.warp\.sync\s+\S+;", "")
    assert "vicinal_grow_64" in failure_of(
        simulator, mcs.pairwise, graphs, device="cuda", method="grow"
    )


STRIDED_COPY = """
    ld.param.u64 %rd0, [PARAMETER_0];
    mov.u32 %r0, %tid.x;
    and.b32 %r1, %r0, 31;
    setp.ge.u32 %p0, %r1, 8;
    @%p0 bra $END;
    mul.wide.u32 %rd1, %r0, 64;
    add.s64 %rd2, %rd0, %rd1;
    ld.global.u64 %rd3, [%rd2];
    st.global.u64 [%rd0], %rd3;
$END:
    ret;
"""


def test_the_counts_and_the_model_of_a_kernel_worked_out_by_hand(simulator, monkeypatch):
    monkeypatch.setattr(simulator, "profiles", [])
    launch(kernel_from(STRIDED_COPY, monkeypatch), BLOCK, words=np.zeros(8 * BLOCK, np.uint64))
    (profile,) = simulator.profiles
    # Each of 4 warps issues 3 instructions for all its lanes, and then 5 for 8 of them.
    assert (profile.instructions, profile.lane_instructions) == (4 * 8, 4 * (3 * 32 + 5 * 8))
    assert (profile.loads, profile.load_sectors) == (4, 4 * 8)
    assert (profile.stores, profile.store_sectors) == (4, 4)
    # Three instructions in a chain and the branch; then two more, and a load of 4 cache lines.
    cycles = (1 + 4 + 4 + 10) + (1 + 4 + 6) + (31 + 2 * 4)
    assert profile.block_cycles.tolist() == [cycles]
    assert profile.microseconds(registers=32) == cycles / 1750

    # At 256 registers an SM holds two blocks, so one more than that takes a second wave.
    profile.block_cycles = np.full(2 * model.SM_COUNT + 1, cycles)
    assert profile.microseconds(registers=256) == 2 * profile.microseconds(registers=128)
