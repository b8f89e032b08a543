import ctypes
import os
import platform

import pytest
from hypothesis import HealthCheck, settings

import vicinal
from vicinal._neighbors.cpu import workspace

# VICINAL_TEST_EXAMPLES=20000 turns the seeded property tests into a long random campaign.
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
def use_threads(monkeypatch):
    """Sets the number of threads, and makes even the smallest phase use them all."""
    monkeypatch.setattr(workspace, "_NANOSECONDS_PER_THREAD", 1e-3)
    yield vicinal.set_num_threads
    vicinal.set_num_threads(None)
