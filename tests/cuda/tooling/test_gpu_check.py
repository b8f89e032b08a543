"""`make gpu-check` goes on after any kind of failure, and ends in time."""

import contextlib
import os
import re
import shutil
import subprocess
import time

import pytest

from benchmarks import gpu_check
from benchmarks.gpu_check import Part, python
from tests.helpers.support import ROOT, run_python

# It ignores Ctrl-C, and has a child that holds a lock.
HANG = """
import fcntl, os, signal, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
print("[gw0] [ 50%] FAILED tests/cuda/test_a.py::test_b", flush=True)
if os.fork() == 0:
    fcntl.flock(held := open(r"{lock}", "w"), fcntl.LOCK_EX)
    open(r"{ready}", "w").close()
time.sleep(999)
"""


@pytest.fixture
def ready(tmp_path, monkeypatch):
    """A path. The time of a command that names it starts only once the command has made that file.

    So a short time limit cannot end a command that a busy machine has not yet started.
    """
    path, start = tmp_path / "ready", subprocess.Popen

    def start_and_wait(command, **options):
        process = start(command, **options)
        while str(path) in command[-1] and not path.exists() and process.poll() is None:
            time.sleep(0.01)
        return process

    monkeypatch.setattr(subprocess, "Popen", start_and_wait)
    return path


def test_each_part_goes_on_after_a_failure_a_crash_and_a_hang(tmp_path, monkeypatch, ready):
    fcntl = pytest.importorskip("fcntl")
    monkeypatch.setattr(gpu_check, "_GRACE_SECONDS", 0.1)
    report, lock = tmp_path / "report.txt", tmp_path / "lock"
    parts = [
        Part("fails", [python("-c", "print('fine')"), python("-c", "exit('the cause')")], 0),
        Part("crashes", [python("-c", "import os; os.abort()")], 0),
        Part("is-missing", [["no-such-program"]], 0),
        Part("hangs", [python("-c", HANG.format(lock=lock, ready=ready))], 0, max_seconds=0.1),
        Part(
            "works", [python("-c", f"print(open(r'{report}').read().count('====='), 'so far')")], 0
        ),
    ]
    assert not gpu_check.check(parts, gpu_check.SECONDS, report, "title", dict(os.environ))
    text = report.read_text()
    verdicts = [" ".join(line.split()[3:]) for line in text.splitlines()[2:7]]
    assert verdicts == ["FAILED", "FAILED", "FAILED", "FAILED, OUT OF TIME 1 failed", "passed"]
    assert "\nthe cause" in text and "No such file" in text and "\n8 so far" in text
    with lock.open() as held:
        for _ in range(1000):  # until the child of the part that hung is gone, too
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.1)
    pytest.fail("a process has outlived its part")


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("========= COMPUTE-SANITIZER", "OUT OF TIME"),
        ("=========     at vicinal_finish+0x70", "FAILED, OUT OF TIME"),
        ("========= Error: Race reported between Write access at vicinal_a", "FAILED, OUT OF TIME"),
    ],
)
def test_the_sanitizer_is_heard_even_if_it_is_cut_short(line, verdict, ready):
    part = Part("sanitizer", [["sh", "-c", f"echo '{line}'; touch '{ready}'; exec sleep 99"]], 0)
    assert gpu_check.run(part, 0.1, dict(os.environ)).verdict == verdict


def test_slow_parts_leave_the_later_ones_their_time(tmp_path, monkeypatch):
    clock, allowances = [0.0], {}

    def use_all_the_time(part, seconds, _environment):
        allowances[part.name] = seconds
        clock[0] += seconds + gpu_check._GRACE_SECONDS
        return gpu_check.Outcome(part.name, "OUT OF TIME", seconds, "")

    monkeypatch.setattr(gpu_check, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(gpu_check, "run", use_all_the_time)
    parts = gpu_check.parts((9, 0), simulated=False)
    gpu_check.check(parts, gpu_check.SECONDS, tmp_path / "report.txt", "title", {})
    assert all(
        allowances[part.name] >= max(part.min_seconds - gpu_check._GRACE_SECONDS, 8)
        for part in parts
    )
    assert clock[0] < 8 * 60


def test_the_parts_name_tests_that_exist():
    commands = [command for part in gpu_check.parts((9, 0), True) for command in part.commands]
    named = {word.removeprefix("--ignore=") for command in commands for word in command}
    for path, _, test in (name.partition("::") for name in named if name.startswith("tests/cuda/")):
        assert f"def {test or 'test_'}{'(' * bool(test)}" in (ROOT / path).read_text()


def test_the_main_part_takes_in_the_tests_of_the_host():
    (part,) = (part for part in gpu_check.parts((9, 0), True) if part.name == "tests")
    selection = [*part.commands[0][1:], "--collect-only", "--verbosity=-1"]
    collected = run_python(*selection, VICINAL_TEST_GPU=1).stdout
    assert "tests/neighbors/test_hard_cases.py::test_tiled_to_thousands_of_atoms[jax-" in collected
    assert "tests/neighbors/test_verlet.py::test_buffers_grow" in collected
    assert "tests/neighbors/test_verlet.py::test_any_walk" not in collected


def test_a_rehearsal_of_two_parts(tmp_path):
    report = tmp_path / "report.txt"
    # The limits of the parts grow with the total, so that a busy machine does not run into them.
    limit = "--seconds", 10 * gpu_check.SECONDS
    arguments = "--simulate", *limit, "--report", report, "machine", "mcs-timings"
    run_python("-m", "benchmarks.gpu_check", *arguments, PYTHONPATH=ROOT)
    text = report.read_text()
    assert "format version 1\nA rehearsal" in text and "| drug-like, grow | 15 |" in text


# As after a fault in a kernel, every CUDA call of the process fails from the first test on.
LOSES_ITS_CONTEXT = """
import torch

torch.cuda.is_available, torch.cuda.synchronize = lambda: True, lambda: None

def lost():
    raise RuntimeError("an illegal memory access")

def test_faulty():
    torch.cuda.synchronize = lost

def test_sound():
    torch.cuda.synchronize()
"""


def test_a_worker_that_has_lost_its_context_is_replaced(tmp_path):
    shutil.copy(ROOT / "tests/cuda/conftest.py", tmp_path)
    (tmp_path / "test_lost.py").write_text(LOSES_ITS_CONTEXT)
    part = Part("tests", [gpu_check.pytest(tmp_path / "test_lost.py", workers=1)], 0)
    outcome = gpu_check.run(part, 300, os.environ | {"VICINAL_TEST_GPU": "1"})
    assert outcome.verdict == "FAILED" and "an illegal memory access" in outcome.output
    assert re.search(r"PASSED \S*::test_sound", outcome.output)
