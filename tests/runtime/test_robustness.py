"""Many threads at once, fork and Ctrl-C in the middle of a call."""

import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite.binding import ExecutionEngine

import vicinal
from tests.helpers.support import liquid, run_python, table
from vicinal import mcs
from vicinal.potentials import lennard_jones


def every_job(seed):
    positions, cell, pbc = liquid(30 + 500 * (seed % 3), seed)
    verlet = vicinal.verlet_list(positions, 4.0, cell, skin=0.5).update(positions + 0.01 * seed)
    chains = "C" * (5 + 20 * (seed % 4)) + "O", "NCC(C)" * (1 + seed % 5)
    return (
        table(vicinal.neighbor_matrix(positions, 4.0, cell, nearest=5)),
        table(verlet.neighbors),
        lennard_jones(verlet, params=[[1.0, 1.0]]).forces,
        list(map(str, vicinal.validate([1] * len(positions), positions, cell, pbc))),
        mcs.find(chains).smarts,
        mcs.pairwise(chains * 3).num_bonds,
    )


def test_eight_threads_do_every_job_at_once(use_threads):
    use_threads(1)
    expected = list(map(every_job, range(48)))
    use_threads(2)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            np.testing.assert_equal(list(pool.map(every_job, range(48))), expected)
    finally:
        sys.setswitchinterval(interval)


FORKS = """
import os, signal, threading, time, numpy as np, vicinal
from llvmlite.binding import ffi
from vicinal._runtime.numba import pipeline
points = 30 * np.random.default_rng(0).random((3000, 3))
search = lambda: vicinal.neighbor_list(points, 4.0, distances=True).distances.sum()
expected, compiling, stop = search(), threading.Event(), threading.Event()
pipeline.deliver_interrupt = compiling.set

def energy(scale):
    potential = vicinal.pair_potential(lambda r, a, b: (scale * r, scale))
    return potential(points, 4.0).energy[0]

def keep_busy():
    energy(1.0)
    with ffi.lib._lock:  # as a finalizer of LLVM's would
        time.sleep(0.5)
    while not stop.is_set():
        assert search() == expected

(thread := threading.Thread(target=keep_busy)).start()
compiling.wait()
for turn in range(20):  # while the thread compiles, is in LLVM, and searches
    if not (child := os.fork()):
        signal.alarm(200)
        os._exit(int(search() != expected or (turn < 2 and not np.isclose(energy(2.0), expected))))
    print(os.waitpid(child, 0)[1], flush=True)
stop.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_another_thread_compiles_or_searches():
    assert run_python("-c", FORKS).stdout.split() == ["0"] * 20


def test_ctrl_c_in_a_callback_of_the_compiler_is_not_lost(monkeypatch, press_ctrl_c):
    potential, find = (
        vicinal.pair_potential(lambda r, a, b: (r, 1.0)),
        ExecutionEngine._find_module_ptr,
    )

    def interrupting(*arguments):
        press_ctrl_c()
        return find(*arguments)

    lennard_jones(np.eye(3), 2.0, params=[[1.0, 1.0]])
    with monkeypatch.context() as patch:
        patch.setattr(ExecutionEngine, "_find_module_ptr", interrupting)
        with pytest.raises(KeyboardInterrupt):
            potential(np.eye(3), 2.0)
    assert potential(np.eye(3), 2.0).energy == pytest.approx(3 * 2**0.5)


CAGES = ["C12C3C4C1C5C2C3C45" * 30, "C12C3C1C4C5C2C3C45" * 30]
ENDLESS = {  # each would take minutes
    "search": lambda r: vicinal.neighbor_list(r, 1.0, method="naive"),
    "nearest": lambda r: vicinal.neighbor_list(0 * r, 1.0, nearest=1),
    "potential": lambda r: lennard_jones(r, 1e5, params=[[1.0, 1.0]]),
    "verlet": lambda r: vicinal.verlet_list(r, 1.0, skin=0.1, method="naive"),
    "find": lambda r: mcs.find([*CAGES, CAGES[0][18:]], timeout=1e-4 * len(r)),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("call", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_ends_a_long_call(use_threads, press_ctrl_c, call, threads):
    use_threads(threads)
    points = 1e4 * np.random.default_rng(0).random((1_000_000, 3))
    call(points[:50])
    expected = table(vicinal.neighbor_list(liquid(900).positions, 4.0))
    alarm = threading.Timer(0.3, press_ctrl_c)
    gc.disable()  # JAX and Hypothesis have callbacks in the collector, which would swallow Ctrl-C
    try:
        with pytest.raises(KeyboardInterrupt):
            alarm.start()
            call(points)
    finally:
        alarm.cancel()  # after another error, it must not hit a later test
        gc.enable()
    np.testing.assert_equal(table(vicinal.neighbor_list(liquid(900).positions, 4.0)), expected)
