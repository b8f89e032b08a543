"""The pool of threads, the pool of memory, and what an import loads."""

import contextlib
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import numpy as np
import pytest

import vicinal
from tests.helpers.support import liquid, run_python, table
from vicinal._neighbors.cpu.phases import fill, scan
from vicinal._runtime import memory, pool, spinning, threads
from vicinal._runtime.numba.compiler import kernel
from vicinal._runtime.numba.native import Span, address_of, point_at, struct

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
def new_pool(monkeypatch):
    """A pool with no threads yet, on a machine with two CPUs."""
    monkeypatch.setattr(threads, "_cpu_count", lambda: 2)
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    return threads._pool


@struct
class Relay:
    flags: Span[np.int64]
    status: int


@kernel
def signal(relay: Relay, _worker: Relay) -> int:
    relay.flags[0] = 1
    return relay.status


def shares_in_python(status, has_status=True):
    """Those that ran there, while a thread of the pool ran a kernel with this status."""
    flags, relay, shares = np.zeros(1, np.int64), Relay(status=status), []
    point_at(relay, "flags", flags)

    def work(share):
        while not flags[0]:
            time.sleep(0.001)
        shares.append(share)

    address = address_of(relay)
    native = threads.NativeWork(
        signal.address, address, [0, address], print if has_status else None
    )
    threads.share_work(work, 2, lambda: None, native)
    return sorted(shares)


def test_a_thread_runs_a_kernel_and_returns_to_python_only_for_a_status(new_pool):
    assert shares_in_python(0) == shares_in_python(1, has_status=False) == [0]
    assert shares_in_python(1) == [0, 1]


def test_an_error_in_a_kernel_on_another_thread_reaches_the_caller(new_pool):
    (compiled,) = numba.njit("int64(int64, int64)")(lambda a, b: a // b).overloads.values()
    divide = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    stopped = threading.Event()
    with pytest.raises(ZeroDivisionError):
        threads.share_work(
            lambda _: stopped.wait(60), 2, stopped.set, threads.NativeWork(divide, 1, [1, 0])
        )
    assert not new_pool.callers and shares_in_python(1) == [0, 1]


def test_a_search_hands_its_phases_over_as_kernels(use_threads, new_pool, monkeypatch):
    use_threads(2)
    posted, post = [], spinning.post.run
    spinning.polls_per_microsecond()
    monkeypatch.setattr(
        spinning.post, "run", lambda *given: posted.append(given[1]) or post(*given)
    )
    search(1)
    assert {scan.scan.address, fill.fill.address} <= set(posted) and new_pool.polls > 0


def test_callers_share_the_pool_however_their_shares_are_timed(new_pool):
    """Shares are cancelled, awaited and slept through, and each task must be done once."""

    def caller(seed):
        random = np.random.default_rng(seed)
        for pause in random.choice([0, 0, 0, 1e-4, 1e-3], 200):
            tasks, done = list(range(4)), []

            def work(_share, tasks=tasks, done=done, pause=pause):
                with contextlib.suppress(IndexError):
                    while True:
                        task = tasks.pop()
                        time.sleep(pause)
                        done.append(task)

            threads.share_work(work, 2, stop=lambda: None)
            assert sorted(done) == [0, 1, 2, 3]

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(caller, range(3)))
    assert len(new_pool.threads) == 1 and not new_pool.callers


def test_threads_that_outnumber_the_cpus_do_not_spin(use_threads, new_pool):
    use_threads(3)
    search(1)
    assert len(new_pool.threads) == 2 and new_pool.polls == 0


def test_spinning_ends_when_a_share_is_posted_or_the_time_is_up():
    mailbox, needs = spinning.Mailbox(), []
    address, an_hour = address_of(mailbox), 3600 * 10**6 * spinning.polls_per_microsecond()
    mailbox.state[0] = spinning.IDLE
    assert spinning.serve.run(address, 1, 1) == mailbox.state[0] == spinning.ASLEEP
    mailbox.state[0] = spinning.IDLE
    waiter = threading.Thread(
        target=lambda: needs.append(spinning.serve.run(address, an_hour, 1)), daemon=True
    )
    waiter.start()
    waiter.join(0.05)  # this returns only because the waiter has released the GIL
    assert waiter.is_alive()
    assert not spinning.post.run(address, 0, 0, 0, False)
    waiter.join(60)
    assert needs == [spinning.RUNNING]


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
