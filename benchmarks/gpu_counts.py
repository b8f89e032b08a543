"""`make gpu-counts`: what the compiled kernels do for each workload, counted in the simulator.

It needs no GPU. `model_us` comes from a model of an H100, and is not a timing.
"""

import argparse
import functools
import re
import statistics
import time

import numpy as np
import pytest
import torch

import vicinal
from tests.cuda.simulator import CAPABILITY, Simulator, model, stored_ptx
from vicinal._runtime.cuda import assembler

from . import contenders, workloads
from .timing import fingerprint, in_fresh_process, print_table, time_side_by_side

COLUMNS = ("workload", "launches", "host_us", "model_us")
KERNEL_COLUMNS = (
    "kernel",
    "blocks",
    "registers",
    "warp instructions",
    "active lanes",
    "sectors per load",
    "sectors per store",
    "model_us",
)
_CALLS_WITH_NEW_SIZES = 200
_QUEUED_WORK = ("cuLaunchKernel", "cuMemsetD8Async", "cuMemcpyHtoDAsync", "cuMemcpyDtoDAsync")


def search_of(name, method):
    """The call that is counted, and the CPU's pairs."""
    structures, cutoff = workloads.build(name, dtype=np.float32)
    arrays = contenders.batch_arguments(structures)
    expected = vicinal.neighbor_list(cutoff=cutoff, **arrays)
    options = {"cutoff": cutoff, "method": method, "capacity": expected.num_pairs, "check": False}
    tensors = {key: torch.tensor(array) for key, array in arrays.items()}
    return functools.partial(vicinal.neighbor_list, **tensors, **options), expected


def profiles_of(simulator, name, method):
    """One for each launch."""
    search, expected = search_of(name, method)
    simulator.profiles = []
    found = search()
    profiles, simulator.profiles = simulator.profiles, None
    ours, right = (fingerprint(pairs.i, pairs.j, pairs.shifts) for pairs in (found, expected))
    if not found.ok or ours != right:
        raise SystemExit(f"{name}: {method} and the CPU disagree")
    return profiles


def with_new_sizes(search):
    """Yields calls like this one, each with more atoms, more slots and, in a batch, more systems.

    They repeat the last atom and the last system. No kernel runs, so only the sizes matter.
    """
    for step in range(1, _CALLS_WITH_NEW_SIZES + 1):
        given = search.keywords.copy()
        grown = ["positions", *(("cell", "pbc", "batch_ptr") if "batch_ptr" in given else ())]
        for name in grown:
            given[name] = torch.cat([given[name], given[name][[-1] * step]])
        if "batch_ptr" in given:
            given["batch_ptr"][-step:] += torch.arange(1, step + 1)
        given["capacity"] += step
        yield functools.partial(search.func, **given)


def median_seconds(calls):
    """Each is called once, as in training."""
    times = []
    for call in list(calls):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def host_microseconds(names, method):
    """By workload: for the same call again, and for sizes that never repeat.

    It needs a process of its own, whose driver drops all work.
    """
    Simulator(model.SM_COUNT, _QUEUED_WORK).install(pytest.MonkeyPatch(), watch_memory=False)
    searches = {name: search_of(name, method)[0] for name in names}
    for search in searches.values():
        search()
    seconds = time_side_by_side(searches, block_seconds=0.03)
    return {
        name: (1e6 * seconds[name], 1e6 * median_seconds(with_new_sizes(searches[name])))
        for name in names
    }


@functools.cache
def registers_of(kernel):
    _, assembler_report = assembler.to_cubin(stored_ptx(kernel), CAPABILITY)
    return int(re.search(r"Used (\d+) registers", assembler_report)[1])


def _ratio(total, count):
    return f"{total / count:.1f}" if count else ""


def _kernel_row(profile, registers):
    return (
        profile.name.removeprefix("vicinal_"),
        profile.blocks,
        registers,
        f"{profile.instructions:,}",
        _ratio(profile.lane_instructions, profile.instructions),
        _ratio(profile.load_sectors, profile.loads),
        _ratio(profile.store_sectors, profile.stores),
        f"{profile.microseconds(registers):.1f}",
    )


def report(names, method, as_csv) -> None:
    host_us = in_fresh_process("benchmarks.gpu_counts", "host_microseconds", names, method)
    simulator = Simulator(model.SM_COUNT)
    simulator.install(pytest.MonkeyPatch())
    if as_csv:
        print(*COLUMNS, sep=",")
    totals = []
    for name in names:
        profiles = profiles_of(simulator, name, method)
        launches = [(each, registers_of(simulator.sources[each.name])) for each in profiles]
        model_us = sum(
            profile.microseconds(registers) + model.LAUNCH_MICROSECONDS
            for profile, registers in launches
        )
        same_sizes, new_sizes = map(round, host_us[name])
        totals.append((name, len(launches), same_sizes, round(model_us), new_sizes))
        if as_csv:
            print(*totals[-1][: len(COLUMNS)], sep=",", flush=True)
        else:
            print(f"\n## {name}")
            print_table(KERNEL_COLUMNS, (_kernel_row(*launch) for launch in launches))
    if not as_csv:
        print(f"\n## Totals, with method={method!r}; all pairs equal the CPU's")
        print_table((*COLUMNS, "host_us, new sizes"), totals)
        print("\nmodel_us is a model of an H100, not a timing; host_us is timed on this machine.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default {', '.join(workloads.WORKLOADS)}")
    parser.add_argument("--method", default="auto", help="a strategy in place of auto")
    parser.add_argument("--csv", action="store_true", help=f"print only {','.join(COLUMNS)}")
    given = parser.parse_args()
    if unknown := set(given.workloads) - set(workloads.WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}")
    report(given.workloads or list(workloads.WORKLOADS), given.method, given.csv)
