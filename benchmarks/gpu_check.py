"""`make gpu-check`: all that only a real GPU can tell, in under eight minutes, in one report.

The most important parts come first. Each has processes of its own and a time limit, so none can
stop those after it. Nothing is installed or fetched.
"""

import argparse
import collections
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import vicinal
from vicinal._runtime.cuda.driver import describe_device

from .gpu_rehearsal import add_simulate_option

ROOT = Path(__file__).parents[1]
FORMAT_VERSION = 1
SECONDS = 460  # with the start, and the grace of a last part that hangs, under eight minutes
_GRACE_SECONDS = 12  # in which an interrupted pytest sums up
_LINES_SHOWN = 20  # of a part that did not pass, on standard output
_TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
_MAX_WORKERS = 16  # each holds a context of each framework on the GPU
# As `pytest -v` prints it, with workers and without.
_TEST_RESULT = re.compile(
    r"^\[gw\d+\] \[ *\d+%\] ([A-Z]+) |^tests/.* ([A-Z]+) .*%\]$", re.MULTILINE
)
_SANITIZER_ERROR = re.compile(r"^========= +(?:at |.* access at )", re.MULTILINE)  # its place
_PACKAGES = "torch|jax|cupy|numba|numpy|llvmlite|cuda|nvvm|nvjitlink|vesin|^ase|array.api|pytest"
_LIST_PACKAGES = f"""
import importlib.metadata, re
for each in sorted(importlib.metadata.distributions(), key=lambda each: each.name.lower()):
    if re.search({_PACKAGES!r}, each.name.lower()):
        print(each.name, each.version)
from cuda.pathfinder import load_nvidia_dynamic_lib
for library in ("nvvm", "nvJitLink"):
    print(load_nvidia_dynamic_lib(library).abs_path)
"""


class Part(NamedTuple):
    name: str
    commands: list[list[str]]  # which run side by side
    min_seconds: float  # that the parts before it must leave
    max_seconds: float = SECONDS
    environment: tuple[tuple[str, str], ...] = ()


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str


def python(*arguments):
    return [sys.executable, *map(str, arguments)]


def pytest(*selection, workers):
    """A worker whose context a fault has ruined is replaced; see `tests/cuda/device.py`."""
    options = "-v -rfEs --tb=short --show-capture=stderr --durations=5 -p no:cacheprovider"
    options += f" --numprocesses={workers} --dist=worksteal --max-worker-restart=40"
    options += " --hypothesis-seed=1"
    options += " -o faulthandler_timeout=60"  # shows where a test hangs
    return python("-m", "pytest", *options.split(), *selection)


def _tests(*names, folder="."):
    return [str(PurePosixPath("tests/cuda", folder, f"test_{name}")) for name in names]


def _sanitized(tool, command):
    program = shutil.which("compute-sanitizer") or _TOOLKIT / "bin/compute-sanitizer"
    options = f"--tool {tool} --report-api-errors no --error-exitcode 1 --kernel-name kns=vicinal"
    options += " --launch-timeout 0"  # the imports alone can take longer than it would wait
    return [str(program), *options.split(), *command]


def parts(capability, simulated):
    cores = min(vicinal.get_num_threads(), _MAX_WORKERS)
    few, rehearsal = min(cores, 4), ["--simulate"] * simulated
    describe = [python("-m", "vicinal", "info"), python("-c", _LIST_PACKAGES)]
    warmup = python("-m", "vicinal", "warmup", "--cuda", "{}.{}".format(*capability))
    tiers = _tests("mcs.py::test_each_tier_to_its_last_bit", "bitsets.py")
    tiers += _tests("mcs.py::test_peptides_in_the_wide_tier", "mcs.py::test_stored_molecules")
    graphs = "verlet_and_potentials.py::test_a_graph_carries_a_simulation"
    streams = _tests("streams.py", graphs, folder="neighbors")
    timings = python("-m", "benchmarks.gpu", *rehearsal, *["molecule", "crystal"] * simulated)
    mcs_timings = python("-m", "benchmarks.gpu_substructures", "--quick", *rehearsal)
    # Earlier parts have run the first two files, and the others need no GPU.
    left_out = _tests("smoke.py") + _tests("streams.py", folder="neighbors")
    left_out += _tests("machine_code.py") + _tests("simulator.py", "gpu_check.py", folder="tooling")
    ignored = [f"--ignore={path}" for path in left_out]
    all_tests = pytest("--on-gpu", "tests/cuda", "tests/neighbors", *ignored, workers=cores)
    scenarios = _tests("every_kernel.py::test_scenario")
    scenarios += _tests("search.py::test_any_combination", folder="neighbors")
    scenarios = pytest(*scenarios, *_tests("mcs.py::test_random_graphs_under_any_rules"), workers=0)
    sanitized = [_sanitized(tool, scenarios) for tool in ("memcheck", "racecheck", "synccheck")]

    for_tests = ("VICINAL_TEST_EXAMPLES", "100"), ("OMP_NUM_THREADS", "2")
    # Without PyTorch's pool, an access past an array is one past an allocation too.
    for_sanitizer = ("VICINAL_TEST_EXAMPLES", "25"), ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    return [
        Part("machine", describe if simulated else [*describe, ["nvidia-smi"]], 0, 20),
        Part("compile", [warmup], 0, 100),
        Part("smoke", [pytest(*_tests("smoke.py"), workers=few)], 30, 75),
        Part("mcs", [pytest(*tiers, workers=few)], 20, 45),
        Part("streams", [pytest(*streams, workers=few)], 25, 60),
        Part("timings", [timings], 45, 100),
        Part("mcs-timings", [mcs_timings], 20, 50),
        Part("tests", [all_tests], 60, environment=for_tests),
        Part("sanitizer", [scenarios] if simulated else sanitized, 50, environment=for_sanitizer),
    ]


