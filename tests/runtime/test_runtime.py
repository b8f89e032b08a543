"""The pool of threads, the pool of memory, and what an import loads."""

import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

import vicinal
from tests.helpers.support import liquid, run_python, table
from vicinal._runtime import memory, pool, spinning, threads

pytestmark = pytest.mark.quick


def search(seed):
    return table(vicinal.neighbor_list(cutoff=5.0, **liquid(40 + 900 * (seed % 4), seed)._asdict()))


def test_thread_count_precedence(monkeypatch, use_threads):
    cpus = joblib.cpu_count()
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
@pytest.mark.filterwarnings("ignore:.*fork")  # Python and JAX warn of other threads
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


@pytest.fixture
def has_spun(monkeypatch):
    """An event that is set when any thread spins, in a new pool on a machine with two CPUs."""
    event, spin_while = threading.Event(), spinning.spin_while
    monkeypatch.setattr(spinning, "spin_while", lambda *given: (event.set(), spin_while(*given)))
    monkeypatch.setattr(threads, "_cpu_count", lambda: 2)
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    return event


def test_threads_spin_between_the_phases_of_a_search(use_threads, has_spun):
    use_threads(2)
    search(1)
    assert has_spun.wait(60)


def test_the_caller_spins_while_a_share_is_running(has_spun):
    begun, seen = threading.Event(), []

    def work(share):
        if share:
            begun.set()
            seen.append(has_spun.wait(60))  # the pool's only thread is here, so the caller spins
        else:
            begun.wait(60)

    threads.share_work(work, 2, stop=lambda: None)
    assert seen == [True]


def test_threads_that_outnumber_the_cpus_do_not_spin(use_threads, has_spun):
    use_threads(3)
    for seed in range(8):
        search(seed)
    assert not has_spun.is_set()


def test_spinning_ends_when_the_flag_changes_or_the_time_is_up():
    flag, an_hour = np.zeros(1, np.int64), 3600 * 10**6
    spinning.spin_while(flag, 0, 1, 1)
    waiter = threading.Thread(target=spinning.spin_while, args=(flag, 0, an_hour, 1), daemon=True)
    waiter.start()
    waiter.join(0.05)  # this returns only because the waiter has released the GIL
    assert waiter.is_alive()
    flag[0] = 1
    waiter.join(60)
    assert not waiter.is_alive()


def test_a_surviving_view_keeps_its_memory():
    structure = liquid(4000)._asdict()
    view = vicinal.neighbor_list(cutoff=5.0, **structure).shifts[5:].T[1]
    exported = memoryview(vicinal.neighbor_list(cutoff=5.0, **structure).j)
    copies = view.copy(), bytes(exported)
    for seed in range(1, 4):
        vicinal.neighbor_list(cutoff=5.0, **liquid(4000, seed)._asdict())
    np.testing.assert_equal((view, bytes(exported)), copies)


def test_pool_recycles_and_is_bounded(monkeypatch):
    def block():
        return pool.empty((2**24,), np.dtype(np.int32))

    monkeypatch.setattr(pool, "_loans", {})
    first = block()
    first[-1] = 77
    del first
    assert block()[-1] == 77
    blocks = [block() for _ in range(8)]
    del blocks
    assert 2**28 < pool.idle_bytes() <= 2**29
    other_size = pool.empty((2**18,), np.dtype(np.int32))
    assert 2**27 < pool.idle_bytes() <= 2**28
    monkeypatch.setattr(memory, "_left_on_machine", lambda: [2**29 - pool.idle_bytes()])
    assert memory.available_bytes() == 2**29 and len(pool._loans) == 1 and other_size.size


def test_freeing_a_result_runs_no_python_code():
    """Python ignores a Ctrl-C that arrives in a finalizer."""
    results = [vicinal.neighbor_list(cutoff=5.0, **liquid(4000)._asdict(), vectors=True)]
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    results.clear()
    sys.setprofile(None)
    assert "c_return" in events and "call" not in events


def test_import_loads_nothing_heavy():
    program = "import sys, vicinal; print(*sys.modules)"
    assert not {"numba", "ase", "typer", "rich", "scipy", "joblib", "psutil"} & set(
        run_python("-c", program).stdout.split()
    )
