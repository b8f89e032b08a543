import ctypes
import gc
import os
import platform
import signal
import sys
import threading

import pytest
from hypothesis import HealthCheck, settings

import vicinal
from tests.selection import keep_only, lacks_marker
from vicinal._neighbors.cpu import workspace

pytest.register_assert_rewrite("tests.helpers")

# `make test-quick` lowers this and `make campaign` raises it. Both pass a seed.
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

# The tests compile thousands of tiny JAX functions. This skips only LLVM's passes on them; XLA's
# own, which may reorder or merge vicinal's callbacks, still run.
if not os.environ.get("VICINAL_TEST_GPU"):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    )


def pytest_addoption(parser):
    parser.addoption(
        "--marked",
        metavar="MARKER",
        help="like -m MARKER, but without importing the test files that do not mention it",
    )
    parser.addoption(
        "--on-gpu",
        action="store_true",
        help="of the tests outside tests/cuda, run those marked also_on_gpu, on the GPU",
    )


def pytest_configure(config):
    if config.option.on_gpu:
        config.pluginmanager.import_plugin("tests.cuda.host_tests")


def pytest_ignore_collect(collection_path, config):
    if config.option.marked and lacks_marker(collection_path, config.option.marked):
        return True
    return None  # False would overrule pytest's own reasons to ignore a path


def pytest_collection_modifyitems(config, items):
    for test in items:
        for marker in test.iter_markers():
            if marker.name in ("host_only", "slow_to_simulate") and not marker.args:
                raise pytest.UsageError(f"{test.nodeid}: {marker.name} needs a reason")
    if name := config.option.marked:
        keep_only(lambda test: test.get_closest_marker(name), config, items)


def pytest_collection_finish():
    """Compilers allocate a lot, and each full collection would visit all of PyTorch and JAX."""
    gc.freeze()
    gc.set_threshold(50_000)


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
def neighbors_command(any_command):
    """Runs `vicinal neighbors`; returns its exit status and its output."""
    return lambda *arguments: any_command("neighbors", *arguments)[:2]


@pytest.fixture
def use_threads(monkeypatch):
    """Sets the number of threads, and makes even the smallest phase use them all."""
    monkeypatch.setattr(workspace, "_WORK_TO_WAKE", 1e-3)
    monkeypatch.setattr(workspace, "_WORK_TO_SHARE", 1e-3)
    yield vicinal.set_num_threads
    vicinal.set_num_threads(None)