def _signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def _await_all(processes, seconds):
    deadline = time.monotonic() + seconds
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))


def run(part, seconds, environment):
    """Whatever the commands do, this returns in time, and leaves none of their processes."""
    start, processes, sections = time.monotonic(), [], []
    with contextlib.ExitStack() as stack:
        stack.callback(_signal_all, processes, signal.SIGKILL)
        logs = [
            stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            for _ in part.commands
        ]
        for command, log in zip(part.commands, logs, strict=True):
            print("$", shlex.join(command), file=log, flush=True)
            try:
                process = subprocess.Popen(
                    command,
                    cwd=ROOT,
                    env=environment | dict(part.environment),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
                processes.append(process)
            except OSError as error:
                print(error, file=log)
        _await_all(processes, seconds)
        statuses = [process.returncode for process in processes]
        _signal_all(processes, signal.SIGINT)
        _await_all(processes, _GRACE_SECONDS)
        for log in logs:
            log.seek(0)
            sections.append(log.read().rstrip())

    output = "\n\n".join(sections)
    # A part that is cut short has no exit status, so its failures are looked for in its output.
    results = _test_results(output)
    has_failed = results["FAILED"] or results["ERROR"] or _SANITIZER_ERROR.search(output)
    has_failed = has_failed or any(statuses) or len(processes) < len(part.commands)
    verdicts = ["FAILED"] * bool(has_failed) + ["OUT OF TIME"] * (None in statuses)
    return Outcome(part.name, ", ".join(verdicts) or "passed", time.monotonic() - start, output)


def _test_results(output):
    return collections.Counter(map("".join, _TEST_RESULT.findall(output)))


def _summary(outcome):
    counts = _test_results(outcome.output)
    tests = ", ".join(f"{count} {word.lower()}" for word, count in sorted(counts.items()))
    return f"{outcome.name:<12} {outcome.seconds:5.0f} s  {outcome.verdict:<12} {tests}".rstrip()


def check(chosen, seconds, path, title, environment):
    """Returns whether all parts passed. The report is rewritten after each of them."""
    deadline, scale, outcomes = time.monotonic() + seconds, seconds / SECONDS, []
    path.write_text(f"{title}\n")
    for k, part in enumerate(chosen):
        reserved = scale * sum(later.min_seconds for later in chosen[k + 1 :])
        reserved += _GRACE_SECONDS if reserved else 0
        allowed = min(scale * part.max_seconds, deadline - time.monotonic() - reserved)
        outcomes.append(run(part, allowed, environment))
        print(_summary(outcomes[-1]), flush=True)
        if outcomes[-1].verdict != "passed":
            print(*outcomes[-1].output.splitlines()[-_LINES_SHOWN:], sep="\n", flush=True)
        sections = [f"\n===== {outcome.name} =====\n{outcome.output}" for outcome in outcomes]
        path.write_text("\n".join([title, "", *map(_summary, outcomes), *sections, ""]))
    return all(outcome.verdict == "passed" for outcome in outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default all, in their order")
    parser.add_argument("--report", type=Path, default=Path("gpu-check.txt"))
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for all parts together")
    add_simulate_option(parser)
    given = parser.parse_args()
    try:
        capability = (9, 0) if given.simulate else describe_device(0)[1].capability
    except vicinal.VicinalError as error:
        parser.exit(1, f"{error}\nWithout a GPU, --simulate rehearses the check.\n")
    known = {part.name: part for part in parts(capability, given.simulate)}
    if unknown := set(given.parts) - set(known):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(known)}")

    title = f"vicinal gpu-check, format version {FORMAT_VERSION}"
    if given.simulate:
        title += (
            "\nA rehearsal in the simulator, with no sanitizer. Its times say nothing of a GPU."
        )
    environment = os.environ | {
        "VICINAL_TEST_GPU": "0" if given.simulate else "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "PYTHONUNBUFFERED": "1",
    }
    if _TOOLKIT.exists():  # where NVVM is found if no wheel has it
        environment["CUDA_HOME"] = str(_TOOLKIT)
    # So that either signal ends the parts too. A job in the background would ignore the first.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    chosen = [known[name] for name in given.parts or known]
    passed = check(chosen, given.seconds, given.report, title, environment)
    print(f"The report is in {given.report}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
