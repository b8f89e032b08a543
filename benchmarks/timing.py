"""Timing that survives a noisy machine, and the plumbing that every benchmark shares."""

import functools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable

import numpy as np


def time_block(call: Callable[[], object], seconds: float) -> float:
    """The median time of the calls that fit in about so many seconds."""
    times: list[float] = []
    begin = time.perf_counter()
    while time.perf_counter() - begin < seconds * (3 if len(times) < 3 else 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_side_by_side(calls: dict, rounds: int = 7, block_seconds: float = 0.1) -> dict[str, float]:
    """Median seconds per call, from blocks that alternate so that drift hits all alike.

    A contender in another process has a `time_block` of its own in place of a call.
    """
    medians: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(block_seconds / 5)  # OpenMP workers spin for a while after a call
            timed = getattr(call, "time_block", functools.partial(time_block, call))
            medians[name].append(timed(block_seconds))
    return {name: statistics.median(values) for name, values in medians.items()}


def in_fresh_process(
    module: str,
    function: str,
    *arguments: object,
    env: dict | None = None,
    python: str = sys.executable,
):
    """What a function returns when it runs in a new interpreter."""
    program = (
        f"import json, {module}; print(); print(json.dumps({module}.{function}(*{arguments!r})))"
    )
    done = subprocess.run([python, "-c", program], env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{module}.{function}{arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def fingerprint(i, j, shifts, mirrored: bool = False) -> tuple[int, int]:
    """The size and an order-free hash of a pair set; `mirrored` adds each pair's reverse."""
    if mirrored:
        i, j, shifts = np.r_[i, j], np.r_[j, i], np.r_[shifts, -np.asarray(shifts)]
    mixed = np.zeros(len(i), np.uint64)
    for column in (i, j, *np.asarray(shifts).T):
        mixed = (mixed + np.asarray(column).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return len(mixed), int(mixed.sum())


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    header = list(header)
    print("\n| " + " | ".join(header) + " |\n|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:.0f}"
