import ctypes
import os
import platform
import signal
import sys
import threading

import pytest
from hypothesis import HealthCheck, settings

import vicinal
from vicinal._neighbors.cpu import workspace

# `make campaign` sets this, and passes a seed.
EXAMPLES = os.environ.get("VICINAL_TEST_EXAMPLES")
settings.register_profile(
    "vicinal",
    max_examples=int(EXAMPLES or 400),
    derandomize=EXAMPLES is None,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("vicinal")


@pytest.fixture
def poisoned_memory():
    """Makes glibc overwrite freed memory, so that a kernel that still points at it goes wrong."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    set_option, perturb = ctypes.CDLL(None).mallopt, -6
    set_option(perturb, 0xA5)
    yield
    set_option(perturb, 0)


@pytest.fixture
def press_ctrl_c():
    """Interrupts the main thread. A job in the background would start with SIGINT ignored."""
    if not hasattr(signal, "pthread_kill"):
        pytest.skip("needs POSIX signals")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def any_command(monkeypatch, capsys, tmp_path):
    """Runs `vicinal` in an empty folder; returns its exit status, its output and its warnings."""
    from vicinal._cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vicinal", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main.main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def use_threads(monkeypatch):
    """Sets the number of threads, and makes even the smallest phase use them all."""
    monkeypatch.setattr(workspace, "_NANOSECONDS_PER_THREAD", 1e-3)
    yield vicinal.set_num_threads
    vicinal.set_num_threads(None)
