"""Many threads, fork and Ctrl-C in mid-use, crowded and broken caches, and long runs."""

import gc
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from llvmlite.binding import ExecutionEngine
from support import ROOT, liquid, run_python, table
from test_system import FRAMEWORKS

import vicinal
from vicinal import mcs
from vicinal._runtime import cache
from vicinal.potentials import lennard_jones

UPDATES = int(os.environ.get("VICINAL_TEST_UPDATES", 2000))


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
from vicinal._runtime import pipeline
points = 30 * np.random.default_rng(0).random((3000, 3))
search = lambda: vicinal.neighbor_list(points, 4.0, distances=True).distances.sum()
expected, compiling, stop = search(), threading.Event(), threading.Event()
pipeline.let_interrupt_in = compiling.set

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
        signal.alarm(60)
        os._exit(int(search() != expected or (turn < 2 and not np.isclose(energy(2.0), expected))))
    print(os.waitpid(child, 0)[1], flush=True)
stop.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_another_thread_compiles_or_searches():
    assert run_python("-c", FORKS).stdout.split() == ["0"] * 20


KERNEL = """
import numpy as np
from vicinal._runtime import spinning
spinning.spin.run(np.zeros(1, np.int64), 0, 10, 10)
from vicinal._runtime import cache
print(len(cache.stored_sizes()), len(cache.unsaved))
"""


def test_processes_compile_into_one_empty_cache(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(lambda _: run_python("-c", KERNEL, NUMBA_CACHE_DIR=tmp_path), range(3))
        assert [done.stdout for done in runs] == ["1 0\n"] * 3
    (stored,) = (tmp_path / "vicinal").iterdir()
    written = stored.stat().st_mtime_ns
    run_python("-c", KERNEL, NUMBA_CACHE_DIR=tmp_path)
    assert stored.stat().st_mtime_ns == written


def test_any_damage_to_a_stored_kernel_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_folders", lambda: [tmp_path])
    cache.write("a", b"code")
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    assert cache.read("a") == b"code"
    for k in range(len(whole)):
        for damaged in (whole[:k], whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :]):
            path.write_bytes(damaged)
            assert cache.read("a") is None
    path.rename(path.with_name("b" + path.name[1:])).write_bytes(whole)
    assert cache.read("b") is None
    path.mkdir()
    monkeypatch.setattr(cache, "unsaved", [])
    cache.write("a", b"code")
    assert cache.read("a") is None and cache.unsaved and len(list(tmp_path.iterdir())) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="knows Linux's cache folder")
def test_an_install_that_cannot_be_written_to(tmp_path):
    """Files stand in the way of the folders, as permissions would not stop root."""
    package = tmp_path / "vicinal"
    shutil.copytree(ROOT / "src/vicinal", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__pycache__").touch()
    for home, printed in ((tmp_path / "home", "1 0\n"), (package / "py.typed", "0 1\n")):
        places = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
        assert run_python("-c", KERNEL, PYTHONPATH=tmp_path, **places).stdout == printed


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
    with pytest.raises(KeyboardInterrupt):
        alarm.start()
        call(points)
    np.testing.assert_equal(table(vicinal.neighbor_list(liquid(900).positions, 4.0)), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
def test_verlet_updates_leak_nothing(framework):
    positions, cell, _ = liquid(64)
    convert, random = FRAMEWORKS[framework], np.random.default_rng(0)
    verlet = vicinal.verlet_list(
        convert(positions), 3.0, cell, skin=0.6, capacity=2000, distances=True
    )

    def sizes_after(updates):
        nonlocal verlet, positions
        for step in range(updates):
            positions = (positions + random.normal(0, 0.03, positions.shape)) % cell[0, 0]
            verlet = verlet.update(convert(positions), inplace=step % 2 == 0)
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return np.array([sys.getallocatedblocks(), resident])

    before = sizes_after(500)
    blocks, resident = sizes_after(UPDATES) - before
    print(f"{framework}: {UPDATES} updates added {blocks} Python blocks and {resident} bytes")
    assert blocks < 500 and resident < 4e6
    fresh = vicinal.neighbor_list(convert(positions), 3.0, cell)
    assert int(verlet.neighbors.num_pairs) == int(fresh.num_pairs)
