"""Threads, fork, the memory pool and the kernel cache."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import liquid, run_python, table

import vicinal
from vicinal._runtime import memory, threads


def search(seed):
    return table(vicinal.neighbor_list(cutoff=5.0, **liquid(40 + 900 * (seed % 4), seed)._asdict()))


def test_thread_count_precedence(monkeypatch, use_threads):
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for text, expected in [("", cpus), ("many", cpus), ("0", cpus), ("7", 7), ("5,2", 5)]:
        monkeypatch.setenv("OMP_NUM_THREADS", text)
        assert vicinal.get_num_threads() == expected
    use_threads(np.int8(3))
    assert vicinal.get_num_threads() == 3
    for bad in (0, -1, 1.5, "2", True, 10**6):
        with pytest.raises(vicinal.InputError, match="number of threads"):
            vicinal.set_num_threads(bad)


def test_calls_from_several_threads(use_threads):
    use_threads(1)
    expected = [search(seed) for seed in range(24)]
    use_threads(3)
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(search, range(24))), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_after_fork(use_threads):
    use_threads(2)
    expected = [search(seed) for seed in range(4)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_equal(pool.map_async(search, range(4)).get(120), expected)


def test_error_in_a_pool_thread_reaches_the_caller():
    failed = multiprocessing.Event()

    def work(share):
        if share:
            failed.set()
            raise ZeroDivisionError
        failed.wait(60)

    with pytest.raises(ZeroDivisionError):
        threads.share_work(work, 2, stop=lambda: None)


def test_ctrl_c_waits_for_the_threads_that_still_write(press_ctrl_c):
    begun, stopped, finished = threading.Event(), threading.Event(), []

    def work(share):
        if share:
            begun.set()
            time.sleep(0.1)  # by now the caller is waiting for this share
            press_ctrl_c()
            finished.append(stopped.wait(60))
        else:
            begun.wait(60)

    with pytest.raises(KeyboardInterrupt):
        threads.share_work(work, 2, stop=stopped.set)
    assert finished == [True]


def test_a_surviving_view_keeps_its_memory():
    structure = liquid(4000)._asdict()
    view = vicinal.neighbor_list(cutoff=5.0, **structure).shifts[5:].T[1]
    exported = memoryview(vicinal.neighbor_list(cutoff=5.0, **structure).j)
    copies = view.copy(), bytes(exported)
    for seed in range(1, 4):
        vicinal.neighbor_list(cutoff=5.0, **liquid(4000, seed)._asdict())
    np.testing.assert_equal((view, bytes(exported)), copies)


def test_pool_recycles_and_is_bounded():
    def block():
        return memory.empty((2**24,), np.dtype(np.int32))

    first = block()
    first[-1] = 77
    del first
    assert block()[-1] == 77
    blocks = [block() for _ in range(8)]
    del blocks
    assert 2**27 < memory._idle_bytes() <= 2**28


def test_import_loads_nothing_heavy():
    program = "import sys, vicinal; print(*sys.modules)"
    assert not {"numba", "ase", "typer", "rich", "scipy"} & set(
        run_python("-c", program).stdout.split()
    )


KERNEL = """
import numpy as np
from vicinal._runtime import cache, compiler
from vicinal._runtime.native import Span
compiler.announce_compilation = lambda: print("compiled")
compiler.is_packaged = lambda function: True  # no other is stored

@compiler.kernel
def element(values: Span[np.int64], index: int) -> int:
    return values[index]
"""


def test_kernel_cache(tmp_path):
    def run(folder=tmp_path, before=""):
        return run_python(
            "-c", f"{KERNEL}{before}\nprint(element.run(np.arange(5), 3))", NUMBA_CACHE_DIR=folder
        ).stdout.split()

    assert run() == ["compiled", "3"]
    assert run() == ["3"]
    (stored,) = (tmp_path / "vicinal").iterdir()
    assert stored.read_bytes().startswith(b"vicinal-kernel\x01")
    stored.write_bytes(stored.read_bytes()[:-9])
    assert run() == ["compiled", "3"]
    assert run(before="cache._source_digest = lambda _: b'edited'") == ["compiled", "3"]
    assert run(folder=stored / "not-a-folder") == ["compiled", "3"]


@pytest.mark.parametrize("index", [-1, 5])
def test_bounds_check_can_fail(tmp_path, index):
    program = f"{KERNEL}\nelement.run(np.arange(5), {index})"
    done = run_python("-c", program, check=False, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path)
    assert "IndexError: out of bounds" in done.stderr
